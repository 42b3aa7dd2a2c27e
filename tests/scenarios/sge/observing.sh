#!/bin/bash
# With `observe`, gpulock runs beside a site's own script, logs what it would do, and changes nothing.
. "$(dirname "$0")/common.sh"
configure 'simulate = 2' 'observe = true'
listen_to_syslog
install_starter
install_sensor

install /dev/stdin "$shared/prolog" <<END
#!/bin/sh
$GPULOCK prolog
for gpu in 3 2 1 0; do
    if mkdir $shared/lock-gpu\$gpu 2>/dev/null; then
        echo SGE_GPU=\$gpu >>"\$SGE_JOB_SPOOL_DIR/environment"
        exit
    fi
done
exit 1
END
install /dev/stdin "$shared/epilog" <<END
#!/bin/sh
$GPULOCK epilog
rmdir $shared/lock-gpu\$SGE_GPU
END
set_queue prolog "root@$shared/prolog"
set_queue epilog "root@$shared/epilog"

first=$(start first -l gpu=2)
expect '3 unset unset' "$(seen first SGE_GPU) $(seen first) $(seen first GPULOCK_HOLD)"
second=$(start second -l gpu=1)
expect '2 unset 0' "$(seen second SGE_GPU) $(seen second) $(seen second RESTARTED)"
expect_nothing_held node1
reported 'gpu=[0-9]+' && fail "the sensor reports"
finish first && finish second
expect_clean_end
expect_silence output "$first"
expect_silence output "$second"
expect_match "observing: granted job=$first .*gpus=0,1.*observing: refused job=$second .*held by alice's job $first" \
    "$(<"$shared/syslog")"
eventually grep "observing: ended job=$first" "$shared/syslog"
expect_match "\"job\":$first,.*\"queue\":\"all.q\"" "$(</var/log/gpulock/usage.jsonl)"
