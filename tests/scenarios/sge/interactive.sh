#!/bin/bash
# qrsh and qlogin see their job's GPUs, and the starter starts every job as Grid Engine would.
# rig: SGE_CLUSTER_ADMIN=root
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks

as-user alice qrsh -now n -l gpu=2 "$shared/hold" remote </dev/null &
expect 2 "$(count "$(seen remote)")"

for client in qlogin qrsh; do
    printf '%s\n' "eval \"\$($GPULOCK env)\"" "$shared/hold $client" exit >~bob/.profile
    # The client ends the session when its input ends.
    eventually test -e "$shared/$client.finish" |
        as-user bob script -qec "$client -now n -l gpu=1" /dev/null >"$shared/$client.log" &
    expect 1 "$(count "$(seen $client)")"
done
expect_apart "$(seen remote)" "$(seen qlogin)" "$(seen qrsh)"
expect_silence as-user bob "$GPULOCK" env
finish remote && finish qlogin && finish qrsh
expect_clean_end
wait

# shellcheck disable=SC2016  # for the job's shell
report='echo "[$1] [$2] ${BASH_VERSION:+bash} ${FROM_PROFILE:-} $(echo $CUDA_VISIBLE_DEVICES | wc -w)"'
printf '%s\n' '#!/bin/bash' "$report" >"$shared/with-interpreter"
echo "$report" >"$shared/without"
cat >"$shared/tasks" <<END
#!/bin/sh
for option in '' -noshell; do
    \$SGE_BINARY_PATH/qrsh -inherit \$option node1 $shared/with-interpreter 'a b' c </dev/null
done
END
chmod 755 "$shared"/{with-interpreter,tasks}
as-user alice sh -c 'echo export FROM_PROFILE=login >.profile'

ways_to_start() {
    local number=0 way
    while read -r way; do
        eval "as-user alice qsub -j y -o $shared/$1.$((++number)) -l gpu=1 $way" >/dev/null
    done <<END
$shared/with-interpreter 'a b' --help
$shared/without 'a b' '\$HOME'
-S /bin/bash $shared/without -- x
-b y $shared/with-interpreter 'a b' '\$HOME'
-b y -shell n $shared/with-interpreter 'a b' '\$HOME'
END
    eventually no_jobs
    cat "$shared/$1".?
    as-user alice qrsh -now n -l gpu=1 "$shared/with-interpreter" 'a b' "\$HOME" </dev/null
    as-user alice qrsh -now n -l gpu=1 -noshell "$shared/with-interpreter" 'a b' "\$HOME" </dev/null
    # A parallel job's task has a shell or none by its own option, not by the job's.
    for way in y n; do
        submit alice -o "$shared/$1-tasks" -pe mpi 2 -b y -shell $way "$shared/tasks" >/dev/null
        eventually no_jobs
    done
    cat "$shared/$1-tasks"
}

ln -s gpulock "$GPULOCK-starter"
for mode in unix_behavior posix_compliant; do
    set_queue shell_start_mode $mode
    set_queue starter_method NONE
    builtin=$(ways_to_start "builtin-$mode")
    expect 7 "$(grep -c ' 1.\?$' <<<"$builtin")"
    expect 11 "$(grep -c '^\[' <<<"$builtin")"
    set_queue starter_method "$GPULOCK-starter"
    expect "$builtin" "$(ways_to_start "starter-$mode")"
done
