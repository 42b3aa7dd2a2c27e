# shellcheck shell=bash disable=SC2034,SC2154  # `cards` is for the scenarios, and `shared` is from common.sh
# What the scenarios of confinement share. They change cgroups, so they run in this machine only.
[[ -e /etc/systemd/system/script.service ]] || fail "this scenario is for the machine of scripts/rigs/vm"

install -m 755 "$(dirname "${BASH_SOURCE[0]}")/tries" "$shared"
cards=(nvidia0 nvidia1 nvidia2 nvidia3)
for minor in 0 1 2 3; do [[ -e /dev/nvidia$minor ]] || mknod -m 666 /dev/nvidia$minor c 195 $minor; done

job_cgroups() {
    find /sys/fs/cgroup /run/gpulock-cgroup2 -mindepth 1 -name 'gpulock-*' -o -name 'ocs.*.scope' 2>/dev/null || true
}
# A scenario that failed has had its hooks killed with its jobs.
job_cgroups | xargs -r rmdir

# opens NAME: the files that the job `tries NAME` can open now.
opens() {
    eventually started "$1"
    install -m 666 /dev/null "$shared/$1.ask"
    eventually test ! -e "$shared/$1.ask"
    cat "$shared/$1.open"
}

# own NAME: the files of the cards that it was given.
own() { seen "$1" SGE_GPU | sed -E 's/[0-9]/nvidia&/g; s/,/ /g'; }

scopes() { systemctl list-units --all --plain --no-legend 'ocs.*.scope'; }

# unit_cgroup PID: where systemd has the process. Under v1, its own tree is listed before that of v2.
unit_cgroup() { sed -nE '/^(0:|[0-9]+:name=systemd):/{s///p;q}' "/proc/$1/cgroup"; }

# disturb_systemd UNIT: what makes systemd arrange a unit's cgroups anew.
disturb_systemd() {
    systemctl daemon-reload
    systemctl set-property --runtime "$1" MemoryMax=300M
    systemd-run --quiet --wait --slice ocs-jobs -p DevicePolicy=closed true
}
