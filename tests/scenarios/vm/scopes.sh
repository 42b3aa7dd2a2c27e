#!/bin/bash
# Open Cluster Scheduler moves a job to a systemd scope after the prolog. A shell stands for its shepherd here,
# and asks the real systemd for the scope that the shepherd's source asks for.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/cgroups.sh"
configure 'simulate = 4' 'confine = true' 'qstat = "sh -c \"cat /mnt/ocs/gpu2.xml\""' 'query_timeout = "60s"'
install -D /dev/null /srv/ocs/default/common/slice_name
cp /bin/bash /srv/ocs/sge_shepherd

# shepherd COMMANDS [LINE]: runs COMMANDS after the prolog of job 1, whose owner has added LINE to `config`.
shepherd() {
    rm -rf /srv/ocs/active_jobs
    install -D /dev/null /srv/ocs/active_jobs/1.1/exit_status
    cd /srv/ocs/active_jobs/1.1
    echo 'node1 1 all.q@node1 UNDEFINED' >pe_hostfile
    sed 's|^sge_root=.*|sge_root=/srv/ocs|; s/^add_grp_id=.*/add_grp_id=0/' /mnt/ocs/gpu2.config >config
    printf '%s\n' enable_systemd=1 "systemd_slice=${slice:-ocs-jobs}.slice" systemd_scope=ocs.1.scope "${2-}" >>config
    /srv/ocs/sge_shepherd -c "$GPULOCK prolog && { $1; }; status=\$?; echo 0 >exit_status; exit \$status"
}

in_scope='systemd-run --quiet --scope --slice ocs-jobs --unit ocs.1 -p Delegate=yes -p MemoryMax=200M'
job="sh -c 'setsid --fork sleep 900; exec $shared/tries job ${cards[*]}'"
shepherd "env \$(cat environment) $in_scope as-user alice $job && $GPULOCK epilog" &
expect "2 $(own job)" "$(own job | wc -w) $(opens job)"
daemon=$(pgrep -u alice -f 'sleep 900')
expect /ocs.slice/ocs-jobs.slice/ocs.1.scope "$(unit_cgroup "$daemon")"
disturb_systemd ocs.1.scope
expect "$(own job)" "$(opens job)"
finish job
wait $!
expect '' "$(pgrep -u alice || true)"
eventually prints '' scopes
expect '' "$(job_cgroups)"

# The shepherd stops the scope when the job ends. Under v1, systemd then forgets it without waiting for its processes.
job="sh -c 'trap \"\" TERM; setsid --fork sleep 900'"
shepherd "$in_scope as-user alice $job && systemctl stop --no-block ocs.1.scope && $GPULOCK epilog"
expect '' "$(pgrep -u alice || true)$(job_cgroups)"

# A container leaves cgroups inside the scope, which hide the scope's end from systemd under v1.
tree=$(ls -d /sys/fs/cgroup/systemd 2>/dev/null || echo /sys/fs/cgroup)
shepherd "$in_scope mkdir $tree/ocs.slice/ocs-jobs.slice/ocs.1.scope/container && $GPULOCK epilog"
expect '' "$(held)$(job_cgroups)"
eventually prints '' scopes

# A job that never reaches its scope leaves none. Nor does a parallel job leave its slice, but the shared one stays.
for name in ocs-jobs ocs-jobs-1; do
    slice=$name shepherd true
    eventually prints '' held
    expect ocs-jobs.slice "$(find /sys/fs/cgroup -name 'ocs-jobs*.slice' -printf '%f\n' | sort -u)"
done

expect_match 'take .enable_systemd. out' "$(shepherd 'echo started' enable_systemd=0 2>&1 || true)"
expect '' "$(held)$(job_cgroups)"

# Under v1, a unit with DeviceAllow= has a list of what is allowed, from which one card of many cannot be struck.
if [[ -d /sys/fs/cgroup/devices && ! -d /sys/fs/cgroup/unified ]]; then
    unit=/sys/fs/cgroup/devices/listing
    mkdir $unit
    echo a >$unit/devices.deny
    for major in 1 195; do echo "c $major:* rw" >$unit/devices.allow; done
    rm /srv/ocs/default/common/slice_name "$shared"/job.*
    (
        echo $BASHPID >$unit/cgroup.procs
        shepherd "env \$(cat environment) as-user alice $shared/tries job ${cards[*]} && $GPULOCK epilog"
    ) &
    expect "2 $(own job)" "$(own job | wc -w) $(opens job)"
    finish job
    wait $!
    eventually prints '' job_cgroups
fi

# A trial run confines nothing.
echo 'observe = true' >>/etc/gpulock.toml
expect "$(</proc/self/cgroup)" "$(shepherd "cat /proc/self/cgroup")"
