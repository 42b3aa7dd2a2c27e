#!/bin/bash
# The load sensor tells of each model what qmaster does not know, and no user can make it close the node.
. "$(dirname "$0")/common.sh"
two_models
install_hooks
listen_to_syslog
# Another sensor's values are left alone.
set_complex 'gpu_temp0 gpu_temp0 INT >= YES NO 0 0'
printf '%s\n' '#!/bin/sh' 'while read -r _; do printf "begin\nnode1:gpu_temp0:61\nend\n"; done' | install /dev/stdin "$shared/other"
install_sensor "$shared/other"
eventually reported gpu=4 gpu_a100=2 gpu_t4=2 gpu_temp0=61

# says VALUES: a report that is made now, and not one that qmaster still has.
says() { expect "begin $* end" "$(echo | gpulock load-sensor | sed 's/^node1://; s/:/=/' | paste -sd' ')"; }

# What qmaster booked, it counts itself. It does not know which model an untyped job got.
start typed -l gpu=2,gpu_a100=2 >/dev/null
start untyped -l gpu=1 >/dev/null
expect 0,2 "$(seen typed)"
eventually started untyped
says gpu=4 gpu_a100=2 gpu_t4=1
finish typed && finish untyped
expect_clean_end

change_gpu '2 ecc_errors 1'
eventually reported gpu=3 gpu_a100=1 gpu_t4=2
eventually grep 'load sensor on node1: GPU 2: ' "$shared/syslog"
job=$(start both -l gpu=2,gpu_a100=2)
as-user bob qsub -sync y -b y true >/dev/null
expect 'qw ' "$(state "$job") $(reasons "$job")"
change_gpu '2 ecc_errors 0'
expect 0,2 "$(seen both)"
finish both
expect_clean_end

echo 'colour = "blue"' >>/etc/gpulock.toml
eventually reported gpu=0 gpu_a100=0 gpu_t4=0
eventually grep 'load sensor on node1: .*unknown key .colour' "$shared/syslog"
configure "nvml_library = '$library'" 'job_wait = "1s"'
eventually reported gpu=4 gpu_a100=2 gpu_t4=2
