"""What each command adds when it does not have to wait."""

import statistics
import subprocess

from .bench import FLOCK, TASK_SPOOLER, TRUE, Bench, Holders, case
from .timing import Case, compare, medians, table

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
