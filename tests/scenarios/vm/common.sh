# shellcheck shell=bash source-path=SCRIPTDIR
# shellcheck source=../common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"
configure 'simulate = 2'

scheduler_state() { :; }

# command_holds NAME [WRAPPER...], shell_holds NAME [WRAPPER...]: take a GPU until `finish NAME`.
command_holds() {
    "${@:2}" "$GPULOCK" run --no-wait -- "$shared/hold" "$1" &
    eventually started "$1"
}
shell_holds() {
    "${@:2}" sh -c "eval \"\$($GPULOCK prolog --gpus 1 --no-wait)\" && $shared/hold $1; true" &
    eventually started "$1"
}

# expect_run STATUS GPUS [WRAPPER...]: the exit status of a request that does not wait.
expect_run() {
    local status=0
    "${@:3}" "$GPULOCK" run --no-wait --gpus "$2" -- true || status=$?
    expect "$1" $status
}

# expect_both_kept HOLDERS_WRAPPER ASKERS_WRAPPER: a command's and a shell's hold stand until they end.
# Each wrapper is one word: a function that runs its arguments somewhere.
expect_both_kept() {
    command_holds command "$1"
    shell_holds shell "$1"
    expect_run 75 1 "$2"
    expect 0,1 "$(held)"
    finish command
    finish shell
    wait
    expect_run 0 2 "$2"
    rm "$shared"/*.{env,finish}
}

as_alice() { as-user alice "$@"; }
