#!/bin/bash
# Open Cluster Scheduler books a parallel job's master task and its other tasks apart.
# rig: -n 2
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks
install_starter

# gets COUNT NAME QSUB_OPTION...: the job has as many GPUs as qmaster has booked.
gets() {
    start "$2" -q all.q@node1 "${@:3}" >/dev/null
    expect "$1" "$(count "$(seen "$2")")"
    expect_match "gpu=$((4 - $1))" "$(qhost -h node1 -F gpu)"
    finish "$2"
    expect_clean_end
}

gets 2 master -pe smp 3 -scope master -l gpu=2
gets 2 slaves -pe smp 3 -scope slave -l gpu=1
gets 4 both -pe smp 3 -scope master -l gpu=2 -scope slave -l gpu=1
gets 0 no-slaves -pe smp 1 -scope slave -l gpu=1

# In `mpi` the job's script is no task, so every slot is a slave's.
gets_on_both '3 0' master-of-two -pe mpi 4 -scope master -l gpu=3
gets_on_both '2 2' slaves-on-two -pe mpi 4 -scope slave -l gpu=1
gets_on_both '3 2' both-on-two -pe mpi 4 -scope master -l gpu=1 -scope slave -l gpu=1
