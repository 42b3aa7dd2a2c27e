"""The hooks, timed from inside a real hook of a real job, so that each run is as the scheduler's own.

Run as a module, this file is that hook.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

from .bench import PROJECT, SLOW_NVML, TRUE, Bench
from .inputs import peak_megabytes
from .timing import Case, compare, medians

QSTAT = "/usr/lib/gridengine/qstat"
HYPERFINE = "/usr/bin/hyperfine"
RUNS = 200


def install(bench: Bench, name: str) -> Path:
    """A hook that times `name`, and the settings that it compares."""
    drivers = {"simulated": "simulate = 4", "sampled": bench.driver("bridged"), "slow": bench.driver("nvswitch", *SLOW_NVML)}
    bench.bare_start(drivers["slow"])
    for key, driver in drivers.items():
        resource = "gpu" if name == "grid-engine" else "cards"
        (bench.folder / f"{key}.toml").write_text(f"{driver}\nresource = '{resource}'\n")
    hook, results = bench.folder / name, bench.folder / "results"
    command = shlex.join([sys.executable, "-m", __name__, name, str(bench.folder), str(bench.prolog or "")])
    hook.write_text(f"#!/bin/sh\nPYTHONPATH={shlex.quote(str(PROJECT / 'scripts'))} {command} >>{results} 2>&1\nexit 0\n")
    hook.chmod(0o755)
    results.write_text("")
    return hook


def in_cluster(bench: Bench, rig: str, options: list[str], script: str) -> None:
    cluster = [PROJECT / "scripts/rigs" / rig, *options, bench.folder / f"{rig}.d"]
    subprocess.run([*cluster, "sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)
    print((bench.folder / "results").read_text(), end="", flush=True)


def grid_engine(bench: Bench) -> None:
    hook = install(bench, "grid-engine")
    script = f"qconf -mattr queue prolog root@{hook} all.q 2>&1; as-user alice qsub -sync y -l gpu=2 -b y true"
    in_cluster(bench, "sge-cluster", [], script)


def slurm(bench: Bench) -> None:
    hook = install(bench, "slurm")
    options = ["-g", "named", "-r", "300", "-c", "MessageTimeout=100", "-c", f"Prolog={hook}", "-c", f"TaskProlog={hook}"]
    steps = "for n in $(seq 30); do srun -J whole true; srun -J part --exact --gres=cards:1 true; done"
    in_cluster(bench, "slurm-cluster", [*options, "-c", "BatchStartTimeout=300"], f"sbatch -W --gres=cards:2 --wrap '{steps}'")
    kinds = {"/bin/true": "floor", "a step with all of the job's GPUs": "whole", "a step with a part": "part"}
    times = {name: statistics.median(map(float, (bench.folder / kind).read_text().split())) for name, kind in kinds.items()}
    compare("Slurm's TaskProlog, once in each new step", times, "/bin/true")


def controller_load(daemon: str, query: Case) -> None:
    stat = Path("/proc", subprocess.check_output(["/usr/bin/pgrep", "-ox", daemon], text=True).strip(), "stat")

    def busy_ms() -> float:
        return sum(map(int, stat.read_text().split()[13:15])) * 1000 / os.sysconf("SC_CLK_TCK")

    before, queries = busy_ms(), 5 * RUNS
    for _ in range(queries):
        query.once()
    print(f"A query costs {daemon} {(busy_ms() - before) / queries:.2f} ms of processor time\n")


class Inside:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def step(self, step: str, settings: str = "simulated", *before: Case) -> Case:
        words = [str(self.folder / "gpulock"), "--config", str(self.folder / f"{settings}.toml"), step]
        environment = dict(os.environ)
        if environment.get("SLURM_SCRIPT_CONTEXT") == "prolog_slurmd":
            environment["SLURM_SCRIPT_CONTEXT"] = f"{step}_slurmd"
        return Case(words, environment, list(before))

    def hyperfine(self, cases: dict[str, Case]) -> dict[str, float]:
        """A second opinion. It runs each command many times in a row, so the commands take turns in batches."""
        report, times = self.folder / "hyperfine.json", {name: list[float]() for name in cases}
        for name, case in list(cases.items()) * 10:
            prepare = [f"--prepare={shlex.join(step.words)}" for step in case.before]
            options = ["-N", "--style=none", "--warmup=3", "--runs=30", f"--export-json={report}", *prepare]
            subprocess.run([HYPERFINE, *options, shlex.join(case.words)], env=case.environment, check=True, capture_output=True)
            times[name] += json.loads(report.read_text())["results"][0]["times"]
        return {name: statistics.median(seconds) * 1000 for name, seconds in times.items()}

    def root_hooks(self, title: str, daemon: str, query: list[str], peers: dict[str, Case]) -> None:
        epilog = self.step("epilog")
        forget = Case(["/bin/sh", "-c", "rm -f /run/gpulock/devices-*"])
        cases = {
            "/bin/true": TRUE,
            "the bare query": Case(query, dict(os.environ)),
            "prolog, simulated": self.step("prolog", "simulated", epilog),
            "prolog, fresh sample": self.step("prolog", "sampled", epilog),
            "epilog": self.step("epilog", "simulated", epilog, self.step("prolog")),
            "epilog, reading energy": self.step("epilog", "sampled", epilog, self.step("prolog", "sampled")),
            **peers,
        }
        times = medians(cases, RUNS)
        cold = {
            "prolog, no sample, instant NVML": self.step("prolog", "sampled", epilog, forget),
            "prolog, no sample, slow NVML": self.step("prolog", "slow", epilog, forget),
            "slow NVML's bare start": Case([str(self.folder / "bare-start")]),
        }
        stale = self.step("prolog", "slow", epilog, self.step("prolog", "slow"), epilog, Case(["/bin/sleep", "2.1"]))
        times |= medians(cold, RUNS // 10) | medians({"prolog, stale sample, slow NVML": stale}, 5)
        compare(title, times, "prolog, simulated")
        compared = ["the bare query", "prolog, simulated", "prolog, fresh sample", *peers]
        if daemon == "sge_qmaster" and os.path.exists(HYPERFINE):
            compare(f"{title}, by hyperfine", self.hyperfine({name: cases[name] for name in compared}), "prolog, simulated")
        epilog.once()
        controller_load(daemon, cases["the bare query"])

    def grid_engine(self, baseline: str) -> None:
        job, peers = os.environ["JOB_ID"], {}
        if baseline:
            tools = self.folder / "tools"
            tools.mkdir()
            (tools / "qstat").symlink_to(QSTAT)
            (tools / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo 'GPU {n}: X'\n" for n in range(4)))
            (tools / "nvidia-smi").chmod(0o755)
            environment = {**os.environ, "PATH": f"{tools}:/usr/bin:/bin", "node_number": self.folder.name}
            unlock = Case(["/bin/sh", "-c", f"rm -fd /tmp/lock_{self.folder.name}_device*"])
            peers["prolog.sh"] = Case(["/bin/sh", baseline], environment, [unlock])
        self.root_hooks("Grid Engine's hooks", "sge_qmaster", [QSTAT, "-j", job, "-xml"], peers)
        if baseline:
            unlock.once()
        # Replayed, so that the peak is not qstat's own.
        answer, settings = self.folder / "answer", self.folder / "replayed.toml"
        answer.write_bytes(subprocess.check_output([QSTAT, "-j", job, "-xml"]))
        settings.write_text((self.folder / "sampled.toml").read_text() + f"qstat = 'sh -c \"cat {answer}\"'\n")
        print(f"The prolog's peak memory: {peak_megabytes(self.step('prolog', 'replayed').words):.1f} MB\n")

    def slurm(self) -> None:
        if os.environ["SLURM_SCRIPT_CONTEXT"] == "prolog_slurmd":
            query = ["/usr/bin/scontrol", "-d", "show", "job", os.environ["SLURM_JOB_ID"]]
            self.root_hooks("Slurm's Prolog and Epilog", "slurmctld", query, {})
            self.step("prolog").once()
        elif "SLURM_STEP_ID" in os.environ:
            TRUE.once()
            for kind, case in (("floor", TRUE), (os.environ["SLURM_JOB_NAME"], self.step("prolog"))):
                with (self.folder / kind).open("a") as times:
                    print(case.once(), file=times)
        else:
            cases = {"/bin/true": TRUE, "TaskProlog after Prolog": self.step("prolog")}
            compare("Slurm's TaskProlog", medians(cases, RUNS), "/bin/true")


if __name__ == "__main__":
    inside = Inside(Path(sys.argv[2]))
    if sys.argv[1] == "grid-engine":
        inside.grid_engine(sys.argv[3])
    else:
        inside.slurm()
