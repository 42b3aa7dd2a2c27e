#!/bin/bash
# Slurm finds the cards itself, in a made-up copy of what the kernel's driver lists, and sorts them by minor number.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/slurm.sh"
. "$(dirname "$0")/../slurm/files.sh"

mount -t tmpfs tmpfs /proc/driver
mount -t tmpfs tmpfs /sys/bus/pci/drivers
trap 'umount /proc/driver /sys/bus/pci/drivers' EXIT
"$GPULOCK-probe" --library /srv/double/libnvidia-ml.so.1 | jq -r '.devices[] | "\(.pci) \(.file)"' | while read -r pci file; do
    mkdir -p {/proc/driver/nvidia/gpus,/sys/bus/pci/drivers/nvidia}/"$pci"
    printf '%s\n' 'Model: NVIDIA A100' "Device Minor: ${file#nvidia}" >"/proc/driver/nvidia/gpus/$pci/information"
    echo 0-1 >"/sys/bus/pci/drivers/nvidia/$pci/local_cpulist"
done

# Slurm takes the first three files, which leaves card 2 open to every job.
use_gres gpu:a100:3 AutoDetect=nvidia
on_cards first --gres=gpu:1
expect '1 1' "$(cards first) $(held)"
on_cards rest --gres=gpu:2
expect '0,3 0,1,3' "$(cards rest) $(held)"
end_jobs

hooks=(TaskProlog)
use_gres gpu:4 AutoDetect=nvidia
expect_steps_apart gpu
