#!/bin/bash
# A step whose srun is out of sight gets its part with no query, once the cli_filter that doctor prints is in place.
# rig: -g cards:a100:2,cards:t4:2 -G 'Name=cards Type=a100 Count=2 Flags=CountOnly' -G 'Name=cards Type=t4 Count=2 Flags=CountOnly' -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc,DeferBatch
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../doctor.sh"
two_models
use_two_models "scontrol = '$(counting scontrol)'" 'node = "n1"'

# Under another name srun cannot be found, as when it runs on another machine.
ln -s "$(command -v srun)" "$shared/far"
start script -w n1 -n4 --gres=cards:a100:2,cards:t4:2 >/dev/null
eventually started script
mapfile -t variables < <(grep ^SLURM_ "$shared/script.env")
far() { as-user alice env "${variables[@]}" KEPT=1 "$shared/far" -Q -n1 "$@"; }
gets() { expect "[$1]" "$(far "${@:2}" /bin/sh -c "echo [\${CUDA_VISIBLE_DEVICES-unset}]" 2>&1)"; }

# Slurm itself tells a task nothing of these options.
told() { far "$@" env | grep -vE '^(SLURM_(STEP_?ID|TASK_PID|.*_PORT)|GPULOCK_.*|CUDA_.*|APPTAINER.*)=' | sort; }
expect "$(told)" "$(told --gres=none)"
expect "$(told)" "$(told --gres=cards:1 --overlap)"
expect 1 "$(queries)"
# A step with only some of the CPUs is looked up, and there `none` differs from no request.
gets '' --exact --gres=none
gets '' -c1 --gres=cards:0
gets 0,1,2,3 --exact
expect 4 "$(queries)"

cure advice 'without a cli_filter'
# Just after a reconfiguration Slurm can turn a step away, and srun would wait two minutes to try again.
eventually far --immediate true
expect "$(sed -n '/^function gpulock/,/^function slurm_cli_post/p' "$(dirname "$0")/../../../docs/slurm.md")" "$(<"$CLUSTER_DIR/cli_filter.lua")"
: >"$shared/queries"
gets 0,1,2,3
gets 0,1,2,3 --exact
gets '' --gres=none
gets 1,3 --gres=cards:t4:2
for command in env prolog; do
    gets '' --gres=none sh -c "eval \"\$($GPULOCK $command)\"; \"\$@\"" -
done
expect 3 "$(count "$(far --gres=cards:a100:1,cards:t4:2 printenv CUDA_VISIBLE_DEVICES)")"
# An srun inside a step goes by its own options.
gets 0,1,2,3 --gres=none "$shared/far" --overlap
gets 0,2 --gres=none --export=NONE "$shared/far" --overlap --gres=cards:a100:2
# The user's own --export means what it did.
exported() { far "$@" /bin/sh -c "echo \$KEPT-\$ADDED"; }
expect '1- - 1-2 -2' "$(exported) $(exported --export=NONE) $(exported --export=ALL,ADDED=2) $(exported --export=ADDED=2)"
expect 0 "$(queries)"
finish script
expect_clean_end

printf '%s\n' '#!/bin/sh' "srun --gres=none $(per_task leader) : --gres=cards:t4:1 $(per_task component)" >"$shared/het"
submit alice -w n1 --gres=cards:a100:2 : -w n2 --gres=cards:t4:2 "$shared/het" >/dev/null
expect_match '^\[\] [13]$' "[$(seen leader-n1-0)] $(seen component-n2-0)"
finish_all
expect_clean_end

# A site's own filter gets the function, and keeps its three entry points.
printf 'function slurm_cli_%s() return slurm.SUCCESS end\n' pre_submit post_submit setup_defaults >"$CLUSTER_DIR/cli_filter.lua"
advice=$(findings 'without a cli_filter')
expect_match 'add: function gpulock_pass_on.*call gpulock_pass_on' "$advice"
[[ $advice != *'add: function slurm_cli'* ]]
