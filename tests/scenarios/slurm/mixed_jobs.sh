#!/bin/bash
# 300 mixed jobs on two models, while a GPU fails and recovers and the settings are broken and mended.
# rig: -n 1 -r 5 -g cards:a100:2,cards:t4:2 -G 'Name=cards Type=a100 Count=2 Flags=CountOnly' -G 'Name=cards Type=t4 Count=2 Flags=CountOnly' -c Prolog=@GPULOCK@ -c TaskProlog=@GPULOCK@ -c Epilog=@GPULOCK@ -c PrologFlags=Alloc -c HealthCheckProgram=@GPULOCK@ -c HealthCheckInterval=5 -c MinJobAge=3600
. "$(dirname "$0")/common.sh"
two_models
counted="scontrol = '$(counting scontrol)'"
use_two_models "$counted"

# checks COUNT PATTERN: the job has so many GPUs alone, its list matches, and this is its first run.
cat >"$shared/checks" <<SCRIPT
echo "\$CUDA_VISIBLE_DEVICES" | grep -Eqx "\$2" && [ -z "\${SLURM_RESTART_COUNT-}" ] ||
    echo "job \$SLURM_JOB_ID: \$CUDA_VISIBLE_DEVICES for \$2, restarts \${SLURM_RESTART_COUNT-}" >$shared/\$SLURM_JOB_ID.complaint
exec $shared/witness "\$1"
SCRIPT
users=(alice bob)
kinds=('a100:1 1 [02]' 't4:1 1 [13]' '1 1 .' 'a100:2 2 0,2' '0 0 .{0}' 't4:2 2 1,3' '2 2 .,.' 't4:1 1 [13]' 'a100:2,cards:t4:2 4 0,1,2,3'
    'a100:1,cards:t4:1 2 [02],[13]|[13],[02]' 'a100:1 1 [02]')
for ((job = 0; job < 300; job++)); do
    read -r gres size pattern <<<"${kinds[job % 11]}"
    submit "${users[job % 2]}" -H --gres="cards:$gres" --wrap "sh $shared/checks $size '$pattern'" >/dev/null
done
scontrol release "$(squeue -h -o %i | paste -sd,)"

have_run() { (($(find "$shared" -name '*.witnessed' | wc -l) >= $1)); }
is_drained_for() { [[ $(reason) =~ $1 ]] && prints drained sinfo -h -o %T; }
PATIENCE=400
eventually have_run 60
two_models 1
eventually is_drained_for 'GPU 1'
two_models
eventually have_run 180
use_two_models "$counted" 'colour = "blue"'
eventually is_drained_for colour
use_two_models "$counted"
expect_clean_end

expect_witnesses 300
expect 300 "$(squeue -h -t COMPLETED | wc -l)"
restarts=$(scontrol -o show job | sed -E 's/.* Restarts=([0-9]+) .*/\1/')
requeues=$(awk '{sum += $1} END {print sum}' <<<"$restarts")
asked=$(grep -c 'show job' "$shared/queries")
echo "300 jobs in ${SECONDS}s: $requeues requeues, at most $(sort -n <<<"$restarts" | tail -1) for one job; $asked queries about jobs"
sed -E 's/[0-9]+//g; s/=.*//' "$shared/queries" | sort | uniq -c
((asked <= 300 + requeues))
