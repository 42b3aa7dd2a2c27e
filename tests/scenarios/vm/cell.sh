# shellcheck shell=bash source-path=SCRIPTDIR
# Starts the scenario again inside a Grid Engine cell of two hosts. node1's execd is a unit of the machine's systemd.
# With SGE_CLUSTER_ROOT, the cell is Open Cluster Scheduler's, and node1's jobs get systemd scopes.

# Runs the scenario in the cell's namespaces. systemd does not serve those, so this runs commands for it.
run_in_cell() {
    /mnt/rigs/sge-cluster -n 2 /srv/cell bash "$0" &
    rig=$!
    while read -r command </srv/request; do
        cell=$(pgrep -P "$(pgrep -P $rig)") bash -c "$command" >&2 && status=0 || status=$?
        echo "$status" >/srv/reply
    done &
    wait $rig
}

# The scheduler gives pids to systemd, so here node1 keeps the machine's PID namespace, and gets its sockets.
run_beside_systemd() {
    # systemd looks a scope's allowed devices up in the machine's /dev.
    for minor in 0 1 2 3; do [[ -e /dev/nvidia$minor ]] || mknod -m 666 /dev/nvidia$minor c 195 $minor; done
    mountpoint -q /srv/run || mount --mkdir --bind /run /srv/run
    { /mnt/rigs/sge-cluster -n 2 /srv/cell bash -c 'stop-execd; export -p >/srv/reply; exec sleep infinity' ||
        echo 'exit 1' >/srv/reply; } &
    # shellcheck source=/dev/null
    . <(sed 's/^declare -x/export/' /srv/reply)
    cell=$(pgrep -P "$(pgrep -ox unshare)")
    pgrep -of '^/bin/bash /srv/cell/bin/be-node2' >/srv/cell/hosts/node2/pid
    echo ocs >"$SGE_ROOT/default/common/slice_name"
    for name in dbus systemd; do nsenter --target "$cell" --mount mount --mkdir --bind {/srv,}/run/$name; done
    nsenter --target "$cell" --mount mount -t proc proc /proc
    export cell
    nsenter --target "$cell" --mount --uts --ipc --net bash "$0"
}

if [[ -z ${SGE_CLUSTER_DIR-} ]]; then
    set -eu
    rm -rf /srv/cell /srv/{request,reply}
    mkfifo /srv/{request,reply}
    status=0
    if [[ ${SGE_CLUSTER_ROOT-} ]]; then run_beside_systemd; else run_in_cell; fi || status=$?
    systemctl stop ocs.slice execd.service 2>/dev/null || true
    exit "$status"
fi

# shellcheck source=../sge/common.sh
. "$(dirname "$0")/../sge/common.sh"
# shellcheck source=cgroups.sh
. "$(dirname "$0")/cgroups.sh"
for minor in 0 1 2 3; do on-host node2 sh -c "[ -e /dev/nvidia$minor ] || mknod -m 666 /dev/nvidia$minor c 195 $minor"; done

# outside COMMAND: run it where systemd can be reached.
if [[ ${SGE_CLUSTER_ROOT-} ]]; then
    outside() { bash -c "$1"; }
    # By this name, execd knows that it is a service. It then moves its shepherds to ocs-shepherds.scope.
    execd=ocs-execd
    unit='--slice ocs nsenter'
else
    outside() {
        echo "$1" >/srv/request
        expect 0 "$(</srv/reply)"
    }
    # The unit does not delegate its cgroup, like Debian's.
    execd=execd
    unit='-p KillMode=process nsenter --pid'
fi
outside "systemd-run --quiet --collect --unit $execd -p Type=oneshot -p RemainAfterExit=yes -p TasksMax=500 \
    -E SGE_ROOT=$SGE_ROOT -E SGE_CELL=default -E SGE_QMASTER_PORT=6444 -E SGE_EXECD_PORT=6445 -E PATH=$PATH \
    $unit --target \$cell --mount --uts --ipc --net $SGE_CLUSTER_DIR/bin/restart-execd"

scheduler_state() {
    qstat -f -u '*' -explain E
    tail -n 5 "$SGE_CLUSTER_DIR"/home/*/*.[oe]* "$SGE_CLUSTER_DIR"/spool/execd/*/messages
    job_cgroups
    [[ -z ${SGE_CLUSTER_ROOT-} ]] || scopes
    ps -e -o pid,ppid,user,stat,unit,args --sort start_time | tail -n 30
}

# confine SETTING...
confine() { configure 'confine = true' 'query_timeout = "60s"' 'probe_timeout = "60s"' "$@"; }

# try USER NAME QSUB_OPTIONS FILE...: submit `tries` to node1.
try() {
    # shellcheck disable=SC2086  # several options
    submit "$1" -N "$2" -q all.q@node1 $3 -b y -shell n "$shared/tries" "$2" "${@:4}"
}

end_jobs() {
    for name; do finish "$name"; done
    eventually no_jobs
    eventually prints '' job_cgroups
    eventually prints '' held
    expect_clean_end
}

# An execd looks only once a minute whether the jobs from before its start have ended, and when it starts.
end_jobs_after_restart() {
    for name; do finish "$name"; done
    eventually prints '' pgrep '^sge_shepherd'
    outside "systemctl restart $execd"
    end_jobs
}
