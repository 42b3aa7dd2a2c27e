#!/bin/bash
# Pools on a disk outlast a crash. The holds in them do not, and the machine's new holds stand.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
configure 'simulate = 3' 'pool = "/var/pool"' 'job_pool = "/var/job-pool"' 'resource = "cards"' \
    "scontrol = 'sh -c \"cat /mnt/job.txt\"'" 'node = "n1"'

if [[ ! -e /var/pool ]]; then
    install -d -m 1777 /var/pool
    # Only an Epilog or the controller ends this hold, and the stand-in for scontrol says that the job runs on.
    SLURM_SCRIPT_CONTEXT=prolog_slurmd SLURM_JOB_ID=7 gpulock
    command_holds command as_alice
    shell_holds shell as_alice
    expect 0,1,2 "$(held)"
    sync
    echo b >/proc/sysrq-trigger
    sleep infinity
fi

expect 3 "$(find /var/pool /var/job-pool -name record | wc -l)"
expect '' "$(held)"
expect_run 0 3 as-user bob
command_holds new as_alice
expect_run 75 3 as-user bob
