#!/bin/bash
# With gpulock-shepherd and no other hook, root holds and logs a job's GPUs on each of its hosts.
# rig: -n 2
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_shepherd

held_there() { on-host node2 "$GPULOCK" status | awk '/^[0-9].* held /{print $1}' | paste -sd,; }
logs=("$SGE_CLUSTER_DIR"/hosts/node{1,2}/log/gpulock/usage.jsonl)
logged() { cat "${logs[@]}" | grep -c "\"job\":$1,.*\"ended\":\"$2\""; }

cat >"$shared/job" <<END
#!/bin/sh
for task in node1-a node2-a node2-b node2-c; do
    \$SGE_BINARY_PATH/qrsh -inherit -V \${task%-?} $shared/hold \$task </dev/null &
done
\$SGE_BINARY_PATH/qrsh -inherit node2 $GPULOCK run -- $shared/hold inner </dev/null &
$shared/hold master
wait
END
job=$(submit alice -pe mpi 8 -l gpu=1 -masterq all.q@node1 "$shared/job")
there=$(seen node2-a SGE_GPU)
expect "4 $(seen master) $there $there" "$(count "$there") $(seen node1-a) $(seen node2-b SGE_GPU) $(seen node2-c SGE_GPU)"
[[ $(seen master GPULOCK_UUIDS) != "$(seen node2-a GPULOCK_UUIDS)" ]]
expect 1 "$(count "$(seen inner)")"
# The hold lasts as long as any task there.
finish node2-a && finish node2-b && finish inner
eventually prints 4 on-host node2 sh -c 'find /run/gpulock -name record | wc -l'
expect "$there" "$(held_there)"
sleep "${JOB_SECONDS:-0}"
for task in node2-c node1-a master; do finish $task; done
eventually prints 2 logged "$job" epilog
expect_clean_end
expect '2 ' "$(cat "${logs[@]}" | wc -l) $(held_there)"

# Both count whole seconds, so they can differ by a few. With JOB_SECONDS=200 that is less than 2%.
eventually qacct -j "$job"
booked=$(qacct -j "$job" | awk '$1 == "ru_wallclock" && $2 + 0 > most {most = $2 + 0} END {print 8 * most}')
used=$(gpulock usage --csv "${logs[@]}" | awk -F, 'NR == 1 {for (i = 1; i <= NF; i++) at[$i] = i} NR == 2 {print $at["gpu_hours"] * 3600}')
echo "GPU-seconds: $used in usage, $booked in qacct"
expect 8 "$(cat "${logs[@]}" | grep -o '"uuid"' | wc -l)"
[[ -z ${JOB_SECONDS-} ]] || awk "BEGIN {exit !($used > 0.98 * $booked && $used < 1.02 * $booked)}"

# 8.1.9 kills the prolog of such a job when the admin user is not root. The shepherd has none.
as-user alice qrsh -now n -q all.q@node1 -l gpu=2 "$shared/hold" remote </dev/null &
expect 2 "$(count "$(seen remote)")"
finish remote
wait $!

# A task that is refused says why, and fails.
configure 'simulate = 4' 'job_wait = 0'
on-host node2 as-user bob "$GPULOCK" run --gpus 4 -- "$shared/hold" there &
eventually started there
printf '%s\n' '#!/bin/sh' "\$SGE_BINARY_PATH/qrsh -inherit node2 $shared/hold refused </dev/null" 'echo status $?' >"$shared/job"
job=$(submit alice -pe mpi 2 -l gpu=1 -masterq all.q@node1 "$shared/job")
eventually has_said "$job" 'status 1'
expect_match 'cannot get 1 GPU.*held by bob' "$(output "$job")"
finish there

# A job that is refused comes back, unless it can never run.
as-user bob "$GPULOCK" run --gpus 4 -- "$shared/hold" outside &
eventually started outside
expect_match 'held by bob' "$(as-user alice qrsh -q all.q@node1 -l gpu=1 true </dev/null 2>&1 || true)"
job=$(start late -q all.q@node1 -l gpu=1)
eventually has_reason "$job" 'held by bob'
finish outside
expect 0 "$(seen late RESTARTED)"
finish late
set_complex 'gpu gpu DOUBLE <= YES YES 0 0'
job=$(start never -q all.q@node1 -l gpu=1.5)
eventually prints Eqw state "$job"
has_reason "$job" 'the job booked 1.5'
qdel "$job"

# The hold of a job whose shepherd is killed lasts as long as the job, and is then logged.
job=$(start crashed -q all.q@node1 -l gpu=4)
eventually started crashed
kill -KILL "$(<"$(spool "$job")/pid")"
eventually prints '' state "$job"
expect 0,1,2,3 "$(held)"
finish crashed
eventually prints 1 logged "$job" reclaimed
qdel "$job" || true

# The documented hooks can stay.
install_hooks
install_starter
job=$(start both -q all.q@node1 -l gpu=2)
expect "$(seen both)" "$(held)"
finish both
expect_clean_end
expect 1 "$(logged "$job" epilog)"
for hook in prolog epilog starter_method; do set_queue $hook NONE; done

# Whatever goes wrong, a job without GPUs runs and sees none.
runs_without_gpus() {
    configure 'simulate = 4' "$2"
    start "$1" -q all.q@node1 -v CUDA_VISIBLE_DEVICES=0 >/dev/null
    expect '' "$(seen "$1")"
    finish "$1"
}
runs_without_gpus mistyped 'no_such_key = 1'
runs_without_gpus no-pool 'job_pool = "/proc/nowhere"'
runs_without_gpus crash "qstat = \"sh -c 'kill -KILL \$PPID'\""
runs_without_gpus no-qstat 'qstat = "false"'
job=$(start unasked -q all.q@node1 -l gpu=1)
eventually has_reason "$job" 'cannot ask the scheduler'
configure 'simulate = 4'
expect 1 "$(count "$(seen unasked)")"
finish unasked
expect_clean_end
