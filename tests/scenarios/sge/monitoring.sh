#!/bin/bash
# The load sensor keeps jobs off missing GPUs, and root's hooks account for the rest.
# rig: SGE_CLUSTER_ADMIN=root
. "$(dirname "$0")/common.sh"
library=$("$(dirname "$0")/../../nvml/install" "$shared/nvml" one-lost)
configure "nvml_library = '$library'" "dcgm_folder = '/run/dcgm'"
install_hooks

listen_to_syslog
install_sensor
eventually reported gpu=3

# stays_queued JOB: a later job has been scheduled, so this one was passed over.
stays_queued() {
    as-user bob qsub -sync y -b y true >/dev/null
    expect qw "$(state "$1")"
    [[ -z $(find "$SGE_CLUSTER_DIR/home" -name "*.o$1") ]] || fail "job $1 was dispatched"
}

gpulock drain 0 --reason 'fan noise'
as-user bob "$GPULOCK" run --only 2 -- "$shared/hold" outside &
eventually started outside
eventually reported gpu=1
job=$(start blocked -l gpu=3)
stays_queued "$job"
gpulock resume 0
eventually reported gpu=2
stays_queued "$job"
qdel "$job"
finish outside

job=$(start accounted -l gpu=3)
expect 0,2,3 "$(seen accounted SGE_GPU)"
expect "0:$job 2:$job 3:$job" "$(cd /run/dcgm && grep . -- * | paste -sd' ')"
expect_match "gpulock_hold_ratio\{gpu=\"2\",[^}]*job_id=\"$job\",user=\"alice\"" "$(gpulock status --prometheus)"
finish accounted
expect_clean_end
expect_silence ls /run/dcgm
eventually test -s /var/log/gpulock/usage.jsonl
expect_match "\"job\":$job,\"queue\":\"all.q\",\"name\":\"accounted\",\"user\":\"alice\".*\"energy_joules\":[0-9.]*[1-9].*\"ended\":\"epilog\"" \
    "$(</var/log/gpulock/usage.jsonl)"

refused=$(start refused -l gpu=1.5)
eventually grep -q "refused job=$refused node=node1: the job booked 1.5" "$shared/syslog"
expect_match "drained GPU-.*fan noise.*granted job=$job node=node1 user=alice gpus=0,2,3 .*ended job=$job" "$(<"$shared/syslog")"
