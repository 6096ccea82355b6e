"""A tree of processes, and what it uses, from /proc."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable
from pathlib import Path


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    found = [pid]
    for parent in found:
        with contextlib.suppress(OSError):  # It has just ended.
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def kill_family(pid: int) -> None:
    """All are stopped first, or a deputy would take over from its dslaunch."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for member in family(pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, number)


def megabytes(pids: Iterable[int], field: str) -> float:
    """`Rss` counts a shared page in full for each process, and `Pss` divides it among them."""
    total = 0
    for pid in pids:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        total += int(re.findall(rf"^{field}: +(\d+) kB", rollup, re.MULTILINE)[0])
    return total * 1024 / 1e6


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of the threads that are alive. Unlike /proc/PID/stat, this is exact to the nanosecond."""
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
