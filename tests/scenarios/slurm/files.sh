# shellcheck shell=bash
# What holds for a GRES with File=, with or without ConstrainDevices. The node is the one that `cuda` describes:
# the files nvidia0 to nvidia3 are the cards 1, 3, 0 and 2. The caller defines `use_gres GRES GRES_CONF_LINE...`.
# shellcheck disable=SC2154  # shared
install -m 755 "$(dirname "${BASH_SOURCE[0]}")/cuda" "$shared"

# on_cards NAME SBATCH_OPTION...: like `start`. `cards NAME` then prints the cards that the job really uses.
on_cards() { submit alice "${@:2}" --wrap "$shared/cuda $1" >/dev/null; }
cards() { seen "$1" CARDS; }
each_task() { echo "sh -c '$shared/cuda $1-\$SLURM_LOCALID'"; }

end_jobs() {
    finish_all
    expect_clean_end
    rm "$shared"/*.{env,finish}
}

# expect_job_on CARDS GRES: a job on the idle node uses exactly these cards, and they are the ones held.
expect_job_on() {
    on_cards job --gres="$2"
    expect "$1 $1" "$(cards job) $(held --node n1)"
    end_jobs
}

# outside OPTION...: the card that `run` gets outside Slurm.
outside() { as-user bob "$GPULOCK" --node n1 run --no-wait "$@" -- printenv CUDA_VISIBLE_DEVICES; }

expect_minors_out_of_order() {
    submit alice --gres=gpu:1 --wrap "$shared/cuda job & $GPULOCK run --no-wait -- $shared/cuda inside; wait" >/dev/null
    expect '1 1 1' "$(cards job) $(cards inside) $(held --node n1)"
    expect 0,2,3 "$(outside --gpus 3)"

    submit alice -n2 --gpus-per-task=1 --wrap "srun $(each_task bound)" >/dev/null
    expect '3 0 0,1,3' "$(cards bound-0) $(cards bound-1) $(held --node n1)"
    expect 2 "$(outside)"
    end_jobs
}

# expect_steps_apart GRES: two steps that each have one of the job's two cards.
expect_steps_apart() {
    local step="srun --exact -n1 --gres=$1:1 sh -c '$GPULOCK run --no-wait -- $shared/cuda step-\$SLURM_STEP_ID'"
    as-user alice salloc -Q -n2 --gres="$1:2" sh -c "$step & $step; wait" &
    expect '1,3 1,3' "$(printf '%s\n' "$(cards step-0)" "$(cards step-1)" | sort | paste -sd,) $(held --node n1)"
    end_jobs
}

# Slurm numbers the listed files from 0, and neither hides nor counts the card that is left out.
expect_excluded_card_unused() {
    on_cards first --gres=gpu:1
    expect '1 1' "$(cards first) $(held --node n1)"
    submit alice --gres=gpu:2 --wrap "$shared/cuda rest & $GPULOCK run --no-wait --gpus 2 -- $shared/cuda inside &
        eval \"\$($GPULOCK prolog)\"; $shared/cuda again; wait" >/dev/null
    expect '2,3 2,3 2,3 1,2,3' "$(cards rest) $(cards inside) $(cards again) $(held --node n1)"
    end_jobs
}
