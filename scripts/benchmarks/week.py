"""A lab's week, shrunk to a minute: how long people wait, and how long GPUs idle meanwhile.

Six users share eight 80 GB GPUs. They submit from Monday to Friday, 9:00 to 18:00, half to two thirds of what the node
can compute in a week. Every queue gets the same submissions at the same times, however far behind it is.
"""

import contextlib
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .bench import TASK_SPOOLER, Bench
from .timing import table

SEEDS = (1, 2)
USERS = range(61001, 61007)
GPUS = 8
GPU_GB = 80
SECONDS_PER_HOUR = 60 / (7 * 24)
# Both the default pass_limit and the --max-time of a check.
CHECK_LIMIT = f"{round(SECONDS_PER_HOUR / 4 * 1000)}ms"
# task-spooler counts slots and knows no GPUs. That favours it: its small jobs always pack perfectly.
SLOT_GB = 5
# The queues run side by side, so that the machine's load hits all alike, but their working days take turns.
STAGGER_HOURS = 6
# `job LOG NUMBER SECONDS` logs when it ran, also if it is stopped at its time limit.
JOB = """#!/bin/bash
start=$EPOCHREALTIME
trap 'echo "$2 $start $EPOCHREALTIME $is_done" >>"$1"' EXIT
is_done=0
sleep "$3"
is_done=1
"""

Kind = Literal["sweep", "check", "node", "small"]


@dataclass
class Submission:
    kind: Kind
    user: int
    # From Monday, 0:00.
    hour: float
    # The hours of each run.
    runs: list[float]
    # Of all its GPUs together.
    gb: int


@dataclass
class Run:
    """What became of one run, in hours from Monday, 0:00."""

    submission: Submission
    submitted: float
    start: float
    end: float
    is_done: bool


def submissions(seed: int) -> list[Submission]:
    dice = random.Random(seed)

    def submit(kind: Kind, runs: list[float], gb: int = GPU_GB) -> Submission:
        return Submission(kind, dice.choice(USERS), 24 * dice.randrange(5) + dice.uniform(9, 18), runs, gb)

    def sweep() -> list[float]:
        hours = dice.choice((0.5, 1, 2, 4))
        return [hours * dice.uniform(0.75, 1.25) for _ in range(dice.choice((8, 16, 24, 48)))]

    return [
        *(submit("sweep", sweep()) for _ in range(12)),
        *(submit("node", [dice.uniform(2, 8)], GPUS * GPU_GB) for _ in range(5)),
        *(submit("small", [dice.uniform(0.5, 4)], dice.choice((5, 10, 20))) for _ in range(60)),
        *(submit("check", [dice.uniform(1, 10) / 60]) for _ in range(240)),
    ]


@dataclass
class Queue:
    # What a user writes in front of a command.
    prefix: Callable[[Submission], str]
    environment: dict[str, str]


def gpulock(bench: Bench, program: str, is_first_release: bool) -> Queue:
    devices = bench.folder / "week.json"
    cards = [{"index": it, "uuid": f"GPU-{it:08}", "model": "A100", "memory_mib": GPU_GB * 1024} for it in range(GPUS)]
    devices.write_text(json.dumps({"devices": cards}))
    settings = f"simulate = '{devices}'\n" + ("" if is_first_release else f"pass_limit = '{CHECK_LIMIT}'")
    run = shlex.join([program, *bench.node(settings)[1:], "run"])
    # Root makes the pool, as a package would.
    subprocess.run(f"{run} true", shell=True, check=True)

    def prefix(it: Submission) -> str:
        options = {"node": f"--gpus {GPUS}", "small": f"--share {it.gb}/{GPU_GB}"}
        if not is_first_release:
            options |= {"small": f"--memory {it.gb}G", "check": f"--max-time {CHECK_LIMIT}"}
        return f"{run} {options.get(it.kind, '')} --"

    return Queue(prefix, {"PATH": "/usr/bin:/bin"})


def task_spooler(environment: dict[str, str], outputs: Path, are_checks_urgent: bool) -> Queue:
    """One queue for all users, as its TRICKS file describes."""
    os.chmod(environment["TS_SOCKET"], 0o666)

    def prefix(it: Submission) -> str:
        slots = f"-N {it.gb // SLOT_GB}"
        if it.kind == "check" and are_checks_urgent:
            # -u and -w fail for a job that has ended meanwhile.
            script = f'id=$(tsp {slots} "$@") || exit; [ "$(tsp -s $id)" != queued ] || tsp -u $id; tsp -w $id || true'
            return shlex.join(["sh", "-c", script, "-"])
        return f"{TASK_SPOOLER} -nf {slots}"

    return Queue(prefix, {**environment, "TMPDIR": str(outputs)})


def replay(week: list[Submission], queues: dict[str, Queue], at_a_time: int, folder: Path) -> dict[str, list[Run]]:
    """xargs hands `at_a_time` runs of a sweep to the queue, or with 0 all of them."""
    job = folder / "job"
    job.write_text(JOB)
    job.chmod(0o755)
    logs = {name: folder / f"log{position}" for position, name in enumerate(queues)}
    for log in logs.values():
        log.write_text("")
        log.chmod(0o666)
    now = time.time()
    mondays = {name: now + position * STAGGER_HOURS * SECONDS_PER_HOUR for position, name in enumerate(queues)}
    plan = [(mondays[name] + it.hour * SECONDS_PER_HOUR, name, number) for name in queues for number, it in enumerate(week)]

    submitted: dict[tuple[str, int], float] = {}
    processes = []
    for due, name, number in sorted(plan):
        it, queue = week[number], queues[name]
        seconds = " ".join(f"{hours * SECONDS_PER_HOUR:.4f}" for hours in it.runs)
        command = f"{queue.prefix(it)} {job} {logs[name]} {number}"
        # `exit` keeps the shell there to reap the command at once, as a user's does.
        script = f"echo {seconds} | xargs -n 1 -P {at_a_time} {command}" if it.kind == "sweep" else f"{command} {seconds}; exit"
        words = ["/usr/bin/setpriv", f"--reuid={it.user}", f"--regid={it.user}", "--clear-groups", "sh", "-c", script]
        time.sleep(max(0, due - time.time()))
        submitted[name, number] = time.time()
        processes.append(subprocess.Popen(words, env=queue.environment, cwd=folder, stderr=subprocess.DEVNULL))
    for process in processes:
        # 124: a busy machine has held a check up until its time limit.
        if process.wait() not in (0, 124):
            raise RuntimeError(f"{process.args!r} ended with {process.returncode}")

    def read(name: str, line: str) -> Run:
        number, start, end, is_done = line.split()
        moments = (submitted[name, int(number)], float(start), float(end))
        asked, began, ended = ((it - mondays[name]) / SECONDS_PER_HOUR for it in moments)
        return Run(week[int(number)], asked, began, ended, is_done == "1")

    return {name: [read(name, line) for line in log.read_text().splitlines()] for name, log in logs.items()}


def idle_while_work_waits(runs: list[Run]) -> float:
    """GPU-hours, of no more GPUs than the waiting work asks for.

    A small job leaves the rest of its GPU idle, and all runs of a sweep wait from its submission.
    """
    changes = []
    for it in runs:
        gb = it.submission.gb
        changes += [(it.submitted, gb, 0), (it.start, -gb, gb), (it.end, 0, -gb)]
    idle, before, wanted_gb, used_gb = 0.0, 0.0, 0, 0
    for hour, more_wanted, more_used in sorted(changes):
        idle += (hour - before) * max(0, min(wanted_gb, GPUS * GPU_GB - used_gb)) / GPU_GB
        before, wanted_gb, used_gb = hour, wanted_gb + more_wanted, used_gb + more_used
    return idle


def figures(week: list[Submission], runs: list[Run]) -> dict[str, object]:
    def waits(kind: Kind) -> list[float]:
        return sorted(it.start - it.submitted for it in runs if it.submission.kind == kind)

    checks = [it for it in runs if it.submission.kind == "check"]
    return {
        "check's wait: median, min": 60 * statistics.median(waits("check")),
        "95th percentile, min": 60 * statistics.quantiles(waits("check"), n=20)[-1],
        "whole-node runs' waits, h": ", ".join(f"{it:.1f}" for it in waits("node")),
        "idle while work waits, GPU-h": idle_while_work_waits(runs),
        "week ends, h": max(it.end for it in runs),
        # The last two are the machine's noise, which the shrinking magnifies 10,000 times.
        "a check overruns, min": 60 * statistics.mean(it.end - it.start - it.submission.runs[0] for it in checks),
        "runs cut short": sum(len(it.runs) for it in week) - sum(it.is_done for it in runs),
    }


def compare(bench: Bench, first_release: Path | None) -> None:
    folder = bench.folder / "week"
    outputs = folder / "outputs"
    outputs.mkdir(parents=True)
    outputs.chmod(0o1777)
    # For a user that this file lacks, each waiter would run getent, which costs minutes of the shrunk week.
    passwd = folder / "passwd"
    passwd.write_text(Path("/etc/passwd").read_text() + "".join(f"lab{it}:x:{it}:{it}::/:/bin/sh\n" for it in USERS))
    passwd.chmod(0o644)
    subprocess.run(["mount", "--bind", passwd, "/etc/passwd"], check=True)
    old_program = first_release and shutil.copy(first_release / "gpulock", folder / "gpulock")
    for at_a_time, habit in ((GPUS, f"sweeps through `xargs -P {GPUS}`"), (0, "sweeps queued all at once")):
        for seed in SEEDS:
            queues = {"this version": gpulock(bench, bench.gpulock, is_first_release=False)}
            if old_program:
                queues["0.1.0"] = gpulock(bench, str(old_program), is_first_release=True)
            with contextlib.ExitStack() as spoolers:
                for name, are_checks_urgent in (("task-spooler", False), ("task-spooler, `-u` for checks", True)):
                    if environment := spoolers.enter_context(bench.spooler(GPUS * GPU_GB // SLOT_GB)):
                        queues[name] = task_spooler(environment, outputs, are_checks_urgent)
                week = submissions(seed)
                results = {name: figures(week, runs) for name, runs in replay(week, queues, at_a_time, folder).items()}
            work = sum(sum(it.runs) * it.gb / GPU_GB for it in week)
            rows: list[list[object]] = [[name, *it.values()] for name, it in results.items()]
            table(f"A lab's week of {work:.0f} GPU-hours, seed {seed}, {habit}", ["", *results["this version"]], rows)
    subprocess.run(["umount", "/etc/passwd"], check=True)
