#!/bin/bash
# However a job ends, its GPUs come back unaided: the next job, which wants all of them, starts.
# rig: -g named -n 1 -r 5 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
use_cards

# takes_all NAME SBATCH_OPTION...: sets `job`.
takes_all() {
    job=$(start "$@" --gres=cards:4)
    expect 0,1,2,3 "$(seen "$1")"
}

takes_all cancelled
scancel "$job"

takes_all requeued
first=$(seen requeued GPULOCK_HOLD)
rm "$shared/requeued.env"
scontrol requeue "$job"
expect 0,1,2,3 "$(seen requeued)"
[[ $(seen requeued GPULOCK_HOLD) != "$first" ]]
restart-slurmd n1
expect 0,1,2,3 "$(held --node n1)"
finish requeued

as-user alice mkdir doomed
takes_all homeless -D ~alice/doomed
rm -r ~alice/doomed
finish homeless

# An Epilog that could not do its work: the next Prolog asks the controller.
takes_all forgotten
use_cards 'job_pool = "/run/elsewhere"'
finish forgotten
eventually no_jobs
use_cards
expect 0,1,2,3 "$(held --node n1)"

takes_all timed -t 1
expect_match '"ended":"reclaimed"' "$(</var/log/gpulock/usage.jsonl)"
gpulock release --job "$job" 2>"$shared/message" && fail "released a running job"
expect_match 'it is alive' "$(<"$shared/message")"
scontrol update "JobId=$job" EndTime=now+1
eventually prints TIMEOUT state "$job"

takes_all rebooted
echo 11111111-2222-3333-4444-555555555555 >"$shared/boot_id"
mount --bind "$shared/boot_id" /proc/sys/kernel/random/boot_id
# Records from before a reboot are older than the kernel. Another boot id alone could be a container's.
find /run/gpulock -name record -exec touch -d 2001-01-01 {} +
expect 0,1,2,3 "$(gpulock --node n1 run --gpus 4 --no-wait -- printenv CUDA_VISIBLE_DEVICES)"
finish rebooted
expect_clean_end
