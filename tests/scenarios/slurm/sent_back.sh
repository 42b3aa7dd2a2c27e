#!/bin/bash
# While its GPUs are held a job waits, ever longer and with the reason, and then starts as if for the first time.
# rig: -g named -n 1 -r 5 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
use_cards 'job_wait = "0s"'
seconds() { SLURM_TIME_FORMAT=%s scontrol show job "$1" | sed -nE "s/.*$2=([0-9]+).*/\1/p"; }
is_sent_back() { [[ $(comment "$1") == *"sent back ($2)"* && $(state "$1") == PENDING ]]; }

# The last task of an array has the array's number. Its refusal must leave the others alone.
squat n1 3
own=$'{"mine": "a b"}\n   StdErr=x'
array=$(submit alice --array=1,2 --gres=cards:1 --comment "$own" --wrap "echo ran; $shared/hold task\$SLURM_ARRAY_TASK_ID;
    srun printenv SLURM_RESTART_COUNT CUDA_VISIBLE_DEVICES >$shared/step\$SLURM_ARRAY_TASK_ID" --dependency=afterok:"$(start gate)")
scontrol hold "${array}_2"
finish gate
eventually started task1
scontrol release "${array}_2"

# The owner hurries it on, so that the test need not wait.
for refusals in 1 2 3 4; do
    eventually is_sent_back "${array}_2" $refusals
    if ((refusals > 1)); then
        wait=$(($(seconds "${array}_2" EligibleTime) - $(date +%s)))
        ((wait <= 6 << (refusals - 1) && wait > 6 << (refusals - 2))) || fail "waits $wait s after $refusals refusals"
        ((refusals == 4)) || scontrol update "JobId=${array}_2" StartTime=now+7
    fi
done
expect_match "sent back \(4\) by n1: cannot get 1 GPU.*held by bob" "$(comment "${array}_2")"
expect "$own" "$(comment "${array}_2" | sed 's/ | gpulock: .*//')"
expect "$own" "$(comment "${array}_1")"
expect_match 'Restarts=0 ' "$(scontrol show job "${array}_1")"

finish squatter-n1 && wait
scontrol update "JobId=${array}_2" StartTime=now+7
expect unset "$(seen task2 SLURM_RESTART_COUNT)"

# A true restart counts, and the job's steps still find its grant without a query.
use_cards "scontrol = '$(counting scontrol)'"
rm "$shared/task2.env"
scontrol requeue "${array}_2"
expect 1 "$(seen task2 SLURM_RESTART_COUNT)"
finish_all
expect_clean_end
expect "1 $(seen task2) 1" "$(paste -sd' ' "$shared/step2") $(queries)"

# A controller that is silent for a while costs a job nothing.
printf '%s\n' "echo >>$shared/queries" "[ -e $shared/answers ] || sleep 600" 'exec scontrol "$@"' >"$shared/silent"
use_cards "scontrol = 'sh $shared/silent'" 'query_timeout = "1s"'
: >"$shared/queries"
start patient --gres=cards:4 >/dev/null
eventually awk 'END {exit NR < 4}' "$shared/queries"
touch "$shared/answers"
expect '0,1,2,3 unset' "$(seen patient) $(seen patient SLURM_RESTART_COUNT)"
finish patient
expect_clean_end
