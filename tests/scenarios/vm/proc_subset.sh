#!/bin/bash
# A unit with ProcSubset=pid cannot read the boot id. It and the rest of the machine respect each other's holds.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
in_unit() { systemd-run --quiet --wait --collect --expand-environment=no --uid=alice -p ProcSubset=pid "$@"; }

in_unit test ! -e /proc/sys/kernel/random/boot_id
expect_both_kept as_alice in_unit
expect_both_kept in_unit as_alice
