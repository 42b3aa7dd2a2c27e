"""The queue: how fast a device changes hands, and what waiting costs."""

import os
import signal
import statistics
import subprocess
import time
from pathlib import Path

from .bench import FLOCK, HOLD, TASK_SPOOLER, Bench, Holders, as_user
from .timing import Case, compare, medians, table

SETTLE_SECONDS = 0.03
WATCH_SECONDS = 10
USERS = 20
BURST = 900


def hand_off(bench: Bench) -> None:
    def once(words: list[str], environment: dict[str, str] | None, kills: bool) -> float:
        with Holders() as holders:
            holders.hold(words, 1, environment)
            waiter = holders.add([*words, "/bin/echo"], environment)
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            if kills:
                os.killpg(holders.processes[0].pid, signal.SIGKILL)
            else:
                holders.release_one()
            holders.started.readline()
            elapsed = time.perf_counter() - start
            waiter.wait()
            return elapsed * 1000

    with bench.spooler(1) as spooler:
        ways = {"flock": (FLOCK, None), "run": ([*bench.node("simulate = 1"), "run"], None)}
        for title, kills in (("Release to next start", False), ("kill -9 to next start", True)):
            peers = {"task-spooler": ([TASK_SPOOLER, "-nf"], spooler)} if spooler and not kills else {}
            rounds = [{name: once(*way, kills) for name, way in {**ways, **peers}.items()} for _ in range(150)]
            compare(title, {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}, "flock")


def status_number(pid: int, key: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def many_waiters(bench: Bench) -> None:
    rows: list[list[object]] = []
    for count in (1, 10, 100, 1000):
        # Linux's default number of descriptors.
        run = ["/usr/bin/prlimit", "--nofile=1024", *bench.node("simulate = 1"), "run"]
        with Holders() as holders:

            def join() -> None:
                holders.queue([*run, *HOLD, str(len(holders.processes))])

            holders.hold(run)
            for _ in range(count):
                join()
            pids = [process.pid for process in holders.processes[1:]]
            time.sleep(SETTLE_SECONDS)
            until = time.monotonic() + WATCH_SECONDS
            before = [status_number(pid, "voluntary_ctxt_switches") for pid in pids]
            time.sleep(until - time.monotonic())
            wakes = max(status_number(pid, "voluntary_ctxt_switches") - earlier for pid, earlier in zip(pids, before))
            memory = max(status_number(pid, "VmHWM") for pid in pids)

            # The queue keeps its length while it is timed, and then runs empty.
            order, times = [], []
            for turn in range(100 + count):
                start = time.perf_counter()
                holders.release_one()
                order.append(int(holders.started.readline()))
                if turn < 100:
                    times.append((time.perf_counter() - start) * 1000)
                    join()
                    time.sleep(SETTLE_SECONDS)
            in_order = order == list(range(1, len(order) + 1))
            rows.append([count, statistics.median(times), wakes, memory / 1024, "yes" if in_order else "NO"])
    table("Waiters", ["waiters", "hand-off, ms", f"most wake-ups in {WATCH_SECONDS} s", "most MB", "all in order"], rows)


def many_users(bench: Bench) -> None:
    rows: list[list[object]] = []
    for count in (10, 10_000):
        run = [*bench.node("simulate = 1"), "run"]
        with Holders() as holders:

            def join(user: int) -> None:
                holders.queue([*as_user(user), *run, *HOLD, str(user)])

            def hand_over() -> tuple[int, float]:
                start = time.perf_counter()
                holders.release_one()
                return int(holders.started.readline()), (time.perf_counter() - start) * 1000

            holders.hold(run)
            for number in range(count):
                join(number % USERS)
            times = []
            for _ in range(200):
                time.sleep(SETTLE_SECONDS)
                user, ms = hand_over()
                times.append(ms)
                join(user)
            start = time.perf_counter()
            for _ in range(count):
                hand_over()
            holders.release_one()
            failed = sum(process.wait() != 0 for process in holders.processes)
            rows.append([count, statistics.median(times), time.perf_counter() - start, failed])
    table(f"Waiters of up to {USERS} users, who take turns", ["waiters", "hand-off, ms", "seconds to run empty", "failed"], rows)


def burst(bench: Bench) -> None:
    """All are submitted at once, except to the wrapper: it fails when full, so xargs does its waiting."""
    gpulock = " ".join(bench.node("simulate = 8"))
    for command in ("/bin/true", "/bin/sleep 0.05"):

        def all_of(prefix: str, at_once: int, environment: dict[str, str] | None = None) -> Case:
            script = f"seq {BURST} | xargs -P {at_once} -I@ {prefix} {command}"
            return Case(["/bin/sh", "-c", script], environment or {"PATH": "/usr/bin:/bin"})

        cases = {"xargs -P 32, no locks": all_of("", 32), "run": all_of(f"{gpulock} run --share 1/4", BURST)}
        with bench.spooler(32) as spooler:
            if spooler:
                cases["task-spooler"] = all_of(f"{TASK_SPOOLER} -nf", BURST, spooler)
            if bench.wrapper:
                cases["parallel_gpu_execute.sh"] = all_of(f"sh -c 'until {' '.join(bench.wrapper)} $*; do :; done' -", 32)
            compare(f"{BURST} of `{command}` over 32 slots", medians(cases, 5), "run")
