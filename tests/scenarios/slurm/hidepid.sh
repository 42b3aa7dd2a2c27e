#!/bin/bash
# TaskProlog cannot see its step daemon, and still finds each component of a heterogeneous step.
# rig: -g named -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc
. "$(dirname "$0")/common.sh"
use_cards
# The cluster has a /proc of its own.
mount -t proc -o hidepid=2 proc /proc

printf '%s\n' '#!/bin/sh' "srun --overlap $(per_task leader) : $(per_task component) &" \
    "srun --overlap --het-group=1 $(per_task alone)" wait >"$shared/het"
submit alice -w n1 --gres=cards:1 : -w n2 --gres=cards:3 "$shared/het" >/dev/null
expect "$(seen leader-n1-0) $(seen component-n2-0)" "$(held --node n1) $(held --node n2)"
expect "3 $(seen component-n2-0)" "$(count "$(seen alone-n2-0)") $(seen alone-n2-0)"
finish_all
expect_clean_end
expect_steps_divided
