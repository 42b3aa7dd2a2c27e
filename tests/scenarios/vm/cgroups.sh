# shellcheck shell=bash disable=SC2034,SC2154  # `cards` is for the scenarios, and `shared` is from common.sh
# What the scenarios of confinement share. They change cgroups, so they run in this machine only.
[[ -e /etc/systemd/system/script.service ]] || fail "this scenario is for the machine of scripts/rigs/vm"

install -m 755 "$(dirname "${BASH_SOURCE[0]}")/tries" "$shared"
cards=(nvidia0 nvidia1 nvidia2 nvidia3)
for minor in 0 1 2 3; do [[ -e /dev/nvidia$minor ]] || mknod -m 666 /dev/nvidia$minor c 195 $minor; done

is_v1() { [[ -e /sys/fs/cgroup/devices ]]; }
job_cgroups() { find /sys/fs/cgroup -name 'gpulock-*' -o -name 'ocs.*.scope'; }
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
