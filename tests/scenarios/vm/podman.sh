#!/bin/bash
# A Podman container that shares the pool, and the host, respect each other's holds.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"

# The container runs the machine's own programs.
root=/srv/container
mkdir -p $root/{usr,etc}
cp -P /bin /lib /lib64 $root
options=(--rm --network none --hostname "$HOSTNAME" --log-driver none
    -v /usr:/usr:ro -v /srv:/srv -v /etc/gpulock.toml:/etc/gpulock.toml:ro -v /run/lock/gpulock:/run/lock/gpulock)
in_container() { podman --events-backend none run "${options[@]}" --rootfs $root "$@"; }
on_host() { "$@"; }

# The shell there never runs `epilog`, so the host has to see for itself that it has ended.
expect_both_kept in_container on_host

# As LXC and systemd-nspawn do.
cat /proc/sys/kernel/random/uuid >/srv/boot_id
options+=(--cap-add SYS_ADMIN --security-opt apparmor=unconfined)
with_own_boot_id() {
    in_container sh -c 'mount --bind /srv/boot_id /proc/sys/kernel/random/boot_id && exec "$@"' - "$@"
}
command_holds command with_own_boot_id
shell_holds shell with_own_boot_id
expect_run 75 1
finish command
finish shell
wait

command_holds host-command
shell_holds host-shell
expect_run 75 1 with_own_boot_id
expect 0,1 "$(held)"
