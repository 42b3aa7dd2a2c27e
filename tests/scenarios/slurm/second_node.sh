#!/bin/bash
# A job goes back to the queue unharmed from any of its nodes, and each node has its own lists.
# rig: -g named -r 5 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc,DeferBatch
. "$(dirname "$0")/common.sh"
use_cards 'job_wait = "0s"'
squat n2 4
job=$(submit alice -N2 --gres=cards:1 --wrap "echo ran; srun $(per_task wide)")
eventually has_comment "$job" 'sent back \(1\) by n2: .*held by bob'
finish squatter-n2 && wait
expect 'unset unset' "$(seen wide-n1-0 SLURM_RESTART_COUNT) $(seen wide-n2-0 SLURM_RESTART_COUNT)"
expect 1 "$(grep -c '^ran' <(output "$job"))"
finish_all
expect_clean_end

# A narrowed list means something only on the node where it was made. Steps are divided on every node.
submit alice -N2 --ntasks-per-node=2 --gres=cards:4 --wrap "CUDA_VISIBLE_DEVICES=2 srun $(per_task narrow);
    for step in a b; do srun -n2 -N2 --exact --gres=cards:2 $(per_task "'\$step'") & done; wait" >/dev/null
expect '2 0,1,2,3' "$(seen narrow-n1-0) $(seen narrow-n2-0)"
for task in n{1,2}-{0,1}; do finish "narrow-$task"; done
for node in n1 n2; do
    expect 4 "$(count "$(seen a-$node-0),$(seen b-$node-0)")"
    expect_apart "$(seen a-$node-0)" "$(seen b-$node-0)"
done
finish_all
expect_clean_end

# A heterogeneous job goes back whole: for held GPUs from its first component, and for a node's fault from any.
rm "$shared"/squatter-*
squat n2 4
printf '%s\n' '#!/bin/sh' "srun $(per_task leader) : $(per_task component)" >"$shared/het"
gpulock --node n1 drain 0
job=$(submit alice -w n2 --gres=cards:1 : -w n1 --gres=cards:1 "$shared/het")
eventually has_comment "$job+0" 'sent back \(1\) by n2'
scancel "$job"
finish squatter-n2 && wait
eventually no_jobs
rm -f "$shared"/{leader,component}-*
job=$(submit alice -w n2 --gres=cards:1 : -w n1 --gres=cards:4 "$shared/het")
eventually has_comment "$job+1" 'sent back \(0\) by n1: .*GPU 0: drained'
gpulock --node n1 resume 0
gpulock --node n1 health-check
# Only the backfill scheduler starts such a job, and it sleeps while no job changes.
starts_if_prodded() { scontrol update "JobId=$job+0" Name=prodded || true; started component-n1-0; }
eventually starts_if_prodded
expect 0,1,2,3 "$(seen component-n1-0)"
eventually started leader-n2-0
finish_all
expect_clean_end
