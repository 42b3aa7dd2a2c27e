"""What each command adds when it does not have to wait."""

import statistics
import subprocess
import time

from .bench import FLOCK, SLOW_NVML, TASK_SPOOLER, TRUE, Bench, Holders, as_user, case
from .timing import Case, compare, medians, table

SAMPLE_SECONDS = 2
QUARTER = ["run", "--share", "1/4", "--"]
MIG = ["node cards 8", "all mig 1"] + [
    f"{card}.{slot} name NVIDIA A100-SXM4-40GB MIG 1g.5gb" for card in range(8) for slot in range(7)
]


def run(bench: Bench) -> None:
    for title, taken in (("idle", 0), ("31 of 32 slots taken", 31)):
        gpulock = bench.node("simulate = 8")
        cases = {"/bin/true": TRUE, "flock": case(FLOCK, "/bin/true")}
        cases["run"] = case(gpulock + QUARTER, "/bin/true")
        cases["bazel"] = case(gpulock, "bazel /bin/true")
        with Holders() as holders, bench.spooler(32) as spooler:
            holders.hold(gpulock + QUARTER, taken)
            if spooler:
                holders.hold([TASK_SPOOLER, "-nf"], taken, spooler)
                cases["task-spooler"] = Case([TASK_SPOOLER, "-nf", "/bin/true"], spooler)
            if bench.wrapper:
                # The wrapper splits its arguments, so it cannot run HOLD; these are its lock files.
                for slot in range(taken):
                    holders.hold(["/usr/bin/flock", f"/var/lock/gpulock{slot % 8}_{slot // 8}"])
                cases["parallel_gpu_execute.sh"] = case(bench.wrapper, "/bin/true")
            compare(f"A command, {title}", medians(cases), "flock", "run")


def sizes(bench: Bench) -> None:
    def row(name: str, gpulock: list[str]) -> list[object]:
        # A hold of this process would confine every command that it starts.
        shell = subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE)
        pid = f"--pid {shell.pid}"
        prolog, epilog = case(gpulock, f"prolog --gpus 1 --share 1/16 {pid}"), case(gpulock, f"epilog {pid}")
        cases = {
            "flock": case(FLOCK, "/bin/true"),
            "run": case(gpulock, "run --share 1/16 /bin/true"),
            "prolog": Case(prolog.words, before=[epilog]),
            "epilog": Case(epilog.words, before=[prolog]),
            "status": case(gpulock, "status --json"),
        }
        with shell:
            return [name, *medians(cases, 150).values()]

    nodes = {
        "1 GPU": bench.driver("nvswitch", "node cards 1"),
        "8 GPUs, cube mesh": bench.driver("cube-mesh"),
        "56 MIG instances": bench.driver("mig", *MIG),
        "64 GPUs": bench.driver("nvswitch", "node cards 64"),
    }
    rows = [row(name, bench.node(driver)) for name, driver in nodes.items()]
    gpulock = bench.node(nodes["64 GPUs"])
    with Holders() as holders:
        for holds in (51, 512):
            holders.hold([*gpulock, "run", "--share", "1/16"], holds - len(holders.processes))
            rows.append(row(f"64 GPUs, {holds} holds", gpulock))
    table("Node sizes, ms", ["", "flock", "run", "prolog", "epilog", "status"], rows)


def features(bench: Bench) -> None:
    columns = {}
    for name, cards, holds, waiters in (("1 GPU", 1, 0, 0), ("64 GPUs, 512 holds, 1,000 waiters", 64, 512, 1000)):
        driver = bench.driver("nvswitch", f"node cards {cards}")
        logs = bench.folder / f"logs{cards}"
        subprocess.run(["install", "-d", "-m", "1777", logs / "users"], check=True)
        gpulock = bench.node(f"{driver}\nusage_log = '{logs}/usage.jsonl'")
        run = case(gpulock, "run --share 1/16 /bin/true")
        cases = {
            "flock": case(FLOCK, "/bin/true"),
            "timeout": case(["/usr/bin/timeout"], "1m /bin/true"),
            "run": run,
            "run --memory": case(gpulock, "run --memory 4G /bin/true"),
            "run --max-time": case(gpulock, "run --share 1/16 --max-time 1m /bin/true"),
            "run, log_users": Case(run.words, {"GPULOCK_LOG_USERS": "true"}),
            "run, max_gpus_per_user": Case(run.words, {"GPULOCK_MAX_GPUS_PER_USER": "64"}),
            "status": case(gpulock, "status"),
        }
        with Holders() as holders:
            holders.hold([*gpulock, "run", "--share", "1/16"], holds)
            for number in range(waiters):
                holders.queue([*as_user(number % 20), *gpulock, "run", "--only", "0", "/bin/true"])
            columns[name] = medians(cases, 150)
    rows: list[list[object]] = [[row, *(times[row] for times in columns.values())] for row in cases]
    table("Options and settings, ms", ["", *columns], rows)


def others(bench: Bench) -> None:
    gpulock = bench.node("simulate = 8")
    line = " ".join(gpulock)
    cases = {
        "/bin/true": TRUE,
        "dash, evaluating /bin/true twice": Case(["/bin/dash", "-c", 'eval "$(/bin/true)"; eval "$(/bin/true)"']),
        "dash, prolog and epilog": Case(["/bin/dash", "-c", f'eval "$({line} prolog --gpus 2)"; eval "$({line} epilog)"']),
        "env": case(gpulock, "env"),
        "status": case(gpulock, "status"),
        "status --prometheus": case(gpulock, "status --prometheus"),
    }
    for count in (2, 64):
        cases[f"dash, starting {count}"] = Case(["/bin/dash", "-c", "/bin/true & " * count + "wait"])
        cases[f"launch -n {count}"] = case(gpulock, f"launch -n {count} --share 1/8 -- /bin/true")
    compare("Other commands", medians(cases, 200), "/bin/true")


def probe(bench: Bench) -> None:
    """Means, since the point is the one slow start among many commands."""
    driver = bench.driver("nvswitch", "node start_ms 50")
    times: dict[str, list[float]] = {"simulated": [], "NVML, in steady use": [], "NVML, with no sample yet": []}
    steady = case(bench.node(driver), "run /bin/true")
    for _ in range(15):
        for samples, command in zip(
            times.values(), (case(bench.node("simulate = 8"), "run /bin/true"), steady, case(bench.node(driver), "run /bin/true"))
        ):
            samples.extend(command.once() for _ in range(200))
    compare("200 commands in a row, NVML starting in 50 ms", {k: statistics.mean(v) for k, v in times.items()}, "simulated")
    slow_driver(bench)


def slow_driver(bench: Bench) -> None:
    driver = bench.driver("nvswitch", *SLOW_NVML)
    bare, known = bench.bare_start(driver), case(bench.node(driver), "run /bin/true")
    rounds = []
    for _ in range(5):
        first = case(bench.node(driver), "run /bin/true")
        known.once()
        time.sleep(SAMPLE_SECONDS + 0.1)
        rounds.append({"NVML's bare start": bare.once(), "run, stale sample": known.once(), "run, no sample": first.once()})
    compare("A slow NVML", {name: statistics.median(it[name] for it in rounds) for name in rounds[0]}, "NVML's bare start")
