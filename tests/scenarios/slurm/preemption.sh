#!/bin/bash
# A job that is requeued or cancelled to make room hands its GPUs on. One that is suspended keeps them.
# rig: -g named -n 1 -r 5 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc -c PreemptType=preempt/partition_prio -c PreemptMode=SUSPEND,GANG -c SchedulerTimeSlice=5 -c 'PartitionName=high Nodes=ALL PriorityTier=9 PreemptMode=OFF' -c 'PartitionName=requeue Nodes=ALL PreemptMode=REQUEUE' -c 'PartitionName=cancel Nodes=ALL PreemptMode=CANCEL GraceTime=5' -c 'PartitionName=suspend Nodes=ALL PreemptMode=SUSPEND' -c 'PartitionName=gang Nodes=ALL OverSubscribe=FORCE:2'
. "$(dirname "$0")/common.sh"
# No job is given time to wait for its GPUs: they have to be free when it starts.
use_cards 'job_wait = "0s"'
expect_never_refused() { expect_match 'Restarts=0 ' "$(scontrol show job "$1")"; }

low=$(start requeued -p requeue --gres=cards:4)
first=$(seen requeued GPULOCK_HOLD)
rm "$shared/requeued.env"
high=$(start high1 -p high --gres=cards:4)
expect '0,1,2,3 PENDING' "$(seen high1) $(state "$low")"
expect_never_refused "$high"
finish high1
expect '0,1,2,3 1' "$(seen requeued) $(seen requeued SLURM_RESTART_COUNT)"
[[ $(seen requeued GPULOCK_HOLD) != "$first" ]]
finish requeued
expect_clean_end

low=$(submit alice -p cancel --gres=cards:4 --wrap "trap '' TERM; $shared/hold cancelled")
eventually started cancelled
high=$(start high2 -p high --gres=cards:4)
eventually sh -c "scontrol show job $low | grep ' PreemptTime=[0-9]'"
expect '0,1,2,3 PREEMPTED' "$(seen high2) $(state "$low")"
expect_never_refused "$high"
finish high2
expect_clean_end

# This one has every CPU, so any other job suspends it.
low=$(start suspended -p suspend -n16 --gres=cards:3)
own=$(seen suspended)
high=$(start high3 -p high --gres=cards:1)
eventually prints SUSPENDED state "$low"
expect_apart "$own" "$(seen high3)"
expect 0,1,2,3 "$(held --node n1)"
finish high3
eventually prints RUNNING state "$low"
# Slurm keeps its GRES booked, so a job that needs those GPUs is not started.
high=$(start high4 -p high --gres=cards:2)
eventually prints Resources squeue -h -j "$high" -o %r
expect "RUNNING $own" "$(state "$low") $(held --node n1)"
finish suspended
expect 2 "$(count "$(seen high4)")"
expect_never_refused "$high"
finish high4
expect_clean_end

# Jobs that take turns on the CPUs each have GPUs of their own.
for name in a b; do start $name -p gang -n16 --gres=cards:2 >/dev/null; done
expect 4 "$(count "$(seen a),$(seen b)")"
expect_apart "$(seen a)" "$(seen b)"
eventually sh -c 'squeue -h -t suspended | grep .'
expect 0,1,2,3 "$(held --node n1)"
third=$(start c -p gang --gres=cards:1)
eventually prints Resources squeue -h -j "$third" -o %r
finish a && finish b && finish c
expect_clean_end
