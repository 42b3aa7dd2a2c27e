#!/bin/bash
# Whatever a user asks for, the queue stays open and the node goes on offering all of its GPUs.
. "$(dirname "$0")/common.sh"
two_models
echo 'job_wait = "1s"' >>/etc/gpulock.toml
install_hooks
listen_to_syslog
# Complexes that the cell has as a whole, so that no host has claimed what a job books of them.
set_complex 'gpu_h100 gpu_h100 INT <= YES YES 0 0'
set_complex 'gpu_memory gpu_memory MEMORY <= YES YES 0 0'
set_host node1 gpu_type=a100
qconf -mattr exechost complex_values gpu=1000000,gpu_a100=99,gpu_h100=99,gpu_memory=9000G global 2>/dev/null

# Each of these is dispatched, and either runs or is refused by the prolog.
was_tried() { ! qstat -j "$1" || has_reason "$1" . || output "$1" | grep .; }
try() {
    local request job jobs=()
    for request; do jobs+=("$(submit alice -l "$request" -b y true)"); done
    for job in "${jobs[@]}"; do
        eventually was_tried "$job"
        expect_open_queues
    done
    qdel -u alice >/dev/null || true
    eventually no_jobs
    expect_open_queues
}

try gpu=5 gpu=99999 gpu=1.5 gpu=0.0000001 gpu_a100=3 gpu_h100=1 gpu=1,gpu_memory=999G gpu=1,gpu_memory=1
try 'gpu=1,gpu_type=*' 'gpu=1,gpu_type=?1*' 'gpu=1,gpu_type=!(t4|h100)' 'gpu=1,gpu_type=a100|</CE_name>' \
    "gpu=1,gpu_type=a100|$(printf 'x%.0s' {1..1500})"
expect 8 "$(grep -o 'refused job=[0-9]*' "$shared/syslog" | sort -u | wc -l)"

install_sensor
eventually reported gpu=4 gpu_a100=2 gpu_h100=0
try gpu=1,{h_vmem=48M,h_vmem=96M,h_data=4M,h_data=16M,h_stack=512K,s_stack=128K,h_fsize=64K,h_core=0,h_rss=1,h_cpu=1}

# The one way in: a job whose variables do not fit its own limit keeps any prolog from starting. doctor says so.
value=$(printf 'x%.0s' {1..9000})
for i in {1..600}; do echo "#$ -v V$i=$value"; done >"$shared/crowded"
expect_match 'FAULT +the prolog .* tiny h_vmem' "$(gpulock doctor --quiet || true)"
set_queue prolog root@/bin/true
job=$(submit alice -l gpu=1,h_vmem=1 "$shared/crowded")
eventually sh -c 'qstat -f -qs E -u nobody | grep all.q'
# gpulock-shepherd runs before the limits apply.
for hook in prolog epilog; do set_queue $hook NONE; done
install_shepherd
qmod -c all.q
eventually no_jobs
expect_match "granted job=$job " "$(<"$shared/syslog")"
expect_open_queues
try gpu=1,{h_vmem=1,s_vmem=1,h_vmem=8M,h_vmem=16M,h_data=1M} gpu=2,gpu_type='?1*' gpu=1.5
eventually reported gpu=4 gpu_a100=2
expect_silence sed -n '/load sensor/p' "$shared/syslog"
start after -l gpu=4 >/dev/null
expect 0,1,2,3 "$(seen after)"
finish after
expect_clean_end
