#!/bin/bash
# Whatever users hold, forge or ask for, a sound node stays in service, though root looks at it every second.
# rig: -n 1 -r 5 -g cards:a100:2,cards:t4:2 -G 'Name=cards Type=a100 Count=2 Flags=CountOnly' -G 'Name=cards Type=t4 Count=2 Flags=CountOnly' -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc -c HealthCheckProgram=@GPULOCK@ -c HealthCheckInterval=1
. "$(dirname "$0")/common.sh"
two_models
use_two_models 'job_wait = "0s"'
refused() {
    local message
    message=$(as-user alice srun "$@" echo ran 2>&1) && fail "ran with $*"
    expect_match 'gpulock: ' "$message"
}

squat n1 4
refused --gres=cards:a100:2,cards:t4:2
refused --gres=cards:t4:1 -J $'x\n   Gres=cards:9 State=DRAIN' --comment 'gpulock: sent back (99999999999) by n1'
refused --gres=cards:a100:2 --export=ALL,GPULOCK_SIMULATE=1,GPULOCK_CONFIG=/etc/passwd,GPULOCK_EXCLUDE=0-3
job=$(submit alice --gres=cards:1 --comment 'gpulock: sent back (4294967295) by n1' --wrap true)
eventually has_comment "$job" 'held by bob'
scancel "$job"
finish squatter-n1 && wait

# Nor do files in the users' pool, a process on a GPU, or a job's limits say anything about the node.
as-user bob sh -c 'cd /run/lock/gpulock && echo "{\"devices\": {\"GPU-0\": \"mine\"}}" >drained.json &&
    seq 2000 | sed "s/^/GPU-1./" | xargs mkdir'
as-user alice srun --gres=cards:a100:2,cards:t4:2 true || true
sed -i 's/"index": 0/&, "unlisted_memory_mib": 40000, "memory_mib": 40960/' "$shared/node.json"
refused --gres=cards:a100:2,cards:t4:2
as-user alice bash -c 'ulimit -Sn 30 -Su 40 -Sf 0; srun --propagate=ALL --gres=cards:a100:2,cards:t4:2 true' || true
as-user alice env GPULOCK_SIMULATE=1 "$GPULOCK" --node n1 --simulate 1 health-check && fail "a user checked the node"
gpulock --node n1 health-check
expect 0 "$(awk '/reason set to/ {count++} END {print count + 0}' "$CLUSTER_DIR/log/slurmctld.log")"

# All that time slurmd's check was running: it finds a true fault before any job does, and its end.
two_models 2
eventually prints 'gpulock: Slurm offers cards:a100:2,cards:t4:2, but GPU 2: fell off the bus' reason
expect_match 'reason set to' "$(<"$CLUSTER_DIR/log/slurmctld.log")"
two_models
eventually prints '' reason
