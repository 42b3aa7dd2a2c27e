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
no_jobs() { is_silent qstat -u '*'; }
spool() { echo "$SGE_CLUSTER_DIR/spool/execd/node1/active_jobs/$1.1"; }

# reasons JOB: why `qstat -j` says that it was refused, a line for each time.
reasons() { qstat -j "$1" | sed -n 's/^\(error reason.\{8\}\)\?.*\(gpulock on \)/\2/p'; }
has_reason() { reasons "$1" | grep -E "$2"; }

# A failure in an argument goes unnoticed, and one in an assignment does not.
is_silent() { local text && text=$("$@") && [[ -z $text ]]; }
expect_silence() { is_silent "$@" || fail "failed, or printed something: $*"; }
expect_open_queues() { expect_silence qstat -f -qs E -u nobody; }

# expect_nothing_held HOST
expect_nothing_held() {
    local status
    status=$(on-host "$1" "$GPULOCK" status --json)
    [[ $status == *'"devices"'* && ! $status =~ \"state\":\"(held|shared) ]] || fail "still held: $status"
}

expect_clean_end() {
    eventually no_jobs
    expect_nothing_held node1
    expect_open_queues
}

# install_sensor [OTHER_SENSOR]
# shellcheck disable=SC2120  # the argument is optional
install_sensor() {
    ln -sf gpulock "$GPULOCK-load-sensor"
    echo "load_sensor ${1:+$1,}$GPULOCK-load-sensor" >"$shared/node1"
    qconf -Aconf "$shared/node1" 2>/dev/null
    restart-execd
}

# reported COMPLEX=AMOUNT...: qmaster has these values from the sensor.
reported() {
    local values value
    values=$(qconf -se node1 | sed -n '/^load_values/,/^processors/p')
    for value; do grep -E "[ ,]$value(\.0*)?(,|$)" <<<"$values" || return; done
}

# listen_to_syslog: root's lines go to $shared/syslog.
listen_to_syslog() {
    python3 -uc '
import socket
log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
log.bind("/dev/log")
while True:
    print(log.recv(9999).decode())' >"$shared/syslog" &
    eventually test -S /dev/log
}

# two_models: GPUs 0 and 2 are A100s and the others T4s, with complexes for both. Sets `library`.
two_models() {
    library=$("$(dirname "${BASH_SOURCE[0]}")/../../nvml/install" "$shared/nvml" mixed '3 name Tesla T4' '3 memory_mib 15360')
    configure "nvml_library = '$library'"
    set_complex 'gpu_a100 gpu_a100 INT <= YES YES 0 0'
    set_complex 'gpu_t4 gpu_t4 INT <= YES YES 0 0'
    set_complex 'gpu_type gpu_type RESTRING == YES NO NONE 0'
    set_complex 'gpu_mem gpu_mem MEMORY <= YES NO 0 0'
    set_host node1 gpu=4,gpu_a100=2,gpu_t4=2,gpu_type=a100,gpu_mem=40G
}

# change_gpu LINE: the driver's stand-in goes by this from now on.
change_gpu() { echo "$1" >>"$shared/nvml/node"; }

# set_host HOST LIST: replace the host's complex_values.
set_host() { qconf -rattr exechost complex_values "slots=64${2:+,$2}" "$1" 2>/dev/null; }

# install_shepherd: make gpulock every host's shepherd_cmd, and wait until each execd knows.
install_shepherd() {
    local host
    ln -sf gpulock "$GPULOCK-shepherd"
    { qconf -sconf && echo "shepherd_cmd $GPULOCK-shepherd"; } >"$shared/global"
    qconf -Mconf "$shared/global" 2>/dev/null
    for host in $(qconf -sel); do restart-execd "$host"; done
}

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
    expect "$(seen "$2" SGE_GPU)" "$(held)"
    finish "$2" && finish "$2-node2"
    expect_clean_end
}
