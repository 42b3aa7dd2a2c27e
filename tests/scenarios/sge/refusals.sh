#!/bin/bash
# A refused job says why, comes back ever more slowly, and then runs as if for the first time.
# rig: SGE_CLUSTER_ADMIN=root
. "$(dirname "$0")/common.sh"
configure 'simulate = 2' 'job_wait = "1s"'
install_hooks
printf '%s\n' '#!/bin/sh' "$GPULOCK epilog" "echo \$JOB_ID >>$shared/epilogs" | install /dev/stdin "$shared/epilog"
set_queue epilog "root@$shared/epilog"
printf '%s\n' 'name physics' 'oticket 0' 'fshare 0' 'acl NONE' 'xacl NONE' >"$shared/project"
qconf -Aprj "$shared/project"

gpulock drain 1 --reason 'fan noise'
as-user bob "$GPULOCK" run -- "$shared/hold" squatter &
eventually started squatter
job=$(start patient -l gpu=1 -P physics -r y)
eventually has_reason "$job" "after [34]s: GPU 1: drained \(fan noise\); GPU 0 held by bob's hold"
expect_match 'after 1s.*after [12]s.*after [34]s' "$(reasons "$job" | paste -s)"
eventually prints 3 grep -cx "$job" "$shared/epilogs"

status=0
said=$(as-user alice qrsh -now n -l gpu=1 touch "$shared/ran" 2>&1 </dev/null) || status=$?
expect_match "^1 gpulock: cannot get 1 GPU .*GPU 0 held by bob's hold" "$status $said"
[[ ! -e $shared/ran ]]

finish squatter
expect '0 0' "$(seen patient) $(seen patient RESTARTED)"
# A real restart still shows.
rm "$shared/patient.env"
qmod -rj "$job"
expect 1 "$(seen patient RESTARTED)"
finish patient
expect_clean_end
expect_match '"project":"physics","queue":"all.q"' "$(</var/log/gpulock/usage.jsonl)"
grep "job $job.1 failed on host node1.* gpulock on node1: .*fan noise" "$SGE_CLUSTER_DIR/log/qmaster.messages"
