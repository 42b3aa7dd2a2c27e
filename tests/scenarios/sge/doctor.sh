#!/bin/bash
# doctor's output sets up a bare cell, and names and mends each thing that is then broken.
# rig: -n 2
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../doctor.sh"
configure 'simulate = 4'

set_amount() { qconf -mattr exechost complex_values "$1" node1 2>/dev/null; }
node_state() { qconf -sc && qconf -sq all.q && qconf -sconf && find /run /var/log /var/lib/gpulock; }

qconf -dattr exechost complex_values gpu node1 node2
qconf -sc | grep -v '^gpu ' >"$shared/complexes"
qconf -Mc "$shared/complexes"
before=$(node_state)
guide=$(doctor)
expect "$before" "$(node_state)"
expect_match 'FAULT .*no consumable.*FAULT .*shepherd_cmd is not' "$guide"
[[ $guide != *prolog* ]]
expect_match 'advice .*load sensor' "$guide"
# /tmp is the machine's own, and so are any old locks in it.
grep -v '^ *\$ rm ' <<<"$guide" | follow
restart-execd node1
qconf -mattr exechost complex_values gpu=4 node2
# The other host has no hooks yet.
cure FAULT 'jobs of .mpi. span all.q@node1 and all.q@node2'
qconf -purge queue pe_list all.q@node1
expect_match 'FAULT +jobs of .mpi. span' "$(doctor)"
{ on-host node2 "$GPULOCK" doctor || true; } | grep -v '^ *\$ rm ' | follow
restart-execd node2
report=$(gpulock doctor)
expect '' "$(awk '/^(FAULT|advice)/ && !/simulated|older scripts/' <<<"$report")"
# A step is short enough to read before it is run.
expect '' "$(awk '$1 == "$" && length > 130' <<<"${guide//$GPULOCK/gpulock}")"

start first -l gpu=2 >/dev/null
expect 2 "$(count "$(seen first)")"
finish first
start terminal -pty y -l gpu=1 >/dev/null
expect 1 "$(count "$(seen terminal)")"
finish terminal
expect_clean_end

# As a health check, and as a user.
env -i "$GPULOCK" doctor --quiet
as-user alice "$GPULOCK" doctor --quiet

instance=all.q@node1
drop_shepherd() {
    qconf -sconf node1 | sed '/^shepherd_cmd/d' >"$shared/node1"
    qconf -Mconf "$shared/node1" 2>/dev/null
}
# mend PATTERN: doctor has such a fault, and none after all of its fixes for faults.
mend() {
    local faults
    faults=$(gpulock doctor --quiet) && fail "doctor finds no fault"
    expect_match "$1" "$faults"
    follow <<<"$faults"
    expect_healthy
}
# set_global KEY VALUE
set_global() {
    { qconf -sconf | sed "/^$1 /d" && echo "$1 $2"; } >"$shared/global"
    qconf -Mconf "$shared/global" 2>/dev/null
}

# A user can make any prolog or epilog fail, so doctor replaces gpulock's by the shepherd, in that order.
drop_shepherd
for step in prolog epilog; do set_queue $step "root@$GPULOCK $step" $instance; done
[[ ${SGE_CLUSTER_ROOT-} ]] || expect_match 'FAULT +with the admin user sgeadmin, 8\.1\.9' "$(doctor)"
mend 'shepherd_cmd is not.*prolog .* tiny h_vmem.*epilog .* tiny h_vmem.*span hosts'
expect_match 'prolog +NONE.*epilog +NONE' "$(qconf -sq $instance)"
restart-qmaster
set_global epilog "root@$GPULOCK epilog"
cure FAULT 'epilog .* tiny h_vmem'
set_global epilog none

set_queue epilog "root@$GPULOCK prolog" $instance
cure FAULT 'epilog .* does not say'
set_queue prolog 'root@/nowhere/gpulock prolog' $instance
cure FAULT 'cannot run'
set_queue starter_method "$GPULOCK" $instance
cure FAULT 'cannot start a job'
site=$(dirname "$GPULOCK")/site-prolog
printf '%s\n' '#!/bin/sh' 'mkdir /nowhere/lock-gpu0' | install /dev/stdin "$site"
set_queue prolog "root@$site" $instance
cure FAULT 'older GPU script'

# A site that has a JSV may keep the queue's hooks, and any site its own scripts.
drop_shepherd
set_global jsv_url /bin/true
set_queue prolog "sgeadmin@$GPULOCK prolog" $instance
set_queue epilog "root@$GPULOCK epilog" $instance
cure FAULT 'does not run as root'
expect_match 'advice .*gpulock-shepherd.*advice .*prolog .* tiny h_vmem' "$(doctor)"
# By a variable, which hooks ignore: they must not change this machine's cgroups.
expect_match 'FAULT .*only gpulock-shepherd can confine' "$(GPULOCK_CONFINE=true doctor)"
set_global jsv_url none
printf '%s\n' '#!/bin/sh' "exec $GPULOCK \$1" | install /dev/stdin "$site"
for step in prolog epilog; do set_queue $step "root@$site $step" $instance; done
chown alice "$site"
cure advice 'others than root can change'
printf '%s\n' '#!/bin/sh' '# gpulock is not called here' | install /dev/stdin "$site"
cure FAULT 'shepherd_cmd is not'

set_amount gpu=5
cure FAULT 'is 5, and the node has 4'
set_amount gpu=3
cure advice 'some stay idle'

printf '%s\n' '#!/bin/sh' 'while read -r _; do echo begin; echo end; done' | install /dev/stdin "$site.sensor"
printf '%s\n' "shepherd_cmd $GPULOCK-shepherd" "load_sensor $site.sensor" \
    'execd_params KEEP_ACTIVE=false,ENABLE_ADDGRP_KILL=false' >"$shared/node1"
qconf -Mconf "$shared/node1" 2>/dev/null
cure advice 'processes that a job leaves'
cure advice 'load sensor'
expect_match 'KEEP_ACTIVE=false' "$(qconf -sconf node1)"
expect_match '\.sensor,.*gpulock-load-sensor' "$(qconf -sconf node1)"

qconf -dattr exechost complex_values gpu node1
set_complex 'ngpus ngpus INT <= YES YES 0 0'
set_amount ngpus=4
cure FAULT 'counts GPUs as .ngpus'
restart-execd node1
start renamed -l ngpus=3 -q $instance >/dev/null
expect 3 "$(count "$(seen renamed)")"
finish renamed
expect_clean_end

# As after `cargo install`: the hooks are to name a copy that the user cannot change.
mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
home=$SGE_CLUSTER_DIR/home/alice
cp "$GPULOCK" "$GPULOCK-probe" "$home"
drop_shepherd
GPULOCK=$home/gpulock findings 'no place for a hook|shepherd_cmd is not' | follow
expect_healthy
expect_match 'shepherd_cmd +/usr/local/bin/gpulock-shepherd' "$(qconf -sconf node1)"

configure 'simulate = 4' 'slot_queues = ["all.q"]'
cure FAULT 'number of slots .* is 64'

# A submit host may run qstat, but on 8.1.9 not qconf.
qconf -dh node2 2>/dev/null
qconf -ds node2 2>/dev/null
denied=$(on-host node2 "$GPULOCK" doctor || true)
expect_match 'FAULT .*qconf -as node2' "$denied"
grep -v 'qconf -ah' <<<"$denied" | follow
allowed=$(on-host node2 "$GPULOCK" doctor || true)
expect_match 'ok .*answers qstat on node2' "$allowed"
[[ ${SGE_CLUSTER_ROOT-} ]] || expect_match 'advice .*no admin host' "$(on-host node2 "$GPULOCK" doctor)"

stop-qmaster
expect_match 'FAULT .*cannot ask Grid Engine' "$(doctor)"
