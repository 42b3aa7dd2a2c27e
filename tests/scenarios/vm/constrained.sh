#!/bin/bash
# With ConstrainDevices, the cards that a job may open are the ones that are locked and named.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/slurm.sh"
. "$(dirname "$0")/../slurm/files.sh"

use_gres gpu:4 'Name=gpu File=/dev/nvidia[0-3]'
on_cards job --gres=gpu:1
# Slurm's list is right, so it stays.
expect '1 0' "$(cards job) $(seen job)"
end_jobs
expect_minors_out_of_order
expect_steps_apart gpu

# Inside the job, its own card is number 0.
use_double 'exclude = [0]'
expect ran "$(as-user alice srun --gres=gpu:1 "$GPULOCK" run --no-wait -- echo ran)"
use_gres gpu:3 'Name=gpu File=/dev/nvidia[0-1],/dev/nvidia3'
expect_excluded_card_unused

use_double 'resource = "cards"'
use_gres cards:4 'Name=cards File=/dev/nvidia[0-3]'
expect_job_on 0,1,3 cards:3
expect_steps_apart cards

# A driver that fails between Prolog and a task is an error, and not an empty list.
until_broken="until [ -e $shared/broken ]; do sleep 0.1; done"
as-user alice salloc -Q --gres=cards:1 sh -c "srun true; touch $shared/allocated; $until_broken; srun echo ran" &>"$shared/said" &
eventually test -e "$shared/allocated"
echo 'node init_error 9' >>/srv/double/node
# The last sample of the GPUs is good for two seconds.
sleep 2
touch "$shared/broken"
wait $! && fail "ran without its GPU"
expect_match 'the job booked GPUs, but' "$(<"$shared/said")"
