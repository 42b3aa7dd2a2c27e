# shellcheck shell=bash source-path=SCRIPTDIR
# shellcheck source=../common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

scheduler_state() {
    timeout 5 squeue
    timeout 5 sinfo -R
    gpulock status --node n1
    tail -n 5 "$CLUSTER_DIR"/home/*/slurm-*.out "$CLUSTER_DIR"/log/slurm*.log
}

# use_cards LINE...: settings for the count-only GRES of the rig's `named` style.
use_cards() { configure 'simulate = 4' 'resource = "cards"' "$@"; }

# two_models [FAILED]: a node whose GPUs 0 and 2 are A100s, and 1 and 3 are T4s. The GPU FAILED is broken.
two_models() {
    local index models=('NVIDIA A100-PCIE-40GB' 'Tesla T4') fault
    for index in 0 1 2 3; do
        fault=
        [[ $index != "${1-}" ]] || fault=', "fault": "fell off the bus"'
        echo "{\"uuid\": \"GPU-$index\", \"index\": $index, \"model\": \"${models[index % 2]}\"$fault}"
    done | paste -sd, | sed 's/.*/{"devices": [&]}/' >"$shared/node.draft"
    mv "$shared"/node.{draft,json}
}

# use_two_models LINE...: settings for that node. Hooks never see half of them.
use_two_models() {
    printf '%s\n' "simulate = '$shared/node.json'" 'resource = "cards"' "$@" >/etc/gpulock.draft
    mv /etc/gpulock.{draft,toml}
}

# submit USER SBATCH_ARGUMENT...: prints the job's id.
submit() { as-user "$1" sbatch --parsable --open-mode=append "${@:2}"; }

# start NAME SBATCH_OPTION...: submit a job of alice's that holds until `finish NAME`.
start() { submit alice "${@:2}" --wrap "$shared/hold $1"; }

state() { squeue -h -t all -j "$1" -o %T; }
output() { cat "$CLUSTER_DIR"/home/*/slurm-"$1".out; }
comment() { squeue -h -r -j "$1" -o %k; }
has_comment() { [[ $(comment "$1") =~ $2 ]]; }
# Why nodes are out of service.
reason() { sinfo -h -R -o %E; }
no_jobs() { prints '' squeue -h; }

expect_clean_end() {
    eventually no_jobs
    expect_nothing held --node n1
    expect_nothing held --node n2
    expect_nothing sinfo -h -R
}

# expect_nothing COMMAND...: it succeeds, and prints nothing.
expect_nothing() {
    local printed
    printed=$("$@") || fail "status $? from: $*"
    expect '' "$printed"
}

# For srun: each task holds as NAME-NODE-RANK.
per_task() { echo "sh -c '$shared/hold $1-\$SLURMD_NODENAME-\$SLURM_LOCALID'"; }

# finish_all: end every job that has started so far.
finish_all() {
    local file
    for file in "$shared"/*.env; do touch "${file%.env}.finish"; done
}

# squat NODE COUNT: take GPUs outside Slurm, until `finish squatter-NODE`.
squat() {
    as-user bob "$GPULOCK" --node "$1" run --gpus "$2" -- "$shared/hold" "squatter-$1" &
    eventually started "squatter-$1"
}

# What holds for count-only GRES, whichever hooks are installed.
expect_grants_in_every_shape() {
    start none >/dev/null
    expect '' "$(seen none)"

    # The batch step's variables travel with srun, and must not be what the other node sees.
    : >"$shared/queries"
    submit alice -N2 --ntasks-per-node=3 --gres=cards:2 --wrap "$shared/hold batch & srun $(per_task wide); wait" >/dev/null
    for node in n1 n2; do
        expect 2 "$(count "$(seen wide-$node-0)")"
        expect "$(seen wide-$node-0) $(seen wide-$node-0)" "$(seen wide-$node-1) $(seen wide-$node-2)"
        expect "$(seen wide-$node-0)" "$(held --node $node)"
    done
    expect "$(seen wide-n1-0 GPULOCK_UUIDS)" "$(seen batch GPULOCK_UUIDS)"
    expect 2 "$(queries)"
    finish_all
    expect_clean_end

    submit bob -w n1 --array=0-3 --gres=cards:1 --wrap "$shared/hold task\$SLURM_ARRAY_TASK_ID" >/dev/null
    expect 0,1,2,3 "$(for task in 0 1 2 3; do seen task$task; done | sort | paste -sd,)"
    finish_all
    expect_clean_end

    printf '%s\n' '#!/bin/sh' "srun $(per_task leader) : $(per_task component)" >"$shared/het"
    submit alice -w n1 --gres=cards:1 : -w n2 --gres=cards:3 "$shared/het" >/dev/null
    expect '1 3' "$(count "$(seen leader-n1-0)") $(count "$(seen component-n2-0)")"
    finish_all
    expect_clean_end

    start exclusive --exclusive --gres=cards:1 >/dev/null
    expect 0,1,2,3 "$(seen exclusive)"
    finish_all
    expect_clean_end

    # Between the steps of an allocation nothing runs on the node.
    : >"$shared/queries"
    expect 1 "$(as-user alice salloc -Q --gres=cards:2 sh -c \
        'for step in 1 2 3; do srun printenv CUDA_VISIBLE_DEVICES; done' | sort -u | grep -c ,)"
    expect 1 "$(queries)"
    expect_clean_end
}

# expect_steps_divided: two steps of two tasks have two GPUs each.
expect_steps_divided() {
    submit alice -w n1 -n4 --gres=cards:4 --wrap "for step in a b; do
        srun -n2 --exact --gres=cards:2 $(per_task "'\$step'") & done; $shared/hold script" >/dev/null
    expect "$(seen a-n1-0) $(seen b-n1-0)" "$(seen a-n1-1) $(seen b-n1-1)"
    expect 0,1,2,3 "$(tr , '\n' <<<"$(seen a-n1-0),$(seen b-n1-0)" | sort | paste -sd,)"
    eventually started script
    finish_all
    expect_clean_end
}

# expect_requeue_away: a batch job that cannot get its GPUs on n1 runs on n2, and its script runs once.
expect_requeue_away() {
    squat n1 4
    local job
    job=$(submit alice -H --gres=cards:1 --wrap "echo ran; $shared/hold moved")
    scontrol update NodeName=n2 State=DRAIN Reason=later
    scontrol release "$job"
    eventually prints n1 squeue -h -j "$job" -o %x
    scontrol update NodeName=n2 State=RESUME
    expect n2 "$(seen moved SLURMD_NODENAME)"
    expect 1 "$(grep -c '^ran' <(output "$job"))"
    finish moved
}
