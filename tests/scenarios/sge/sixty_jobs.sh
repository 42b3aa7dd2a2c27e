#!/bin/bash
# Jobs of mixed sizes from two users each see what they booked, and no GPU is ever in two.
. "$(dirname "$0")/common.sh"
configure 'simulate = 4'
install_hooks

users=(alice bob) sizes=(1 1 2 0 1 3 1 2 1 4 1)
for ((job = 0; job < 60; job++)); do
    size=${sizes[job % 11]}
    submit "${users[job % 2]}" -l "gpu=$size" -b y "$shared/witness" "$size" >/dev/null
done
expect_clean_end
expect_witnesses 60
expect_silence ls /run/gpulock
