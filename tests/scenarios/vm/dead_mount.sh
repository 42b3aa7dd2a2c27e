#!/bin/bash
# Root's Prolog answers while other processes hang on a mount whose server is silent.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/slurm.sh"
# So that a failure can still be reported.
gpulock() { timeout -s KILL 60 "$GPULOCK" "$@"; }
use_double 'resource = "cards"' 'job_wait = "0s"'
use_gres cards:4 'Name=cards Count=4 Flags=CountOnly'

mkdir /srv/export /srv/mount
head -c 65536 /dev/zero >/srv/export/data
bindfs -f -o attr_timeout=0 /srv/export /srv/mount &
server=$!
trap 'kill -KILL $server; umount -l /srv/mount' EXIT
eventually test -e /srv/mount/data

# A process with a file open on the mount. One of its threads waits for a page of that file with the process's
# memory locked, and the other queues for that lock, as then does whoever reads the process's environment.
python3 - "$shared" <<'END' &
import ctypes, mmap, os, sys, threading, time
file = open("/srv/mount/data", "r+b")
pages = mmap.mmap(file.fileno(), 4096)
start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
memory = os.open("/proc/self/mem", os.O_RDONLY)
open(sys.argv[1] + "/ready", "w").close()
while not os.path.exists(sys.argv[1] + "/silent"):
    time.sleep(0.1)
threading.Thread(target=os.pread, args=(memory, 1, start)).start()
while True:
    mmap.mmap(-1, 4096)
    time.sleep(0.1)
END
stuck=$!
eventually test -e "$shared/ready"
kill -STOP $server
touch "$shared/silent"
hangs() { ! timeout 3 "$@" && test -d /proc/$stuck/fd; }
eventually hangs cat /proc/$stuck/environ

# refusal GPUS: why a job is refused. srun would wait for ever for a Prolog that hangs.
refusal() { timeout 120 as-user alice srun --gres="cards:$1" echo ran 2>&1 || true; }

# The holder has left its hold to a child, so the refusal has a process to look for.
as-user bob "$GPULOCK" run --only 0 --share 1/2 -- sh -c "$shared/hold child &"
expect_match 'GPU 0 held by bob' "$(refusal 4)"

printf '%s\n' "0 pids $stuck" "1 pids $stuck" >>/srv/double/node
# The last sample of the GPUs is good for two seconds.
sleep 2
expect_match "GPU 1 used outside gpulock by root's python3" "$(refusal 3)"
on_the_rest=$(timeout 120 as-user alice srun --gres=cards:2 printenv CUDA_VISIBLE_DEVICES)
expect 2,3 "$on_the_rest"

# Beside a hold, the question is whether the process is that hold's own.
status=0
gpulock run --only 0 --share 1/2 --no-wait -- true || status=$?
expect 75 $status
