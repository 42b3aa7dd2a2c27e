#!/bin/bash
# 300 mixed jobs on a node with two models, while a GPU fails and recovers and the settings are broken and mended.
# With the argument `shepherd`, under gpulock-shepherd in place of the queue's hooks.
. "$(dirname "$0")/common.sh"
two_models
settings=("nvml_library = '$library'" "qstat = '$(counting "$(command -v qstat)")'")
configure "${settings[@]}"
"install_${1:-hooks}"
listen_to_syslog
install_sensor
eventually reported gpu=4

# job COUNT PATTERN: it has COUNT GPUs to itself, and their indices match.
install /dev/stdin "$shared/job" <<END
#!/bin/sh
echo "\$SGE_GPU" | grep -qEx "\$2" || echo "job \$JOB_ID got '\$SGE_GPU', not \$2" >>$shared/\$JOB_ID.complaint
[ "\$RESTARTED" = 0 ] || echo "job \$JOB_ID looks restarted" >>$shared/\$JOB_ID.complaint
CUDA_VISIBLE_DEVICES=\$SGE_GPU exec $shared/witness "\$1"
END
kinds=('gpu=1 1 .' 'gpu=1,gpu_a100=1 1 [02]' 'gpu=1,gpu_t4=1 1 [13]' 'gpu=0 0 .{0}' 'gpu=2 2 .,.' 'gpu_a100=1 1 [02]'
    'gpu=1,gpu_type=a100,gpu_mem=32G 1 [02]' 'gpu=2,gpu_a100=2 2 0,2' 'gpu=1,gpu_mem=20G 1 [02]' 'gpu=2,gpu_t4=1 2 .*[13].*')
users=(alice bob)
for number in {0..299}; do
    read -r request count pattern <<<"${kinds[number % 10]}"
    submit "${users[number / 10 % 2]}" -l "$request" "$shared/job" "$count" "$pattern" >/dev/null
done &

have_run() { (($(find "$shared" -name '*.witnessed' | wc -l) >= $1)); }
export PATIENCE=600
eventually have_run 50
change_gpu '2 ecc_errors 1'
eventually have_run 110
change_gpu '2 ecc_errors 0'
eventually have_run 170
expect_open_queues
configure "${settings[@]}" 'colour = "blue"'
eventually reported gpu=0
sleep 10
configure "${settings[@]}"
qmod -c all.q || true
wait $!
eventually have_run 300
expect_clean_end
expect_witnesses 300

refusals=$(grep -c 'refused job=' "$shared/syslog")
asked=$(grep -c '^-j' "$shared/queries")
expect $((300 + refusals)) "$asked"
echo "300 jobs in $SECONDS s: $refusals refusals, $asked queries of hooks, $(grep -c '^-F' "$shared/queries") of the sensor"
