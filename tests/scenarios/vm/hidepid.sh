#!/bin/bash
# With hidepid on the machine's /proc, another user's holders are hidden but not dead.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
trap 'mount -o remount,hidepid=off /proc' EXIT
as_bob() { as-user bob "$@"; }

for mode in noaccess invisible; do
    mount -o remount,hidepid=$mode /proc
    as_bob cat /proc/1/stat 2>/dev/null && fail "nothing is hidden"
    expect_both_kept as_alice as_bob
done
