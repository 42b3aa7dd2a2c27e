#!/bin/bash
# Run by scripts/cluster-soak, with the number of jobs.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../soak.sh"
configure 'simulate = 16' 'resource = "cards"' 'query_timeout = "4s"' "scontrol = '$(gated "$(command -v scontrol)")'"

submit_witness() { submit "$1" --gres="cards:$2" --wrap "exec $shared/locking-witness $2"; }
queued() { squeue -h -o %i; }
running() { squeue -h -t running -o %i; }
cancel() { scancel "$1"; }
requeue() { scontrol requeue "$1"; }
restart_node() { restart-slurmd n1; }
restart_controller() { restart-slurmctld; }
controller_pid() { cat "$CLUSTER_DIR/run/slurmctld.pid"; }
out_of_service() { sinfo -h -R; }

soak "$1"
