#!/bin/bash
# TaskProlog works without the other two.
# rig: -g named -r 5 -c TaskProlog=@GPULOCK@
. "$(dirname "$0")/common.sh"
use_cards "scontrol = '$(counting scontrol)'" 'job_wait = "1s"'
expect_grants_in_every_shape
install -d -m 1777 "$shared/users"
printf '%s\n' 'log_users = true' "usage_log = '$shared/usage.jsonl'" >>/etc/gpulock.toml

# logged_until TIME: the users' log has two lines, which do not overlap, and the second reaches TIME.
logged_until() {
    grep -hoE '"(start|end)":[0-9]+' "$shared"/users/* | cut -d: -f2 | paste -s |
        awk -v time="$1" '{exit !(NF == 4 && $3 + 1 >= $2 && $4 >= time)}'
}

# The hold passes from step to step while they overlap.
as-user alice salloc -Q -w n2 -n2 --gres=cards:2 sh -c "srun --overlap -n1 $shared/hold early &
    until [ -e $shared/early.env ]; do sleep 0.1; done; srun --overlap -n1 $shared/hold late; wait" &
expect "$(seen early)" "$(seen late)"
finish early
eventually prints 1 sh -c 'squeue -h -s | wc -l'
expect "$(seen late)" "$(held --node n2)"
eventually logged_until $((EPOCHSECONDS + 2))
finish late
wait

expect_requeue_away
: >"$shared/queries"
reasons=$(as-user alice srun -w n1 -n4 --gres=cards:1 echo ran 2>&1) && fail "ran without a GPU"
expect "4 1" "$(grep -c "cannot get 1 GPU.*held by bob's hold" <<<"$reasons") $(queries)"
finish_all && wait
expect_clean_end
expect_steps_divided
