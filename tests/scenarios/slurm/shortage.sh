#!/bin/bash
# A shortage or a failing query never drains the node, and never kills running work.
# rig: -g named -r 5 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@
. "$(dirname "$0")/common.sh"
use_cards 'job_wait = "1s"' 'requeue_limit = 1'
expect_requeue_away

# With `requeue_limit`, a job that can run nowhere else comes back only so often, and then fails with the reason.
pinned=$(submit alice -w n1 --gres=cards:1 --wrap 'echo ran')
fixed=$(submit alice -w n1 --no-requeue --gres=cards:1 --wrap 'echo ran')
for job in "$pinned" "$fixed"; do
    eventually prints FAILED state "$job"
    expect_match "gpulock: cannot get 1 GPU.*held by bob's hold" "$(output "$job")"
    expect_nothing awk '/^ran/' <(output "$job")
done
expect_match 'Restarts=1 ' "$(scontrol show job "$pinned")"

reasons=$(as-user alice srun -w n1 -n3 --gres=cards:1 echo ran 2>&1) && fail "ran without a GPU"
expect 3 "$(grep gpulock: <<<"$reasons" | sort | uniq -c | awk '{print $1}')"

# Without PrologFlags=Alloc, the second node's Prolog runs when the script is already at work.
finish squatter-n1
squat n2 4
job=$(submit alice -N2 --gres=cards:1 --wrap 'srun true; echo carried on')
eventually prints COMPLETED state "$job"
expect_match 'cannot get 1 GPU.*carried on' "$(output "$job")"
expect_match 'Restarts=0 ' "$(scontrol show job "$job")"
finish squatter-n2 && wait

# Only silence is waited out. A script gives up on an scontrol that keeps failing in another way.
echo 'echo out of order >&2; exit 1' >"$shared/broken"
use_cards "scontrol = 'sh $shared/broken'" 'query_timeout = "100ms"'
job=$(submit alice --gres=cards:1 --wrap 'echo ran')
eventually prints FAILED state "$job"
expect_match 'cannot ask the scheduler' "$(output "$job")"
expect_nothing reason

# These are the node's own faults. srun has no queue to go back to, but its next try goes elsewhere.
use_cards 'colour = "blue"'
expect_match 'unknown key .colour.' "$(as-user alice srun -w n1 --gres=cards:1 true 2>&1 || true)"
eventually no_jobs

configure 'resource = "cards"' 'nvml_library = "/missing/libnvidia-ml.so.1"'
as-user alice srun true
expect_match 'the job booked GPUs, but' "$(as-user alice srun --gres=cards:1 true 2>&1 || true)"
expect_match 'colour.*libnvidia-ml' "$(sinfo -h -N -o %E)"
eventually no_jobs
use_cards
for node in n1 n2; do gpulock --node $node health-check; done

configure "scontrol = '$(counting scontrol)'"
expect 'unset 0' "$(as-user alice srun -Q sh -c "echo \${CUDA_VISIBLE_DEVICES-unset}" 2>&1) $(queries)"
use_cards
expect_clean_end
