#!/bin/bash
# Confinement on AMD, with MIG, when something fails, and around other tools.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/cell.sh"
install_shepherd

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
# A rootless container cannot mount /proc while a part of it is covered.
umount /proc/driver /proc/devices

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

echo "gpulock run and rootless Podman inside a job"
printf '%s\n' 'node cards 4' 'node device_files /dev' 'all name NVIDIA A100' 'all memory_mib 40960' >/srv/double/node
confine 'nvml_library = "/srv/double/libnvidia-ml.so.1"'
install -d -o alice ~alice/root/{,usr,etc}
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
