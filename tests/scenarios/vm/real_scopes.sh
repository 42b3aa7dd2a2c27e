#!/bin/bash
# Open Cluster Scheduler's own shepherd moves jobs to systemd scopes, and they stay confined there.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/cell.sh"
confine 'simulate = 4'
jobs_slice=/ocs.slice/ocs-jobs.slice

pid_of() { pgrep -of "^/bin/sh $shared/tries $1 "; }

# The daemon ignores SIGTERM, which is all that it gets from the scheduler for 90 s.
cat >"$shared/stubborn" <<END
#!/bin/sh
trap '' TERM
setsid --fork sleep 900 </dev/null >/dev/null 2>&1
exec $shared/tries \$1 ${cards[*]}
END

# A parallel environment's start runs after the prolog, and before the job gets its scope.
qconf -sp smp | sed "s/^pe_name.*/pe_name slow/; s|^start_proc_args.*|start_proc_args $shared/hold start|" >"$shared/pe"
qconf -Ap "$shared/pe" 2>/dev/null
qconf -aattr queue pe_list slow all.q 2>/dev/null

try_scopes() {
    rm -f "$shared"/*.{env,finish,open}
    local two array cpu late name first_run
    two=$(submit alice -q all.q@node1 -l gpu=2,h_rss=200M "$shared/stubborn" two)
    array=$(try bob array '-l gpu=1 -t 7' "${cards[@]}")
    cpu=$(try bob cpu '' "${cards[@]}")
    late=$(try alice late '-l gpu=1 -pe slow 1' "${cards[@]}")
    eventually started start
    expect "2 1" "$(own two | wc -w) $(own array | wc -w)"
    eventually started cpu
    expect "$jobs_slice/ocs.$two.scope" "$(unit_cgroup "$(pid_of two)")"
    expect "$jobs_slice/ocs.$array.7.scope" "$(unit_cgroup "$(pid_of array)")"
    expect "$jobs_slice/ocs.$cpu.scope" "$(unit_cgroup "$(pid_of cpu)")"
    # The machine's kernel has no memory controller for v1.
    [[ -d /sys/fs/cgroup/devices ]] || expect $((200 << 20)) "$(<"/sys/fs/cgroup$jobs_slice/ocs.$two.scope/memory.max")"
    for name in two array; do expect "$(own $name)" "$(opens $name)"; done
    expect '' "$(opens cpu)"

    disturb_systemd "ocs.$two.scope"
    systemctl daemon-reexec
    finish start
    eventually started late
    expect "$jobs_slice/ocs-jobs-$late.slice/ocs.$late.master.scope" "$(unit_cgroup "$(pid_of late)")"
    for name in two array late; do expect "$(own $name)" "$(opens $name)"; done
    expect '' "$(opens cpu)"

    # Run again on the same host, a job has a new scope of the same name.
    first_run=$(pid_of array)
    rm "$shared/array.env"
    qmod -f -rj "$array"
    eventually started array
    [[ $(pid_of array) != "$first_run" ]]
    expect "$(own array)" "$(opens array)"

    qdel "$cpu"
    end_jobs two array late
    expect '' "$(pgrep -u alice,bob || true)"
    # Sooner than systemd gives up waiting for a scope whose end it has missed.
    PATIENCE=30 eventually prints '' scopes
}

echo "With the prolog"
install_hooks
try_scopes

echo "With gpulock-shepherd"
for hook in prolog epilog; do set_queue $hook NONE; done
install_shepherd
outside "systemctl restart $execd"
try_scopes

echo "A parallel job that is deleted before it reaches its scope leaves no cgroup"
rm "$shared"/start.*
job=$(try alice never '-l gpu=1 -pe slow 1')
eventually started start
expect_match "gpulock-$job-" "$(job_cgroups)"
qdel "$job"
end_jobs start
expect '' "$(find /sys/fs/cgroup -name 'ocs-jobs-*.slice')"

echo "The scheduler's own list of devices applies too"
mknod -m 666 /dev/uverbs0 c 231 192
cat >"$shared/isolating" <<END
#!/bin/sh
sed -i 's|^devices_allow=.*|devices_allow=$(printf '/dev/%s:rw;' "${cards[@]}")|' config
exec $GPULOCK-shepherd
END
chmod 755 "$shared/isolating"
qconf -sconf | sed "s|^shepherd_cmd.*|shepherd_cmd $shared/isolating|" >"$shared/global"
qconf -Mconf "$shared/global" 2>/dev/null
outside "systemctl restart $execd"
try alice isolated '-l gpu=1' "${cards[@]}" uverbs0
expect "$(own isolated)" "$(opens isolated)"
end_jobs isolated
