#!/bin/bash
# Run by scripts/cluster-soak, with the number of jobs.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/../soak.sh"
configure 'simulate = 16' 'query_timeout = "4s"' "qstat = '$(gated "$(command -v qstat)")'"
install_hooks

submit_witness() { submit "$1" -r y -l "gpu=$2" -b y "$shared/locking-witness" "$2"; }
queued() { qstat -u '*' | awk 'NR > 2 {print $1}'; }
running() { qstat -u '*' -s r | awk 'NR > 2 {print $1}'; }
cancel() { if ((RANDOM % 3)); then qdel "$1"; else qdel -f "$1"; fi; }
requeue() { qmod -rj "$1"; }
restart_node() { restart-execd; }
restart_controller() { restart-qmaster; }
controller_pid() { cat "$SGE_CLUSTER_DIR/spool/qmaster/qmaster.pid"; }
out_of_service() { qstat -f -qs E -u nobody 2>&1 || echo qstat failed; }

soak "$1"
echo "$(cat "$SGE_CLUSTER_DIR"/home/*/*.o* | grep -c '^gpulock: ') prologs sent their job back to the queue"
