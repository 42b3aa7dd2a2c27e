#!/bin/bash
# Grid Engine's jobs can open their own GPUs and no others, through the prolog and through gpulock-shepherd.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/cell.sh"
confine 'simulate = 4'
set_complex 'gpu gpu DOUBLE <= YES YES 0 0'
# Grid Engine is not to kill anything itself.
qconf -sconf | sed 's/^execd_params.*/execd_params ENABLE_ADDGRP_KILL=false/' >"$shared/global"
qconf -Mconf "$shared/global" 2>/dev/null
install_hooks
mknod -m 666 /dev/nvidiactl c 195 255
mknod -m 666 /dev/uverbs0 c 231 192
mknod -m 666 /dev/block195 b 195 3
others=(nvidiactl uverbs0 block195 null)

cat >"$shared/leaves" <<END
#!/bin/sh
setsid --fork sh -c 'echo \$\$ >$shared/\$0.daemon; exec sleep 900' \$1 </dev/null >/dev/null 2>&1
until [ -s $shared/\$1.daemon ]; do sleep 1; done
exec $shared/tries \$1
END
daemon_lives() { [[ $(ps -o comm= -p "$(<"$shared/$1.daemon")") == sleep ]]; }

echo "Two jobs and one without GPUs, while one card stays free"
try alice two '-l gpu=2' "${cards[@]}" "${others[@]}"
try bob half '-l gpu=0.5' "${cards[@]}" "${others[@]}"
try alice other-half '-l gpu=0.5' "${cards[@]}" "${others[@]}"
try bob cpu '' "${cards[@]}" "${others[@]}"
expect_all_confined() {
    for name in two half other-half; do expect "$(own $name) ${others[*]}" "$(opens $name)"; done
    expect "${others[*]}" "$(opens cpu)"
}
expect_all_confined
expect "2 $(own half)" "$(own two | wc -w) $(own other-half)"
expect_match '^GPU-' "$(seen two)"
outside "systemctl daemon-reload && systemctl set-property --runtime $execd TasksMax=600"
# Under v1, a unit with a device policy makes systemd arrange the devices cgroups of its neighbours anew.
outside 'systemd-run --quiet --wait -p DevicePolicy=closed true'
expect_all_confined
outside "systemctl restart $execd"
expect_all_confined
shepherd=$(pgrep -of '^sge_shepherd')
expect_match '(0:|pids):/(system.slice/execd.service|ocs.slice/ocs-shepherds.scope)' "$(<"/proc/$shepherd/cgroup")"
end_jobs_after_restart two half other-half cpu

echo "A job that leaves a daemon, with its epilog and without"
as-user alice mkdir doomed
submit alice -q all.q@node1 -l gpu=1 "$shared/leaves" tidy
submit alice -q all.q@node1 -l gpu=1 -wd ~alice/doomed "$shared/leaves" homeless >"$shared/job"
crashed=$(submit alice -q all.q@node1 -l gpu=2 "$shared/leaves" crashed)
for name in tidy homeless crashed; do eventually started $name; done
rm -r ~alice/doomed
kill -KILL "$(<"$(spool "$crashed")/pid")"
for name in tidy homeless crashed; do finish $name; done
eventually prints "$(seen crashed SGE_GPU)" held
if daemon_lives tidy || daemon_lives homeless; then fail "a GPU was handed on under a daemon"; fi
qdel "$crashed" "$(<"$shared/job")" || true
eventually no_jobs
daemon_lives crashed
expect "$(seen crashed SGE_GPU)" "$(held)"
kill "$(<"$shared/crashed.daemon")"
end_jobs

echo "Without gpulock-shepherd, the starter refuses a task that nothing has confined"
install_starter
cat >"$shared/spreads" <<END
#!/bin/sh
for task in \$*; do
    \$SGE_BINARY_PATH/qrsh -inherit -V \${task%-?} $shared/tries \$task ${cards[*]} </dev/null &
done
wait
END
job=$(submit alice -pe mpi 2 -l gpu=1 -masterq all.q@node1 "$shared/spreads" node2-x)
eventually has_said "$job" 'cannot be confined.*shepherd_cmd'
end_jobs
[[ ! -e $shared/node2-x.env ]]

echo "A job on two hosts"
for hook in prolog epilog starter_method; do set_queue $hook NONE; done
install_shepherd
outside "systemctl restart $execd"
submit alice -pe mpi 4 -l gpu=1 -masterq all.q@node1 "$shared/spreads" node1-a node2-a node2-b
submit bob -q all.q@node2 -b y "$shared/tries" neighbour "${cards[@]}"
submit bob -q all.q@node1 -l gpu=1 "$shared/leaves" untidy
for task in node1-a node2-a node2-b; do expect "2 $(own $task)" "$(own $task | wc -w) $(opens $task)"; done
expect "$(own node2-a)" "$(own node2-b)"
expect '' "$(opens neighbour)"
finish node2-a
outside "systemctl daemon-reload && systemctl restart $execd"
for task in node1-a node2-b; do expect "$(own $task)" "$(opens $task)"; done
end_jobs_after_restart node1-a node2-b neighbour untidy
if daemon_lives untidy; then fail "the daemon lives"; fi
expect 1 "$(wc -l <"$SGE_CLUSTER_DIR/hosts/node2/log/gpulock/usage.jsonl")"
