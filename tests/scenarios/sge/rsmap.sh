#!/bin/bash
# With an RSMAP, a job gets the cards that Open Cluster Scheduler picked, and shares those whose id is repeated.
# rig: -n 2
. "$(dirname "$0")/common.sh"
configure 'simulate = 4' 'job_wait = "1s"'
install_hooks
install_starter
set_host node1 && set_host node2
set_complex 'gpu gpu RSMAP <= YES YES 0 0'

start_here() { start "$@" -q all.q@node1; }
picked() { seen "$1" SGE_HGR_gpu | sed s,gpu,,g | tr ' ' '\n' | sort -u | paste -sd,; }

for map in '4(0-3)' '3(gpu3 gpu1 gpu0)'; do
    set_host node1 "gpu=$map"
    start_here "one-${map:0:1}" -l gpu=1 >/dev/null
    start_here "two-${map:0:1}" -l gpu=2 >/dev/null
    for name in {one,two}-"${map:0:1}"; do expect "$(picked "$name")" "$(seen "$name")"; done
    expect 3 "$(gpulock status | grep -c '^[0-9].* held ')"
    for name in {one,two}-"${map:0:1}"; do finish "$name"; done
    expect_clean_end
done

set_host node1 'gpu=2(1 3)' && set_host node2 'gpu=2(0 2)'
gets_on_both '2 2' parallel -pe mpi 4 -l gpu=1
expect '1,3 0,2' "$(seen parallel SGE_GPU) $(seen parallel-node2 SGE_GPU)"

# The job waits for its own card, although others are free, and is listed as a requeued job meanwhile.
set_host node1 'gpu=1(2)'
as-user bob "$GPULOCK" run --only 2 -- "$shared/hold" squatter &
eventually started squatter
job=$(start_here delayed -l gpu=1)
eventually has_said "$job" "GPU 2 held by bob"
expect 1 "$(gpulock booked --scheduler sge --job "$job")"
finish squatter
expect 2 "$(seen delayed)"
finish delayed
expect_clean_end

set_host node1 'gpu=4(0 0 1 1)'
for name in a b c d; do
    job=$(start_here $name -l gpu=1)
    expect "$(picked $name)" "$(seen $name)"
    expect_silence output "$job"
done
expect 0,1 "$(held)"
finish a
eventually prints 3 sh -c "qstat -u '*' | grep -c alice"
# The half that is free is the scheduler's to give.
as-user bob "$GPULOCK" run --no-wait --only "$(seen a)" --share 1/2 -- true && fail "took a part of the scheduler's card"
finish b && finish c && finish d
expect_clean_end

# One job has all of one card and half of the other.
start_here three -l gpu=3 >/dev/null
expect 0,1 "$(seen three)"
start_here fourth -l gpu=1 >/dev/null
expect "$(picked fourth)" "$(seen fourth)"
finish three && finish fourth
expect_clean_end
expect_match '"name":"a".*"share":0.5' "$(</var/log/gpulock/usage.jsonl)"
