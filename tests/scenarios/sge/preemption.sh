#!/bin/bash
# A suspended job keeps its GPUs, so a subordinate queue makes no room. One that is rescheduled hands them on.
. "$(dirname "$0")/common.sh"
configure 'simulate = 4' 'job_wait = "1s"'
install_shepherd
qconf -sq all.q | sed 's/^qname .*/qname high.q/; s/^subordinate_list .*/subordinate_list all.q=1/' >"$shared/queue"
qconf -Aq "$shared/queue"
in_state() { [[ $(state "$1") =~ $2 ]]; }
# The kernel's word, since qstat shows a suspension before execd has carried it out.
is_stopped() { pgrep -r T -f "$shared/hold $1"; }

low=$(start low -q all.q -r y -l gpu=3)
own=$(seen low)
qmod -sj "$low"
eventually is_stopped low
expect "$own" "$(held)"
qmod -usj "$low"

# With one count for the host, a job that fits beside the suspended one gets other GPUs, and a larger one is not sent.
start small -q high.q -l gpu=1 >/dev/null
expect_apart "$own" "$(seen small)"
eventually in_state "$low" '^S$'
eventually is_stopped low
expect 0,1,2,3 "$(held)"
large=$(start large -q high.q -l gpu=2)
finish small
eventually in_state "$low" '^r$'
# Jobs are looked at in order, so once this one has run the scheduler has passed over the large one.
start later -q all.q >/dev/null
eventually started later
finish later
expect 'qw ' "$(state "$large") $(reasons "$large")"

# With a count for each queue it is sent, suspends the other, and is refused: again and again.
for queue in all.q high.q; do qconf -rattr queue complex_values gpu=4 $queue; done
set_host node1
was_refused_twice() { (($(reasons "$large" | grep -c "held by alice's job $low") >= 2)); }
eventually was_refused_twice
eventually is_stopped low
expect_match 'FAULT +high.q@node1 suspends the jobs of all.q@node1' "$(gpulock doctor --quiet || true)"
expect "$own" "$(held)"

# Rescheduling does make room.
rm "$shared/low.env"
qmod -d all.q
qmod -rj "$low"
expect 2 "$(count "$(seen large)")"
expect "$(seen large)" "$(held)"
finish large
qmod -e all.q
expect '3 1' "$(count "$(seen low)") $(seen low RESTARTED)"
finish low
expect_clean_end
