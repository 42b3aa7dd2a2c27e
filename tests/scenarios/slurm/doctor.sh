#!/bin/bash
# doctor's output sets up a bare cluster, and names and mends each thing that is then broken.
# rig: -g none -n 1
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../doctor.sh"
settings=('simulate = 4' "device_folder = '$CLUSTER_DIR/dev'")
configure "${settings[@]}"

is_registered() { [[ $(scontrol -o show node n1) =~ SlurmdStartTime=[0-9] ]]; }
# The rig has no systemd.
systemctl() {
    restart-slurmctld
    restart-slurmd n1
    eventually is_registered
}
change() {
    sed -i -E "$1" "$SLURM_CONF"
    systemctl
}
expect_gpus() {
    start "$1" --gres="$1:2" >/dev/null
    expect 2 "$(count "$(seen "$1")")"
    expect "$(seen "$1")" "$(held --node n1)"
    finish "$1"
    expect_clean_end
}

before=$(find /run /var/log /var/lib/gpulock)
guide=$(doctor)
expect "$before" "$(find /run /var/log /var/lib/gpulock)"
expect_match 'FAULT .*no job can book.*FAULT .*TaskProlog.*advice .*PrologFlags.*advice .*linuxproc' "$guide"
# The rig has no cgroups. /tmp is the machine's own, and so are any old locks in it.
grep -vE 'proctrack/cgroup|^ *\$ rm ' <<<"$guide" | follow
report=$(gpulock doctor)
expect_nothing awk '/^(FAULT|advice)/ && !/simulated|linuxproc|older scripts/' <<<"$report"
expect_gpus gpu

change '/^Epilog=/d'
cure FAULT 'Epilog does not run gpulock'
change 's/^PrologFlags=.*//'
cure FAULT 'lacks Alloc'
change 's/^PrologFlags=.*/PrologFlags=Alloc/'
cure advice 'lacks DeferBatch'
change '/^HealthCheckInterval=/d'
cure advice 'HealthCheckInterval is 0'

change 's|^TaskProlog=.*|TaskProlog=/bin/true|'
expect_match 'name a script that runs /bin/true' "$(doctor)"
site=$(dirname "$GPULOCK")/site-prolog
echo '#!/bin/sh' | install /dev/stdin "$site"
change "s|^TaskProlog=.*|TaskProlog=$site|"
cure FAULT 'TaskProlog does not run gpulock'
mkdir "$site.d"
change "s|^Prolog=.*|Prolog=$site.d/*|"
cure advice 'Prolog does not run gpulock'

: >"$CLUSTER_DIR/gres.conf"
systemctl
cure FAULT 'has no File='

echo 'Name=cards Count=4 Flags=CountOnly' >"$CLUSTER_DIR/gres.conf"
change 's/^GresTypes=.*/GresTypes=cards/; s/Gres=gpu:4/Gres=cards:4/'
cure FAULT 'counts GPUs as .cards'
expect_gpus cards

configure "${settings[@]}" 'resource = "cards"' 'exclude = [3]'
gpulock health-check --node n1
expect_match 'FAULT +gpulock has drained n1' "$(doctor)"
findings '^FAULT .*is 4, and the node has 3' | follow
eventually sh -c "$GPULOCK --node n1 health-check && ! sinfo -h -R | grep ."
expect_healthy

configure "${settings[@]}" 'query_timeout = "1s"'
stop-slurmctld
expect_match 'FAULT .*cannot ask Slurm' "$(doctor)"
