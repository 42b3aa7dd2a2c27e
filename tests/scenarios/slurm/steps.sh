#!/bin/bash
# A step or task that asks for part of a count-only GRES gets its own part, and a narrowed list is kept.
# rig: -n 1 -g cards:a100:2,cards:t4:2 -G 'Name=cards Type=a100 Count=2 Flags=CountOnly' -G 'Name=cards Type=t4 Count=2 Flags=CountOnly' -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
two_models
use_two_models "scontrol = '$(counting scontrol)'"

job=$(start script -n4 --gres=cards:a100:2,cards:t4:2)
eventually started script
# in_job COMMAND...: as the job's script would run it.
in_job() {
    local variables
    mapfile -t variables < <(grep -E '^(SLURM_|CUDA_|GPULOCK_)' "$shared/script.env")
    as-user alice env "${variables[@]}" "$@"
}
step() { in_job srun -n1 "$@"; }
gets() { expect "[$1]" "$("${@:2}" sh -c "echo [\${CUDA_VISIBLE_DEVICES-unset}]" 2>&1)"; }
# side_by_side NAME COMMAND...: four steps of one GPU each.
side_by_side() {
    for i in 0 1 2 3; do "${@:2}" --exact --gres=cards:1 "$shared/hold" "$1$i" & done
    expect 0,1,2,3 "$(for i in 0 1 2 3; do seen "$1$i"; done | sort | paste -sd,)"
}
end_steps() { for i in 0 1 2 3; do finish "$1$i"; done; }

side_by_side part step
expect_match "Slurm step $job\.[0-3]" "$(gpulock status --node n1 --json)"
# A fifth gets the GPU that comes free, and one that overlaps waits for none.
expect 1 "$(count "$(step --overlap --gres=cards:1 printenv CUDA_VISIBLE_DEVICES)")"
step --exact --gres=cards:1 "$shared/hold" fifth &
finish part2
expect "$(seen part2)" "$(seen fifth)"
finish fifth && end_steps part && wait

gets 0,1,2,3 step
gets '' step --gres=none
gets '' in_job SLURM_STEP_GRES=none srun -n1
gets 1,3 step --gres cards:t4:2
gets 0,2 step --gres=cards:a100:2 "$GPULOCK" run --gpus 2 --no-wait --
gets 0,2 step --gres=cards:a100:2 sh -c "eval \"\$($GPULOCK env)\"; \"\$@\"" -
gets 0,1,2,3 step --gres=none srun --overlap -n1
expect 1 "$(in_job srun -n4 --gres=cards:2 printenv CUDA_VISIBLE_DEVICES | sort -u | grep -c '^.,.$')"
if [[ $(srun --help) == *--tres-per-task* ]]; then
    expect 0,1,2,3 "$(in_job srun -n4 --tres-per-task=gres/cards:1 printenv CUDA_VISIBLE_DEVICES | sort | paste -sd,)"
    expect 1,3 "$(in_job srun -n2 --tres-per-task=gres/cards:t4=1 printenv CUDA_VISIBLE_DEVICES | sort | paste -sd,)"
fi

# A list is kept only if it is inside the job's own.
gets 2 in_job CUDA_VISIBLE_DEVICES=2 srun -n1
gets '' in_job CUDA_VISIBLE_DEVICES= srun -n1
gets 0,1,2,3 in_job CUDA_VISIBLE_DEVICES=7 srun -n1
gets 1,3 in_job "$GPULOCK" run --only 1,3 --gpus 2 -- srun -n1
gets 3 in_job "$GPULOCK" run --only 2,3 --gpus 2 -- srun -n1 --gres=cards:t4:1
expect 1 "$(queries)"

# Under another name srun cannot be found, as when it runs on another machine.
ln -s "$(command -v srun)" "$shared/far"
gets 0,1,2,3 in_job "$shared/far" -n1
expect 1 "$(queries)"
side_by_side far in_job "$shared/far" -n1
end_steps far && wait
expect 1 "$(in_job "$shared/far" -n3 --exact printenv CUDA_VISIBLE_DEVICES | sort -u | grep -c 0,1,2,3)"
expect 6 "$(queries)"
finish script
expect_clean_end
