#!/bin/bash
# TaskProlog alone, in steps and tasks that ConstrainDevices shows only some of the job's cards.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/slurm.sh"
. "$(dirname "$0")/../slurm/files.sh"

hooks=(TaskProlog)
use_gres gpu:4 'Name=gpu File=/dev/nvidia[0-3]'
expect_steps_apart gpu
expect_minors_out_of_order

# No batch step sees all of these.
as-user alice sh -c "srun -n3 --gpus-per-task=1 $(each_task bound)" &
expect '1 3 0 0,1,3' "$(cards bound-0) $(cards bound-1) $(cards bound-2) $(held)"
expect 2 "$(outside)"
end_jobs

# The real driver refuses a process that may open no card.
printf '%s\n' 'node device_files' 'all forbidden 1' >>/srv/double/node
expect ran "$(as-user alice salloc -Q --gres=gpu:2 srun --gres=none echo ran)"
