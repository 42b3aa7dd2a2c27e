#!/bin/bash
# However a job ends, its GPUs come back unaided: the next job, which wants all of them, starts.
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks

# takes_all NAME QSUB_OPTION...: sets `job`.
takes_all() {
    job=$(start "$@" -l gpu=4)
    expect 0,1,2,3 "$(seen "$1")"
}

takes_all deleted
qdel "$job"

takes_all forced
qdel -f "$job"

takes_all timed -l h_rt=2

takes_all rescheduled -r y
first=$(seen rescheduled GPULOCK_HOLD)
rm "$shared/rescheduled.env"
qmod -rj "$job"
expect 0,1,2,3 "$(seen rescheduled)"
[[ $(seen rescheduled GPULOCK_HOLD) != "$first" ]]
finish rescheduled

as-user alice mkdir doomed
takes_all homeless -wd ~alice/doomed
rm -r ~alice/doomed
finish homeless
eventually is_silent held
expect 4 "$(find /run/gpulock -name record | wc -l)"
qdel "$job" || true

takes_all orphaned
expect_match '"name":"homeless".*"ended":"reclaimed"' "$(cat /var/log/gpulock/usage.jsonl)"
shepherd=$(<"$(spool "$job")/pid")
kill -KILL "$shepherd"
eventually no_jobs
expect 0,1,2,3 "$(held)"
configure 'simulate = 4' 'job_wait = "1s"'
next=$(start next -l gpu=1)
eventually has_said "$next" "held by alice's job $job"
finish orphaned
expect 1 "$(count "$(seen next)")"

# After a reboot the records are from another boot, whatever runs under their pids now.
# They are then older than the kernel, too. Another boot id alone could be a container's.
echo 11111111-2222-3333-4444-555555555555 >"$shared/boot_id"
mount --bind "$shared/boot_id" /proc/sys/kernel/random/boot_id
expect "$(seen next)" "$(held)"
find /run/gpulock -name record -exec touch -d 2001-01-01 {} +
expect_silence held
qconf -mattr exechost complex_values gpu=5 node1
takes_all rebooted
finish next && finish rebooted
expect_clean_end
