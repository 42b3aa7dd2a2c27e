#!/bin/bash
# Jobs that Slurm cannot requeue are kept away from a node's fault, and lose no more than a step when they meet one.
# rig: -r 5 -g named -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../doctor.sh"
two_models
use_two_models 'job_wait = "0s"' 'node = "n1"'
mend() {
    two_models
    use_two_models 'job_wait = "0s"' 'node = "n1"'
    gpulock health-check
}

# A GPU fails, and its job with it. Its Epilog drains the node, so the srun that is next in line goes on waiting.
submit alice -w n1 --gres=cards:4 --wrap "$shared/hold first; exit 1" >/dev/null
eventually started first
as-user alice srun -Q -J next -w n1 --gres=cards:4 "$shared/hold" next &
eventually prints PENDING squeue -h -n next -o %T
two_models 3
finish first
eventually prints 'gpulock: Slurm offers cards:4, but GPU 3: fell off the bus' reason
eventually prints next squeue -h -o %j
expect PENDING "$(squeue -h -n next -o %T)"
mend
expect 0,1,2,3 "$(seen next)"
finish next && wait $!
expect_clean_end

# An allocation that meets a fault cannot be requeued, even by root. It keeps its place, and works after the repair.
two_models 3
as-user alice salloc -Q -w n1 --gres=cards:4 "$shared/hold" allocation &
job=$(seen allocation SLURM_JOB_ID)
step() { as-user alice srun --jobid "$job" -n1 "$@" printenv CUDA_VISIBLE_DEVICES 2>&1; }
expect_match 'gpulock: .*GPU 3: fell off the bus' "$(step || true)"
scontrol update "JobId=$job" Requeue=1
expect_match 'Only batch jobs' "$(scontrol requeue "$job" 2>&1 || true)"
expect_match 'GPU 3' "$(reason)"
mend
expect 0,1,2,3 "$(step)"
expect 1 "$(count "$(step --gres=cards:1)")"
finish allocation && wait $!
expect_clean_end

# Broken settings drain the node, and are no concern of an srun that booked no GRES.
use_two_models 'colour = "blue"'
expect '[]' "$(as-user alice srun -Q -w n1 sh -c "echo [\${CUDA_VISIBLE_DEVICES-unset}]" 2>&1)"
expect_match 'unknown key .colour.' "$(reason)"
mend
# One that did is not run without its GPUs, even where the broken line hides that it has any.
configure "simulate = '$shared/node.json'" 'resorce = "cards"'
expect_match '^gpulock: .*unknown key .resorce.' "$(as-user alice srun -Q -w n1 --gres=cards:1 echo ran 2>/dev/null || true)"
mend
expect_clean_end

# With DeferBatch, which doctor insists on, a --no-requeue job goes back from its second node too.
use_cards 'job_wait = "0s"' 'node = "n1"'
cure FAULT 'lacks DeferBatch'
gpulock --node n2 drain 0
job=$(submit alice -N2 --no-requeue --gres=cards:4 --wrap "echo ran; srun $(per_task wide)")
eventually has_comment "$job" 'sent back \(1\) by n2: .*GPU 0: drained'
gpulock --node n2 resume 0
gpulock --node n2 health-check
expect '0,1,2,3 0,1,2,3' "$(seen wide-n1-0) $(seen wide-n2-0)"
expect 1 "$(grep -c '^ran' <(output "$job"))"
finish_all
expect_clean_end
