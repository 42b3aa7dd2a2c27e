#!/bin/bash
# The card that Slurm picked is the one behind its device file, however gres.conf lists the files.
# rig: -n 1 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/files.sh"
. "$(dirname "$0")/../doctor.sh"
export DEVICE_FOLDER=$CLUSTER_DIR/dev
dev=$DEVICE_FOLDER
echo '{"devices": [{"uuid": "GPU-00", "index": 0, "file": "nvidia2"}, {"uuid": "GPU-01", "index": 1, "file": "nvidia0"},
    {"uuid": "GPU-02", "index": 2, "file": "nvidia3"}, {"uuid": "GPU-03", "index": 3, "file": "nvidia1"}]}' >"$shared/node.json"
settings=("simulate = '$shared/node.json'" "device_folder = '$dev'")
configure "${settings[@]}"

is_idle() { prints idle sinfo -h -o %t; }
# The rig has no systemd. Without its saved state, the controller takes any change of GRES.
systemctl() {
    stop-slurmctld
    rm -f "$CLUSTER_DIR"/state/node_state*
    start-slurmctld
    restart-slurmd n1
    eventually is_idle
}
use_gres() {
    sed -i -E "s/^GresTypes=.*/GresTypes=${1%%:*}/; s/ Gres=.*/ Gres=$1/" "$SLURM_CONF"
    printf '%s\n' "${@:2}" >"$CLUSTER_DIR/gres.conf"
    systemctl
}

expect_minors_out_of_order
expect_steps_apart gpu

# Slurm hands out a card that gpulock must not. No job runs on it, and doctor's advice leaves it out.
configure "${settings[@]}" 'exclude = [0]' 'job_wait = "0s"'
reason=$(as-user alice srun --gres=gpu:4 echo ran 2>&1) && fail "ran on the excluded card"
expect_match 'GPU 0.*exclude' "$reason"
expect_match '^gpulock: .*GPU 0.*exclude' "$(reason)"
cure FAULT 'is 4, and the node has 3'
expect_excluded_card_unused

# The right count is not enough.
use_gres gpu:3 "Name=gpu File=$dev/nvidia[0-2]"
cure FAULT 'hands out GPU 0, which the settings exclude'
expect_excluded_card_unused

# slurm.conf orders the types, and gres.conf the files of each.
configure "${settings[@]}"
printf '%s\n' "NodeName=n[2-9] Name=gpu Type=old File=$dev/nvidia[0-1]" \
    "nodename=n[0-1] name=gpu type=old \\" "  file=\"$dev/nvidia3,$dev/nvidia0\" # File=$dev/nvidia1" >"$CLUSTER_DIR/old.conf"
use_gres gpu:new:2,gpu:old:2 'Include old.conf' "Name=gpu Type=new File=$dev/nvidia[1-2]"
expect_job_on 3 gpu:new:1
expect_job_on 2 gpu:old:1

# No job starts on a failed card that Slurm picked.
sed -i 's/"index": 3/&, "fault": "too hot"/' "$shared/node.json"
reason=$(as-user alice srun --gres=gpu:new:1 echo ran 2>&1) && fail "ran on the failed card"
expect_match 'picked GPU 3: too hot.*gpulock: Slurm offers.*GPU 3: too hot' "$reason $(reason)"
sed -i 's/, "fault": "too hot"//' "$shared/node.json"

configure "${settings[@]}" 'resource = "cards"'
use_gres cards:4 "Name=cards File=$dev/nvidia[0-3]"
on_cards first --gres=cards:1
expect 1 "$(cards first)"
on_cards second --gres=cards:2
expect '0,3 0,1,3' "$(cards second) $(held --node n1)"
end_jobs

configure "${settings[@]}"
sed -i -E '/^(Prolog|Epilog)/d' "$SLURM_CONF"
use_gres gpu:4 "Name=gpu File=$dev/nvidia[0-3]"
expect_minors_out_of_order
