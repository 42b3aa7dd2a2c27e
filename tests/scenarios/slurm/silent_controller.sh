#!/bin/bash
# However long the controller is silent, no job fails. One whose script has lost much of its time is requeued.
# rig: -g named -n 1 -r 5 -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
# Hooks get no answer until the test allows it. Then they ask the real controller.
printf '%s\n' "echo >>$shared/queries" "[ -e $shared/answers ] || exec sleep 600" 'exec scontrol "$@"' >"$shared/silent"
install -m 666 /dev/null "$shared/queries"
use_cards "scontrol = 'sh $shared/silent'" 'query_timeout = "500ms"' 'probe_timeout = "1s"' 'job_wait = "0s"'
has_asked() { (($(queries) >= $1)); }

requeued=$(start requeued --gres=cards:1)
stays=$(start stays --gres=cards:1 --no-requeue)
cancelled=$(start cancelled --gres=cards:1)
as-user alice srun -Q -n3 --gres=cards:1 sh -c "$shared/hold task\$SLURM_LOCALID" &
# Each of the four is late after 30 queries.
eventually has_asked 150
scancel "$cancelled"
eventually prints CANCELLED state "$cancelled"
expect 3 "$(squeue -h -t running | wc -l)"

# The real controller goes away too, and comes back.
stop-slurmctld
touch "$shared/answers"
eventually has_asked $(($(queries) + 9))
use_cards
start-slurmctld
expect "$(seen task0) $(seen task0)" "$(seen task1) $(seen task2)"
expect 3 "$(count "$(seen requeued),$(seen stays),$(seen task0)")"
expect_apart "$(seen requeued)" "$(seen stays)" "$(seen task0)"
expect_match 'sent back \(1\) by n1: the job has waited .* for the controller' "$(comment "$requeued")"
expect unset "$(seen requeued SLURM_RESTART_COUNT)"
expect_match 'Restarts=0 ' "$(scontrol show job "$stays")"
finish_all && wait $!
expect_clean_end
expect 'COMPLETED COMPLETED' "$(state "$requeued") $(state "$stays")"
