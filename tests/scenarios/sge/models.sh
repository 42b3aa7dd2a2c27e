#!/bin/bash
# On a node with two models, a job gets the model and the memory that it asked for.
. "$(dirname "$0")/common.sh"
two_models
settings=("nvml_library = '$library'" "qstat = '$(counting "$(command -v qstat)")'" "qconf = 'false'")
configure "${settings[@]}"
install_hooks

# gets PATTERN REQUEST
jobs=0
gets() {
    start "job$((++jobs))" -l "$2" >/dev/null
    expect_match "^($1)\$" "$(seen job$jobs SGE_GPU)"
    finish job$jobs
    eventually no_jobs
}

# A request for any model leaves the larger cards, unless only the others have been asked for.
gets 1,3 gpu=2
gets 1,3 gpu=2,gpu_t4=2
gets 0,2 gpu=2
gets 0,2 gpu=2,gpu_a100=2
gets 1,3 gpu=2
gets 0,2 gpu_a100=2
gets '0,1,2|0,2,3' gpu=3,gpu_a100=2
gets '0,1|0,3|1,2|2,3' gpu_a100=1,gpu_t4=1
gets 0,2 gpu=2,gpu_type=a100,gpu_mem=32G
gets 0,2 gpu=2,gpu_mem=17G
gets 0,2 'gpu=2,gpu_type=!t4'
gets '0,1,3|1,2,3' gpu=3,gpu_a100=1
expect $jobs "$(queries)"

# Other names.
set_complex 'big big INT <= YES YES 0 0'
set_complex 'arch_of_gpu arch_of_gpu RESTRING == YES NO NONE 0'
set_complex 'vram vram MEMORY <= YES YES 0 0'
set_host node1 gpu=4,big=2,gpu_type=a100,arch_of_gpu=ampere,vram=400G
configure "${settings[@]}" 'models = ["big=a100", "ampere=a100|a40"]' 'memory_resources = ["vram"]' \
    'model_resources = ["gpu_type", "arch_of_gpu"]'
gets 0,2 big=2
gets 0,2 gpu=2,arch_of_gpu=ampere
gets 0,2 gpu=2,vram=20G

# Grid Engine cannot tell that these will never do. Each stops once.
for request in gpu=3,gpu_type=a100 gpu=1,vram=60G; do
    job=$(start impossible -l $request)
    eventually prints Eqw state "$job"
    expect_match '^gpulock on node1: .*cannot be met.*this node has [02]$' "$(reasons "$job")"
    qdel "$job"
done
expect_clean_end
