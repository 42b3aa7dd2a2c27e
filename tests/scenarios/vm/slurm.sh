# shellcheck shell=bash source-path=SCRIPTDIR
# Debian's own Slurm services with cgroups, on the node n1. Its four cards are those of `cuda`, seen through the NVML double.
# shellcheck source=../slurm/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../slurm/common.sh"
export DEVICE_FOLDER=/dev SLURM_CONF=/etc/slurm/slurm.conf
hooks=(Prolog TaskProlog Epilog)

hostname n1
echo '127.0.0.1 n1 localhost' >/etc/hosts
# Slurm resolves names with AI_ADDRCONFIG, which finds nothing unless some interface has another address.
ip address replace 127.0.0.2/8 dev lo
for minor in 0 1 2 3; do [[ -e /dev/nvidia$minor ]] || mknod -m 666 /dev/nvidia$minor c 195 $minor; done
printf '%s\n' 'node cards 4' 'node device_files /dev' 'all name NVIDIA A100' 'all memory_mib 40960' \
    '0 minor 2' '1 minor 0' '2 minor 3' '3 minor 1' >/srv/double/node
echo ConstrainDevices=yes >/etc/slurm/cgroup.conf
mkdir -p /srv/log

# use_double SETTING...
# shellcheck disable=SC2120  # the scenarios pass settings
use_double() { configure 'nvml_library = "/srv/double/libnvidia-ml.so.1"' 'query_timeout = "60s"' "$@"; }
# shellcheck disable=SC2119  # no further settings
use_double

# use_gres GRES GRES_CONF_LINE...: start Slurm afresh, with gpulock as each of $hooks.
use_gres() {
    systemctl stop slurmd slurmctld
    rm -rf /srv/state
    printf '%s\n' "${@:2}" >/etc/slurm/gres.conf
    cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=n1
SlurmUser=slurm
StateSaveLocation=/srv/state
SlurmctldPidFile=/run/slurmctld/pid
SlurmdLogFile=/srv/log/slurmd.log
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
PrologFlags=Alloc
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
GresTypes=${1%%:*}
NodeName=n1 CPUs=8 Gres=$1
PartitionName=main Nodes=ALL Default=YES
$(printf '%s\n' "${hooks[@]/%/=$GPULOCK}")
END
    install -d -o slurm /srv/state
    systemctl start munge slurmctld slurmd
    eventually prints idle sinfo -h -o %t
}
