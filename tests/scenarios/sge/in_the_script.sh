#!/bin/bash
# With no hooks a job's script takes its own GPUs. With or without them, `run` divides the job's hold.
. "$(dirname "$0")/common.sh"
install -d -m 1777 "$shared/users"
configure 'simulate = 4' 'log_users = true' "usage_log = '$shared/usage.jsonl'"

cat >"$shared/job" <<END
#!/bin/sh
eval "\$($GPULOCK prolog)"
first=\$CUDA_VISIBLE_DEVICES
eval "\$($GPULOCK prolog)"
[ "\$first" = "\$CUDA_VISIBLE_DEVICES" ] || exit
$GPULOCK run -- $shared/hold \$1-a &
env -i $GPULOCK run -- $shared/hold \$1-b &
$shared/hold \$1
wait
[ "\$2" = epilog ] || exit 0
eval "\$($GPULOCK epilog)"
$shared/hold \$1-after
END

divides() {
    expect "$(seen "$1")" "$(printf '%s\n' "$(seen "$1-a")" "$(seen "$1-b")" | sort | paste -sd,)"
    finish "$1" && finish "$1-a" && finish "$1-b"
}

submit alice -l gpu=2 "$shared/job" one epilog >/dev/null
submit bob -l gpu=2 "$shared/job" two >/dev/null
expect_apart "$(seen one)" "$(seen two)"
expect 0,1,2,3 "$(held)"
divides one
expect unset "$(seen one-after)"
expect "$(seen two)" "$(held)"
divides two
finish one-after
expect_clean_end
expect 'alice,1 bob,1' "$(gpulock usage --csv | tail -n +2 | cut -d, -f1,2 | sort | paste -sd' ')"

install_hooks
configure 'simulate = 4' "qstat = '$(counting "$(command -v qstat)")'" 'scheduler_only = true'
submit alice -l gpu=2 "$shared/job" hooked epilog >/dev/null
divides hooked
expect "$(seen hooked)" "$(seen hooked-after)"
expect "$(seen hooked)" "$(held)"
expect 1 "$(queries)"
finish hooked-after

# Where the GPUs belong to the scheduler, a hold outside a job is refused, and delays nobody if made anyway.
as-user bob "$GPULOCK" run -- true 2>"$shared/message" && fail "ran outside a job"
expect_match 'belong to the scheduler' "$(<"$shared/message")"
eventually no_jobs
as-user bob "$GPULOCK" --config /dev/null --simulate 4 run --gpus 4 -- "$shared/hold" squatter &
expect 0,1,2,3 "$(seen squatter)"
start undelayed -l gpu=4 >/dev/null
expect 0,1,2,3 "$(seen undelayed)"
finish undelayed && finish squatter && wait
expect_clean_end
