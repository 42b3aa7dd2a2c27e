#!/bin/bash
# A pool under a folder that systemd-tmpfiles ages keeps its live locks.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
install -d -m 1777 /tmp/aged /tmp/aged/pool
configure 'simulate = 2' 'pool = "/tmp/aged/pool"'

command_holds command as_alice
shell_holds shell as_alice
touch /tmp/aged/litter
# An age of 0 takes everything for old.
systemd-tmpfiles --clean - <<<'q /tmp/aged 1777 root root 0'
[[ ! -e /tmp/aged/litter ]] || fail "nothing was cleaned"
expect 0,1 "$(held)"
expect_run 75 1 as-user bob
finish command
finish shell
wait
expect_run 0 2 as-user bob
