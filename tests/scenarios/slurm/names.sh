#!/bin/bash
# Array tasks and components go by Slurm's names for them, and their account and partition are logged.
# rig: -g named -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
use_cards
booked() { gpulock booked --scheduler slurm "$@"; }

array=$(submit alice -w n1 -A physics --array=5,6 --gres=cards:2 --wrap "$shared/hold task\$SLURM_ARRAY_TASK_ID")
expect_apart "$(seen task5)" "$(seen task6)"
expect_match "job ${array}_5" "$(gpulock status --node n1)"
scontrol -d show job >"$shared/saved"
for task in 5 6; do
    expect '2 2' "$(booked --node n1 --job "${array}_$task") $(booked --node n1 --job "${array}_$task" --from "$shared/saved")"
done
if scontrol --json show job >"$shared/json" 2>/dev/null; then
    expect 2 "$(booked --node n1 --job "${array}_5" --from "$shared/json")"
fi
message=$(booked --node n1 --job "${array}_4" --from "$shared/saved" 2>&1) && fail "found a task that never was"
expect_match "does not list job ${array}_4" "$message"
gpulock release --job "${array}_6" --force
expect "$(seen task5)" "$(held --node n1)"
finish_all
expect_clean_end

printf '%s\n' '#!/bin/sh' "srun $(per_task leader) : $(per_task component)" >"$shared/het"
het=$(submit alice -w n1 --gres=cards:1 : -w n2 --gres=cards:3 "$shared/het")
eventually started component-n2-0
eventually started leader-n1-0
expect_match "job $het\+1" "$(gpulock status --node n2)"
expect '1 3' "$(booked --node n1 --job "$het+0") $(scontrol -d show job | booked --node n2 --job "$het+1" --from -)"
finish_all
expect_clean_end

for name in "${array}_5" "${array}_6" "$het\+0" "$het\+1"; do expect_match " $name " "$(gpulock usage --by job)"; done
expect_match physics "$(gpulock usage --by account)"
expect_match main "$(gpulock usage --by partition)"
