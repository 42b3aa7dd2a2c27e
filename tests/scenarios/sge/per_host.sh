#!/bin/bash
# Open Cluster Scheduler books a HOST consumable once on each host, however many slots the job has there.
# rig: -n 2
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks
install_starter

set_complex 'gpu gpu INT <= YES HOST 0 0'
gets_on_both '1 1' one -pe mpi 6 -l gpu=1
gets_on_both '3 3' three -pe mpi 3 -l gpu=3
gets_on_both '0 0' nothing -pe mpi 4

set_complex 'gpu gpu INT <= YES HOST 2 0'
gets_on_both '2 2' by-default -pe mpi 6
