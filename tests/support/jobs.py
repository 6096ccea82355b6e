"""Runs the real dslaunch binary and watches the processes that it starts."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DSLAUNCH_BUILD_DIR", ROOT / "build"))
DSLAUNCH = BUILD / "bin" / "dslaunch"
# Where the scripts install things.
CACHE = Path(
    os.environ.get("DSLAUNCH_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dslaunch"
)

# Only a hung job meets this; it says nothing about speed.
DEADLINE = 120

MARKER = "TEST_JOB_MARKER"
INHERITED = (
    "LANG",
    "LC_ALL",
    "TMPDIR",
    "USER",
    "LOGNAME",
    "ASAN_OPTIONS",
    "UBSAN_OPTIONS",
    "TSAN_OPTIONS",
)


def wait_until(condition, what, deadline=DEADLINE):
    """Returns the condition's first true value."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < deadline, f"gave up waiting until {what}"
        # Some conditions read all of /proc, and the other tests can use that time.
        time.sleep(0.01 if waited < 1 else 0.04)
    return value


def _stat(pid):
    """The fields of /proc/PID/stat after the name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def state_of(pid):
    """The kernel's letter: R, S, T and so on."""
    return _stat(pid)[0]


def parent_of(pid):
    return int(_stat(pid)[1])


def variable_of(pid, name):
    """From the environment that the process was started with. None if it is gone."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
        _, found, rest = (b"\0" + file.read()).partition(f"\0{name}=".encode())
        if found:
            return rest.partition(b"\0")[0].decode()
    return None


def marked_processes(marker):
    """The live processes that inherited the marker, however far they wandered."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if variable_of(pid, MARKER) == marker]


def free_port():
    """Below the kernel's own range, so that no outgoing connection takes it in the meantime."""
    while True:
        port = random.SystemRandom().randrange(10000, 20000)
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(("127.0.0.1", port))
            return port


@dataclass
class Result:
    code: int
    out: bytes
    err: bytes

    @property
    def stdout(self):
        return self.out.decode(errors="replace")

    @property
    def stderr(self):
        return self.err.decode(errors="replace")


class Job:
    """A started dslaunch. Its output goes to files, unless Popen arguments say otherwise."""

    def __init__(self, argv, folder, environment, **popen):
        self.marker = uuid.uuid4().hex
        self._out = folder / f"{self.marker}.out"
        self._err = folder / f"{self.marker}.err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": folder}
            self.process = subprocess.Popen(
                [word if isinstance(word, bytes) else str(word) for word in argv],
                env=environment | {MARKER: self.marker},
                **(defaults | popen),
            )

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    def wait_for_stdout(self, text, count=1):
        def seen():
            ended = self.process.poll() is not None
            if self.stdout.count(text) >= count:
                return True
            assert not ended, f"the job ended before printing {text!r}:\n{self.stderr}"
            return False

        wait_until(seen, f"stdout shows {text!r} {count} times")

    def processes(self, name=None):
        """The pids of this job's processes, or of those with this name."""

        def is_named(pid):
            with contextlib.suppress(OSError):
                return Path(f"/proc/{pid}/comm").read_text().strip() == name

        return [pid for pid in marked_processes(self.marker) if name is None or is_named(pid)]

    def pid_of_rank(self, rank, name):
        (pid,) = (pid for pid in self.processes(name) if variable_of(pid, "RANK") == str(rank))
        return pid

    def wait(self, deadline=DEADLINE):
        self.process.wait(deadline)
        return Result(self.process.returncode, self._out.read_bytes(), self._err.read_bytes())

    def wait_until_gone(self):
        wait_until(lambda: not self.processes(), "nothing of the job is left")

    def destroy(self):
        # All are stopped first, or a deputy would take over.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        self.process.kill()
        self.process.wait()


class Launcher:
    """Starts jobs in a scratch folder, with an environment that the test machine cannot colour."""

    def __init__(self, folder):
        self.folder = folder
        self.jobs = []
        self.environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.environment |= {
            "HOME": str(folder / "home"),
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        }
        (folder / "home").mkdir()

    def start(self, *args, env=None, command=(DSLAUNCH,), **popen):
        job = Job([*command, *args], self.folder, self.environment | (env or {}), **popen)
        self.jobs.append(job)
        return job

    def run(self, *args, deadline=DEADLINE, **options):
        """Runs a job to its end, and checks that it left nothing behind."""
        job = self.start(*args, **options)
        result = job.wait(deadline)
        assert job.processes() == [], "dslaunch returned before all of its processes were gone"
        return result

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())
