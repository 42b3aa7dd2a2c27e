#!/bin/bash
# package.sh PACKAGE: from a package to a job with GPUs, an upgrade under that job, and removal.
# This changes /usr, so only scripts/check-package runs it, in a root of its own.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../doctor.sh"
package=$1
# The rig has no systemd.
systemctl() { restart-slurmctld && restart-slurmd n1; }

case $package in
    *.deb)
        put_in() { dpkg -i "$package" >/dev/null; }
        upgrade() {
            dpkg-deb -R "$package" "$shared/next"
            sed -i 's/^Version: .*/&+next/' "$shared/next/DEBIAN/control"
            dpkg-deb -Znone -b "$shared/next" >/dev/null
            dpkg -i "$shared/next.deb" >/dev/null
        }
        take_out() { dpkg --purge gpulock >/dev/null; }
        shells=(bash tcsh fish)
        ;;
    *.rpm)
        # Debian's rpm knows of no installed library.
        put_in() { rpm --dbpath "$shared/rpm" -U --nodeps --replacepkgs "$package"; }
        upgrade() { put_in; }
        take_out() { rpm --dbpath "$shared/rpm" -e gpulock; }
        # Debian's tcsh does not read /etc/profile.d.
        shells=(bash fish)
        ;;
    *.tar.gz)
        # As docs/install.md says.
        put_in() {
            tar -xf "$package" -C "$shared"
            cp -R --remove-destination "$shared"/gpulock-*/usr /
            cp -Rn "$shared"/gpulock-*/etc /
            systemd-tmpfiles --create gpulock.conf
        }
        upgrade() { put_in; }
        take_out() { (cd "$shared"/gpulock-*/ && find . ! -type d -printf '/%P\0') | xargs -0 rm; }
        shells=(bash fish)
        ;;
esac

put_in
expect '755 root 1777 root' "$(stat -c '%a %U' /run/gpulock /run/lock/gpulock | xargs)"
expect_match 'min-memory' "$(man gpulock-run)"
expect_match '"devices"' "$(gpulock-probe)"
printf '%s\n' 'simulate = 4' >>/etc/gpulock.toml
doctor | grep -vE 'proctrack/cgroup|^ *\$ rm ' | follow
expect_healthy
expect_match $'^begin\n.*:cards:4\nend' "$(echo | gpulock-load-sensor)"
expect_match 'for sge_execd to run' "$(gpulock-shepherd 2>&1 || true)"

# Like qlogin, these logins have none of the job's variables.
for shell in "${shells[@]}"; do
    login="echo printenv CUDA_VISIBLE_DEVICES | env -i HOME=\$HOME TERM=dumb $shell -l"
    expect_match '(^|[[:space:]])[0-3],[0-3],[0-3]' "$(as-user bob srun --gres=cards:3 sh -c "$login" 2>&1)"
    # The shell's status is that of printenv, which finds no such variable.
    outside=$(as-user bob sh -c "${login/echo /echo echo reached\\; }" 2>&1 || true)
    expect_match reached "$outside"
    expect_nothing awk '/gpulock|[0-9]/' <<<"$outside"
done
eventually no_jobs

job=$(start long --gres=cards:2)
expect 2 "$(count "$(seen long)")"
program=$(stat -c %i,%z /usr/bin/gpulock)
upgrade
[[ $(stat -c %i,%z /usr/bin/gpulock) != "$program" ]] || fail "the upgrade replaced nothing"
systemd-tmpfiles --clean --remove --create gpulock.conf
expect "$(seen long)" "$(held --node n1)"
start other --gres=cards:2 >/dev/null
expect_apart "$(seen long)" "$(seen other)"
finish long
finish other
expect_clean_end
expect_match "slurm +$job +- +alice" "$(gpulock usage --by job)"

take_out
expect '' "$(find /usr -name '*gpulock*' ! -type d)"
test -s /var/log/gpulock/usage.jsonl
