"""What the groups share: the programs, the peers, and nodes to run on."""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .timing import Case

PROJECT = Path(__file__).resolve().parents[2]
TRUE = Case(["/bin/true"])
FLOCK = ["/usr/bin/flock", "/run/lock/bench"]
TASK_SPOOLER = "/usr/bin/tsp"
SLOW_NVML = ["node start_ms 200", "node call_ms 1"]
# Says that it runs, and ends on a line of input.
HOLD = ["/bin/sh", "-c", 'echo "$0"; read line']


class Bench:
    def __init__(self, folder: Path, programs: Path, prolog: Path | None, wrapper: Path | None) -> None:
        self.folder = folder
        folder.chmod(0o755)
        for program in ("gpulock", "gpulock-probe"):
            shutil.copy(programs / program, folder)
        self.gpulock = str(folder / "gpulock")
        self.prolog = prolog and prolog.resolve()
        self.wrapper = wrapper and ["/bin/bash", str(wrapper.resolve())]
        self.numbers = itertools.count()

    def node(self, setting: str) -> list[str]:
        """gpulock on a node with pools of its own."""
        number = next(self.numbers)
        settings = self.folder / f"{number}.toml"
        settings.write_text(f"pool = '/run/lock/pool{number}'\njob_pool = '/run/jobs{number}'\n{setting}\n")
        return [self.gpulock, "--config", str(settings)]

    def driver(self, model: str, *changes: str) -> str:
        """The setting for an NVML double of one of tests/nvml/nodes."""
        folder = self.folder / f"nvml{next(self.numbers)}"
        library = subprocess.check_output([PROJECT / "tests/nvml/install", folder, model, *changes], text=True)
        return f"nvml_library = '{library.strip()}'"

    def bare_start(self, driver: str) -> Case:
        """A program that only starts the NVML of a setting from `driver`."""
        library, program = Path(driver.split("'")[1]), self.folder / "bare-start"
        source = "int nvmlInit_v2(void); int main(void) { return nvmlInit_v2(); }"
        link = [f"-L{library.parent}", f"-l:{library.name}", f"-Wl,-rpath,{library.parent}"]
        subprocess.run(["cc", "-x", "c", "-", "-o", program, *link], input=source, text=True, check=True)
        return Case([str(program)])

    @contextlib.contextmanager
    def spooler(self, slots: int) -> Iterator[dict[str, str] | None]:
        """The environment for a task-spooler daemon of its own, if that is installed."""
        if not os.path.exists(TASK_SPOOLER):
            yield None
            return
        environment = {"PATH": "/usr/bin:/bin", "TS_SOCKET": f"/run/spooler{next(self.numbers)}", "TS_MAXFINISHED": "10"}
        Case([TASK_SPOOLER, "-S", str(slots)], environment).once()
        try:
            yield environment
        finally:
            Case([TASK_SPOOLER, "-K"], environment).once()


def case(program: list[str], arguments: str) -> Case:
    return Case([*program, *shlex.split(arguments)])


def as_user(number: int) -> list[str]:
    """Runs a command as one of many users. They have no names, so look-ups cost what a directory service's do."""
    return ["/usr/bin/setpriv", f"--reuid={50000 + number}", f"--regid={50000 + number}", "--clear-groups"]


class Holders(contextlib.AbstractContextManager["Holders"]):
    """Commands that share one input and one output."""

    def __init__(self) -> None:
        self.input, self.release_end = os.pipe()
        started, self.output = os.pipe()
        self.started = os.fdopen(started, "rb")
        self.processes: list[subprocess.Popen[bytes]] = []

    def add(self, words: list[str], environment: dict[str, str] | None = None, errors: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        self.processes.append(
            subprocess.Popen(
                words, stdin=self.input, stdout=self.output, stderr=errors, env=environment or TRUE.environment, process_group=0
            )
        )
        return self.processes[-1]

    def hold(self, words: list[str], count: int = 1, environment: dict[str, str] | None = None) -> None:
        """Starts commands that end in HOLD, and waits until each runs."""
        for _ in range(count):
            self.add([*words, *HOLD], environment)
            while self.started.readline() != b"/bin/sh\n":
                pass

    def queue(self, words: list[str]) -> None:
        """Starts a command that has to wait, and waits until it says so."""
        waiter = self.add(words, errors=subprocess.PIPE)
        assert waiter.stderr
        with waiter.stderr:
            waiter.stderr.readline()

    def release_one(self) -> None:
        os.write(self.release_end, b"\n")

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for end in (self.input, self.release_end, self.output):
            os.close(end)
        self.started.close()
