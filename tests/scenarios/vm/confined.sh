#!/bin/bash
# Grid Engine's jobs can open their own GPUs and no others, through the prolog and through gpulock-shepherd.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/cell.sh"
confine 'simulate = 4'
set_complex 'gpu gpu DOUBLE <= YES YES 0 0'
# Grid Engine is not to kill anything itself.
qconf -sconf | sed 's/^execd_params.*/execd_params ENABLE_ADDGRP_KILL=false/' >"$shared/global"
qconf -Mconf "$shared/global" 2>/dev/null
install_hooks
mknod -m 666 /dev/nvidiactl c 195 255
mknod -m 666 /dev/uverbs0 c 231 192
mknod -m 666 /dev/block195 b 195 3
others=(nvidiactl uverbs0 block195 null)

cat >"$shared/leaves" <<END
#!/bin/sh
setsid --fork sh -c 'echo \$\$ >$shared/\$0.daemon; exec sleep 900' \$1 </dev/null >/dev/null 2>&1
until [ -s $shared/\$1.daemon ]; do sleep 1; done
exec $shared/tries \$1
END
daemon_lives() { [[ $(ps -o comm= -p "$(<"$shared/$1.daemon")") == sleep ]]; }

echo "Two jobs and one without GPUs, while one card stays free"
try alice two '-l gpu=2' "${cards[@]}" "${others[@]}"
try bob half '-l gpu=0.5' "${cards[@]}" "${others[@]}"
try alice other-half '-l gpu=0.5' "${cards[@]}" "${others[@]}"
try bob cpu '' "${cards[@]}" "${others[@]}"
expect_all_confined() {
    for name in two half other-half; do expect "$(own $name) ${others[*]}" "$(opens $name)"; done
    expect "${others[*]}" "$(opens cpu)"
}
expect_all_confined
expect "2 $(own half)" "$(own two | wc -w) $(own other-half)"
expect_match '^GPU-' "$(seen two)"
outside 'systemctl daemon-reload && systemctl set-property --runtime execd TasksMax=600'
# Under v1, a unit with a device policy makes systemd arrange the devices cgroups of its neighbours anew.
outside 'systemd-run --quiet --wait -p DevicePolicy=closed true'
expect_all_confined
outside 'systemctl restart execd'
expect_all_confined
shepherd=$(pgrep -of '^sge_shepherd')
expect_match '(0:|pids):/system.slice/execd.service' "$(<"/proc/$shepherd/cgroup")"
end_jobs_after_restart two half other-half cpu

echo "A job that leaves a daemon, with its epilog and without"
as-user alice mkdir doomed
submit alice -q all.q@node1 -l gpu=1 "$shared/leaves" tidy
submit alice -q all.q@node1 -l gpu=1 -wd ~alice/doomed "$shared/leaves" homeless >"$shared/job"
crashed=$(submit alice -q all.q@node1 -l gpu=2 "$shared/leaves" crashed)
for name in tidy homeless crashed; do eventually started $name; done
rm -r ~alice/doomed
kill -KILL "$(<"$(spool "$crashed")/pid")"
for name in tidy homeless crashed; do finish $name; done
eventually prints "$(seen crashed SGE_GPU)" held
if daemon_lives tidy || daemon_lives homeless; then fail "a GPU was handed on under a daemon"; fi
qdel "$crashed" "$(<"$shared/job")" || true
eventually no_jobs
daemon_lives crashed
expect "$(seen crashed SGE_GPU)" "$(held)"
kill "$(<"$shared/crashed.daemon")"
end_jobs

echo "Without gpulock-shepherd, the starter refuses a task that nothing has confined"
install_starter
cat >"$shared/spreads" <<END
#!/bin/sh
for task in \$*; do
    \$SGE_BINARY_PATH/qrsh -inherit -V \${task%-?} $shared/tries \$task ${cards[*]} </dev/null &
done
wait
END
job=$(submit alice -pe mpi 2 -l gpu=1 -masterq all.q@node1 "$shared/spreads" node2-x)
eventually has_said "$job" 'cannot be confined.*shepherd_cmd'
end_jobs
[[ ! -e $shared/node2-x.env ]]

echo "A job on two hosts"
for hook in prolog epilog starter_method; do set_queue $hook NONE; done
install_shepherd
outside 'systemctl restart execd'
submit alice -pe mpi 4 -l gpu=1 -masterq all.q@node1 "$shared/spreads" node1-a node2-a node2-b
submit bob -q all.q@node2 -b y "$shared/tries" neighbour "${cards[@]}"
submit bob -q all.q@node1 -l gpu=1 "$shared/leaves" untidy
for task in node1-a node2-a node2-b; do expect "2 $(own $task)" "$(own $task | wc -w) $(opens $task)"; done
expect "$(own node2-a)" "$(own node2-b)"
expect '' "$(opens neighbour)"
finish node2-a
outside 'systemctl daemon-reload && systemctl restart execd'
for task in node1-a node2-b; do expect "$(own $task)" "$(opens $task)"; done
end_jobs_after_restart node1-a node2-b neighbour untidy
if daemon_lives untidy; then fail "the daemon lives"; fi
expect 1 "$(wc -l <"$SGE_CLUSTER_DIR/hosts/node2/log/gpulock/usage.jsonl")"

echo "gpulock run and rootless Podman inside a job"
printf '%s\n' 'node cards 4' 'node device_files /dev' 'all name NVIDIA A100' 'all memory_mib 40960' >/srv/double/node
confine 'nvml_library = "/srv/double/libnvidia-ml.so.1"'
install -d -o alice ~alice/root/{usr,etc}
cp -P /bin /lib /lib64 ~alice/root
cat >"$shared/inside" <<END
#!/bin/sh
$GPULOCK run -- $shared/tries run-a &
$GPULOCK run -- $shared/tries run-b &
$shared/tries outer &
XDG_RUNTIME_DIR=\$TMPDIR podman --storage-driver vfs --events-backend none run --rm --network none --log-driver none \
    -v /usr:/usr:ro -v $shared:$shared $(printf -- '--device /dev/%s ' "${cards[@]}") \
    --rootfs \$HOME/root $shared/tries container ${cards[*]}
wait
END
echo alice:100000:65536 | tee /etc/subuid >/etc/subgid
submit alice -q all.q@node1 -l gpu=2 "$shared/inside"
expect "$(seen outer | tr , '\n' | sort)" "$({ seen run-a && seen run-b; } | sort)"
expect "$(own outer)" "$(opens container)"
end_jobs run-a run-b outer container

echo "AMD's render nodes, of which two are partitions without a UUID"
mkdir -p /dev/dri
for minor in 128 129 130; do mknod -m 666 /dev/dri/renderD$minor c 226 $minor; done
jq -n '{devices: [range(3) | {index: ., vendor: "amd", uuid: "0000:0\(.):00.0", file: "dri/renderD\(128 + .)"}]}' >/srv/amd.json
confine 'simulate = "/srv/amd.json"' 'exclude = [0]'
try alice amd '-l gpu=2' dri/renderD{128,129,130}
expect '0,1 dri/renderD129 dri/renderD130' "$(seen amd ROCR_VISIBLE_DEVICES) $(opens amd)"
# ROCm fails for everybody when the mode of any of them keeps it out.
as-user bob test -w /dev/dri/renderD129
end_jobs amd

echo "MIG instances"
mount -t tmpfs none /proc/driver
mkdir /proc/driver/nvidia-caps /dev/nvidia-caps
printf '%s\n' 'monitor 2' 'gpu1/gi1/access 12' 'gpu1/gi1/ci0/access 13' 'gpu1/gi2/access 21' \
    'gpu1/gi2/ci0/access 22' 'gpu1/gi2/ci1/access 23' >/proc/driver/nvidia-caps/mig-minors
echo '508 nvidia-caps' >/srv/devices
mount --bind /srv/devices /proc/devices
for minor in 2 12 13 21 22 23; do mknod -m 666 /dev/nvidia-caps/nvidia-cap$minor c 508 $minor; done
jq -n '{devices: [1, 2] | map({index: 0, uuid: "MIG-\(.)", mig_parent: "GPU-0", file: "nvidia1", mig_slot: "\(.)/0"})}' >/srv/mig.json
confine 'simulate = "/srv/mig.json"' 'exclude = ["MIG-1"]'
try alice mig '-l gpu=1' nvidia{0,1} nvidia-caps/nvidia-cap{2,12,13,21,22,23}
expect "$(echo nvidia1 nvidia-caps/nvidia-cap{2,21,22})" "$(opens mig)"
end_jobs mig

echo "A job without GPUs is confined even if its prolog fails"
confine 'simulate = 4' 'qstat = "false"'
try bob unasked '' "${cards[@]}"
expect '' "$(opens unasked)"
end_jobs unasked

echo "A job that cannot be confined does not start, and is not harmed"
confine 'simulate = 4'
mount -t tmpfs none /sys/fs/cgroup
as-user bob qsub -sync y -q all.q@node1 -b y true
job=$(try alice unconfined '-l gpu=1' "${cards[@]}")
eventually has_reason "$job" 'cannot be confined'
[[ ! -e $shared/unconfined.env ]]
umount /sys/fs/cgroup
qmod -cq all.q
expect "$(own unconfined)" "$(opens unconfined)"
end_jobs unconfined
