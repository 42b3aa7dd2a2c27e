#!/bin/bash
# A parallel job's tasks see its GPUs on each host, and other jobs there keep off them.
# rig: SGE_CLUSTER_ADMIN=root -n 2
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks
install_starter
# As at most sites, the only clients that work are those under $SGE_ROOT.
if [[ -e /usr/bin/qstat ]]; then on-host node2 mount --bind /bin/false /usr/bin/qstat; fi

cat >"$shared/job" <<END
#!/bin/sh
for host in node1 node2; do
    \$SGE_BINARY_PATH/qrsh -inherit \$host $shared/hold \$1-\$host-a </dev/null &
    \$SGE_BINARY_PATH/qrsh -inherit -V \$host $shared/hold \$1-\$host-b </dev/null &
done
$shared/hold \$1
wait
\$SGE_BINARY_PATH/qrsh -inherit node2 $shared/hold \$1-later </dev/null
END

end_tasks() { for task in "$1"{,-node{1,2}-{a,b}}; do finish "$task"; done; }

submit alice -pe mpi 4 -l gpu=1 -masterq all.q@node1 "$shared/job" slots >/dev/null
expect 2 "$(count "$(seen slots)")"
expect "$(seen slots) $(seen slots)" "$(seen slots-node1-a) $(seen slots-node1-b)"
there=$(seen slots-node2-a)
expect 2 "$(count "$there")"
expect "$there" "$(seen slots-node2-b)"
[[ $(seen slots GPULOCK_UUIDS) != "$(seen slots-node2-b GPULOCK_UUIDS)" ]]

# The hold outlives the task that took it.
finish slots-node2-a
submit bob -q all.q@node2 -l gpu=2 -b y "$shared/hold" neighbour >/dev/null
expect_apart "$there" "$(seen neighbour)"
finish neighbour
end_tasks slots
expect "$there" "$(seen slots-later)"
finish slots-later
expect_clean_end
expect_nothing_held node2

# With no hooks on the other host, what `-V` carries there names none of its GPUs.
set_queue starter_method NONE all.q@node2
submit alice -pe mpi 4 -l gpu=1 -masterq all.q@node1 "$shared/job" carried >/dev/null
expect "$(seen carried GPULOCK_UUIDS)" "$(seen carried-node2-b)"
end_tasks carried && finish carried-later
expect_clean_end
qconf -purge queue starter_method all.q@node2

# A per-job consumable is booked on the master alone.
set_complex 'gpu gpu INT <= YES JOB 0 0'
submit alice -pe mpi 4 -l gpu=1 -masterq all.q@node1 "$shared/job" once >/dev/null
expect '1 0' "$(count "$(seen once-node1-a)") $(count "$(seen once-node2-b)")"
end_tasks once && finish once-later
expect_clean_end

# A host that may only submit is denied `qconf -sc`, and learns the complex's default from qstat.
qconf -dh node2
for default in 0 2; do
    set_complex "gpu gpu INT <= YES YES $default 0"
    start default-$default -q all.q@node2 >/dev/null
    expect $default "$(count "$(seen default-$default)")"
    finish default-$default
    expect_clean_end
done
