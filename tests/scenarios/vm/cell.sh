# shellcheck shell=bash source-path=SCRIPTDIR
# Starts the scenario again inside a Grid Engine cell of two hosts. node1's execd is a unit of the machine's systemd.
if [[ -z ${SGE_CLUSTER_DIR-} ]]; then
    set -eu
    rm -rf /srv/cell /srv/{request,reply}
    mkfifo /srv/{request,reply}
    /mnt/rigs/sge-cluster -n 2 /srv/cell bash "$0" &
    rig=$!
    # systemd does not serve the cell's namespaces, so this runs commands for it.
    while read -r command </srv/request; do
        cell=$(pgrep -P "$(pgrep -P $rig)") bash -c "$command" >&2 && status=0 || status=$?
        echo "$status" >/srv/reply
    done &
    wait $rig && status=0 || status=$?
    systemctl stop execd || true
    exit "$status"
fi

# shellcheck source=../sge/common.sh
. "$(dirname "$0")/../sge/common.sh"
# shellcheck source=cgroups.sh
. "$(dirname "$0")/cgroups.sh"
for minor in 0 1 2 3; do on-host node2 sh -c "[ -e /dev/nvidia$minor ] || mknod -m 666 /dev/nvidia$minor c 195 $minor"; done

outside() {
    echo "$1" >/srv/request
    expect 0 "$(</srv/reply)"
}

# The unit does not delegate its cgroup, like Debian's.
outside "systemd-run --quiet --collect --unit execd -p Type=oneshot -p RemainAfterExit=yes -p KillMode=process \
    -p TasksMax=500 -E SGE_ROOT=$SGE_ROOT -E SGE_CELL=default -E SGE_QMASTER_PORT=6444 -E SGE_EXECD_PORT=6445 \
    -E PATH=$PATH nsenter --target \$cell --mount --uts --ipc --net --pid $SGE_CLUSTER_DIR/bin/restart-execd"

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
    outside 'systemctl restart execd'
    end_jobs
}
