# shellcheck shell=bash source-path=SCRIPTDIR
# shellcheck source=../common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

scheduler_state() {
    qstat -f -u '*' -explain E
    tail -n 5 "$SGE_CLUSTER_DIR"/home/*/*.[oe]* "$SGE_CLUSTER_DIR"/spool/execd/*/messages
}

set_queue() { qconf -mattr queue "$1" "$2" "${3:-all.q}" 2>/dev/null; }

install_hooks() {
    set_queue prolog "root@$GPULOCK prolog"
    set_queue epilog "root@$GPULOCK epilog"
}

# set_complex LINE: add or replace a line of `qconf -sc`.
set_complex() {
    { qconf -sc | grep -v "^${1%% *} " && echo "$1"; } >"$shared/complexes"
    qconf -Mc "$shared/complexes" 2>/dev/null
}

# submit USER QSUB_ARGUMENT...: prints the job's id.
submit() { as-user "$1" qsub -terse -j y "${@:2}" | cut -d. -f1; }

# start NAME QSUB_OPTION...: submit a job of alice's that holds until `finish NAME`.
start() { submit alice -N "$1" "${@:2}" -b y "$shared/hold" "$1"; }

state() { qstat -u '*' | awk -v job="$1" '$1 == job {print $5}'; }
output() { cat "$SGE_CLUSTER_DIR"/home/*/*.o"$1"; }
has_said() { output "$1" | grep -qE "$2"; }
no_jobs() { prints '' qstat -u '*'; }
spool() { echo "$SGE_CLUSTER_DIR/spool/execd/node1/active_jobs/$1.1"; }

expect_clean_end() {
    eventually no_jobs
    expect '' "$(held --node node1)"
    expect '' "$(qselect -qs E 2>/dev/null || true)"
}

# set_host HOST LIST: replace the host's complex_values.
set_host() { qconf -rattr exechost complex_values "slots=64${2:+,$2}" "$1" 2>/dev/null; }

install_starter() {
    ln -sf gpulock "$GPULOCK-starter"
    set_queue starter_method "$GPULOCK-starter"
}

# start_on_both NAME QSUB_OPTION...: like `start`, for a job of Open Cluster Scheduler that has a task NAME-node2.
start_on_both() {
    printf '%s\n' '#!/bin/sh' "\$SGE_BINARY_PATH/qrsh -inherit node2 $shared/hold \$1-node2 </dev/null &" \
        "$shared/hold \$1" wait >"$shared/on-both"
    submit alice -N "$1" -scope master -q all.q@node1 -scope global "${@:2}" "$shared/on-both" "$1"
}

# gets_on_both 'COUNT COUNT' NAME QSUB_OPTION...: such a job has so many GPUs on node1 and on node2.
gets_on_both() {
    start_on_both "${@:2}" >/dev/null
    expect "$1" "$(count "$(seen "$2")") $(count "$(seen "$2-node2")")"
    expect "$(seen "$2")" "$(held)"
    finish "$2" && finish "$2-node2"
    expect_clean_end
}
