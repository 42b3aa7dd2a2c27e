#!/bin/bash
# A node's own fault drains it and harms no job. It is resumed when mended, unless an administrator drained it.
# rig: -n 1 -r 5 -g cards:a100:2,cards:t4:2 -G 'Name=cards Type=a100 Count=2 Flags=CountOnly' -G 'Name=cards Type=t4 Count=2 Flags=CountOnly' -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
two_models
use_two_models 'job_wait = "0s"'
check() { gpulock --node n1 health-check; }
expect_unharmed() {
    expect unset "$(seen "$1" SLURM_RESTART_COUNT)"
    expect_match 'Restarts=1 ' "$(scontrol show job "$2")"
}

# One GPU has failed, and the others are in use. Even a job that forbids requeueing has not started yet.
two_models 3
start running --gres=cards:a100:2,cards:t4:1 >/dev/null
expect 0,1,2 "$(seen running)"
job=$(start next --gres=cards:t4:1 --no-requeue)
eventually prints 'gpulock: Slurm offers cards:a100:2,cards:t4:2, but GPU 3: fell off the bus' reason
eventually has_comment "$job" 'sent back \(1\) by n1: .*GPU 3: fell off the bus.*held by alice'
expect_match 'FAULT +gpulock has drained n1: .*GPU 3' "$(gpulock doctor --node n1 || true)"
check
expect_match 'GPU 3' "$(reason)"
two_models
check
expect_nothing reason
expect 3 "$(seen next)"
expect_unharmed next "$job"
expect_match 'Requeue=0 ' "$(scontrol show job "$job")"
finish_all
expect_clean_end

# Broken settings, also where they name no scontrol that could report it.
use_two_models 'colour = "blue"'
first=$(start cpus)
eventually has_comment "$first" 'unknown key .colour.'
expect_match '^gpulock: .*unknown key .colour.' "$(reason)"
use_two_models 'scontrol = "/missing/scontrol"'
check
expect_match '^gpulock: .*/missing/scontrol' "$(reason)"
use_two_models
check
expect_unharmed cpus "$first"
finish_all
expect_clean_end

# What an administrator drains is theirs, whether the fault comes before or after.
scontrol update NodeName=n1 State=DRAIN Reason=fans
for failed in 0 ''; do
    two_models $failed && check
    expect fans "$(reason)"
done
scontrol update NodeName=n1 State=RESUME
gpulock --node n1 drain 1 --reason noisy && check
expect_match 'GPU 1: drained \(noisy\)' "$(reason)"
scontrol update NodeName=n1 State=DRAIN Reason='not gpulock: fans'
gpulock --node n1 resume 1 && check
expect 'not gpulock: fans' "$(reason)"

# A failed GPU that Slurm's count allows for is no fault.
scontrol update NodeName=n1 State=RESUME
two_models 3 && check
expect_match 'GPU 3' "$(reason)"
sed -i 's/t4:2/t4:1/; s/t4 Count=2/t4 Count=1/' "$SLURM_CONF" "$CLUSTER_DIR/gres.conf"
restart-slurmctld
restart-slurmd n1
eventually prints cards:a100:2,cards:t4:1 sinfo -h -o %G
check
expect_clean_end
