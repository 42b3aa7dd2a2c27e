#!/bin/bash
# An owner cannot put the queue in error by having the prolog signalled while it waits.
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks
as-user bob "$GPULOCK" run --gpus 4 -- "$shared/hold" squatter &
eventually started squatter

waiting() { pgrep -f "^$GPULOCK prolog" >/dev/null; }
no_prolog() { ! waiting; }
qconf -mattr queue notify 00:00:01 all.q

for option in '-r n' -notify; do
    for order in qdel 'qmod -sj'; do
        # shellcheck disable=SC2086  # words
        job=$(start interrupted -l gpu=1 $option)
        eventually waiting
        # shellcheck disable=SC2086
        as-user alice $order "$job"
        as-user bob qsub -sync y -b y true
        qdel "$job" || true
        eventually no_jobs
        eventually no_prolog
        expect_open_queues
    done
done

for limit in s_rt=1 h_rt=1 s_cpu=1 h_fsize=64K h_data=8M; do
    job=$(start limited -l "gpu=1,$limit")
    eventually waiting
    eventually no_prolog
    qdel "$job" || true
    eventually no_jobs
    expect_open_queues
done
finish squatter && wait
expect_clean_end
