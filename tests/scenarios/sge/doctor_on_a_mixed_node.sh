#!/bin/bash
# doctor counts each model, and finds complexes that gpulock cannot map and queues that suspend GPU jobs.
# rig: SGE_CLUSTER_ADMIN=root
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../doctor.sh"
two_models
install_shepherd
expect_healthy

offer() { qconf -mattr exechost complex_values "$1" node1 2>/dev/null; }

offer gpu_a100=3
cure FAULT 'gpu_a100. on node1 is 3, and the node has 2'
set_complex 'gputype gputype RESTRING == YES NO NONE 0'
offer gputype=t4
cure FAULT 'ask for .gputype. would get any'
set_complex 'vram vram MEMORY <= YES NO 0 0'
offer vram=40G
cure FAULT 'ask for .vram. would get any'

set_complex 'gpu_big gpu_big INT <= YES YES 0 0'
offer gpu_big=2
offer gpu_type=ampere
gpulock doctor --quiet >"$shared/faults" && fail "doctor finds no fault"
expect_match 'is meant by .gpu_big.*is meant by .ampere' "$(<"$shared/faults")"
echo 'models = ["gpu_big=a100", "ampere=a100"]' >>/etc/gpulock.toml
expect_healthy

for name in high.q cpu.q; do
    qconf -sq all.q | sed "s/^qname .*/qname $name/" >"$shared/queue"
    qconf -Aq "$shared/queue"
done
set_queue complex_values gpu=0 cpu.q
set_queue subordinate_list cpu.q=1 high.q
expect_healthy
for list in 'slots=2(all.q:1:sr)' all.q=1,cpu.q=1; do
    qconf -rattr queue subordinate_list "$list" high.q@node1
    cure FAULT 'high.q@node1 suspends the jobs of all.q@node1'
done
expect_match 'subordinate_list +cpu.q=1' "$(qconf -sq high.q@node1)"
