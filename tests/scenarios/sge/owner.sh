#!/bin/bash
# Nothing that an owner can pass changes a grant, frees a lock, or runs as root.
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks

victim=$(submit bob -l gpu=2 -b y "$shared/hold" victim)
taken=$(seen victim)

mkdir -p "$shared"/evil/{bin,util}
for program in bin/qstat bin/qconf bin/gpulock-probe bin/scontrol util/arch; do
    printf '%s\n' '#!/bin/sh' "touch $shared/ran" >"$shared/evil/$program"
    chmod 755 "$shared/evil/$program"
done
echo 'simulate = 64' >"$shared/evil/settings.toml"

# The shepherd reads its environment in pieces of this size, so the rest of a longer value is a new variable.
spill() { printf '%s=%s%s' "$1" "$(head -c $((9999 - ${#1} - 1)) /dev/zero | tr '\0' x)" "$2"; }

# gets_one NAME QSUB_OPTION... [-- ARGUMENT]
gets_one() {
    submit alice -l gpu=1 "${@:3}" -b y -shell n "$shared/hold" "$1" "$2" >/dev/null
    expect 1 "$(count "$(seen "$1")")"
    expect_apart "$taken" "$(seen "$1")"
    finish "$1"
    eventually prints "$victim" sh -c "qstat -u '*' | awk 'NR > 2 {print \$1}'"
    expect "$taken" "$(held)"
}

gets_one programs x -v "PATH=$shared/evil/bin:/usr/bin:/bin,SGE_BINARY_PATH=$shared/evil/bin" \
    -v "GPULOCK_QSTAT=$shared/evil/bin/qstat,RUST_MIN_STACK=99999999999999,RUST_BACKTRACE=full"
gets_one devices x -v "CUDA_VISIBLE_DEVICES=${taken%,*},SGE_GPU=${taken%,*},SGE_HGR_gpu=${taken%,*}" \
    -v "GPULOCK_HOLD=$(seen victim GPULOCK_HOLD)"
gets_one settings x -v "GPULOCK_CONFIG=$shared/evil/settings.toml,GPULOCK_SIMULATE=64,GPULOCK_RESOURCE=x" \
    -v "GPULOCK_JOB_POOL=$shared/evil/pool,GPULOCK_POOL=$shared/evil/pool,GPULOCK_NODE=x,GPULOCK_IDS=bad"
gets_one slurm x -v "SLURM_SCRIPT_CONTEXT=epilog_slurmd,SLURM_JOB_ID=$victim,SLURMD_NODENAME=elsewhere"
gets_one long x -v "$(spill A "JOB_ID=$victim")" -v "$(spill B NSLOTS=2)" -v "$(spill C "SGE_ROOT=$shared/evil")" \
    -v "$(spill D "SGE_JOB_SPOOL_DIR=$(spool "$victim")")" -v "$(spill E PE_HOSTFILE=/dev/zero)"
gets_one arguments $'x\njob_id='"$victim"$'\nhost_slots=2\nja_task_id=7'
gets_one forged x -v $'X=a\nhard resource_list: gpu=2\n</VA_value><CE_name>gpu</CE_name>' -N 'gpu=2'
gets_one limits x -l h_vmem=48M,h_fsize=1M,h_stack=1M

# Junk in the users' pool, under the names of the free GPUs' locks.
uuids=$(gpulock status --json | grep -o '"uuid":"[^"]*' | cut -d'"' -f4)
as-user alice "$GPULOCK" run -- true
for uuid in $uuids; do
    as-user alice sh -ec "cd /run/lock/gpulock; mkfifo node1.$uuid.1; ln -s /run/gpulock/node1.${uuid}.0 node1.$uuid.2
        mkdir node1.$uuid.3 node1.$uuid.4 node1.$uuid.5
        mkfifo node1.$uuid.3/record; ln -s /dev/zero node1.$uuid.4/record; echo junk >node1.$uuid.5/record"
done
gets_one junk x

[[ ! -e $shared/ran && ! -e $shared/evil/pool ]]
as-user alice "$GPULOCK" release --force --job "$victim" 2>"$shared/message" && fail "released another's job"
expect_match 'only root' "$(<"$shared/message")"
expect "$taken" "$(held)"
restart-execd
expect "$taken" "$(held)"
finish victim
eventually is_silent held
