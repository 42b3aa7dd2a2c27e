#!/bin/bash
# Each failure has its own exit code and message, and only a broken installation stops the queue.
. "$(dirname "$0")/common.sh"
install_hooks

# A node without GPUs: silence, and no query.
configure "qstat = '$(counting "$(command -v qstat)")'"
job=$(start plain)
expect unset "$(seen plain)"
finish plain
expect_clean_end
expect 0 "$(queries)"
expect_silence output "$job"

# A missing driver stops only the job that booked a GPU.
configure 'nvml_library = "/missing/libnvidia-ml.so.1"' 'job_wait = "1s"'
job=$(start driverless -l gpu=1)
eventually has_said "$job" 'the job booked GPUs, but .*/missing/libnvidia-ml'
start no-need >/dev/null
expect '' "$(seen no-need)"
started driverless && fail "started without a driver"

# It is tried again for as long as qstat fails or hangs.
configure 'simulate = 4' 'qstat = "sh -c \"echo no qmaster >&2; exit 1\""' 'job_wait = "1s"'
eventually has_said "$job" 'no qmaster'
configure 'simulate = 4' 'qstat = "sh -c \"sleep 600\""' 'query_timeout = "1s"' 'job_wait = "1s"'
eventually has_said "$job" 'no answer within 1s'

# A user's hold delays it, by name.
configure 'simulate = 1' 'job_wait = "1s"' 'qstat = "false"'
as-user bob "$GPULOCK" run -- "$shared/hold" squatter &
expect 0 "$(seen squatter)"
configure 'simulate = 1' 'job_wait = "1s"'
eventually has_said "$job" "GPU 0 held by bob's hold \(pid"
finish squatter
expect 0 "$(seen driverless)"

# The host claims more than it has. That is no fault of the job, which another host could run.
too_big=$(start too-big -l gpu=2)
eventually has_reason "$too_big" '2 GPUs can never be granted: this node has 1 GPU'
[[ $(state "$too_big") != Eqw ]]
qdel "$too_big"

# The epilog exits 0 even then, or the finished job would run again.
configure 'simulate = 1' 'colour = "blue"'
finish driverless && finish no-need
eventually no_jobs
expect_open_queues
job=$(start misconfigured)
eventually qselect -qs E
expect_match 'line 2: unknown key .colour.' "$(output "$job")"
has_reason "$job" 'unknown key .colour.'

configure 'simulate = 1'
set_queue prolog "$GPULOCK prolog"
qmod -c all.q
eventually has_said "$job" "must run as root: set .prolog root@$GPULOCK prolog"

# A site's own scripts can call the hooks.
for step in prolog epilog; do
    printf '%s\n' '#!/bin/sh' "$GPULOCK $step || exit" 'echo site' >"$shared/$step"
    chmod 755 "$shared/$step"
    set_queue $step "root@$shared/$step"
done
eventually qselect -qs E
qdel "$job"
qmod -c all.q
start wrapped -l gpu=1 >/dev/null
expect 0 "$(seen wrapped)"
finish wrapped
expect_clean_end
expect_silence find /run/gpulock -name record
