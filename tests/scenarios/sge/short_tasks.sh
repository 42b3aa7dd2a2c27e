#!/bin/bash
# short_tasks.sh [sensor]: counts the 3.5 s tasks that start in 130 s, at the stock report interval.
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks
qconf -sconf | sed '/^#/d; /^global:/d; s/^load_report_time.*/load_report_time 00:00:40/' >"$shared/global"
qconf -Mconf "$shared/global"
if [[ ${1-} == sensor ]]; then
    install_sensor
    eventually reported gpu=4
else
    restart-execd
fi
printf '%s\n' '#!/bin/sh' "touch $shared/\$SGE_TASK_ID.started" 'sleep 3.5' >"$shared/task"
submit alice -t 1-999 -l gpu=1 "$shared/task" >/dev/null
sleep 130
echo "${1:-no sensor}: $(find "$shared" -name '*.started' | wc -l) tasks"
