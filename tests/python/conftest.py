"""Here `dslaunch` is the Python package, and `launcher` what other tests call by that name."""

import contextlib
import os
import signal
import uuid

import pytest
from support.jobs import DSLAUNCH, MARKER, ROOT, marked_processes


@pytest.fixture
def launcher(dslaunch):
    """For a caller that is a process of its own."""
    dslaunch.environment |= {
        "PATH": f"{DSLAUNCH.parent}:{dslaunch.environment['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    return dslaunch


@pytest.fixture
def processes(launcher, monkeypatch):
    """Makes the test itself the caller. Returns a function that lists what it has started."""
    marker = uuid.uuid4().hex
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in (launcher.environment | {MARKER: marker}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(launcher.folder)
    yield lambda: marked_processes(marker)
    for number in (signal.SIGSTOP, signal.SIGKILL):  # All are stopped first, or one takes over.
        for pid in marked_processes(marker):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
