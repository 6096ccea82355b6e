"""A standby as a process: its name, its priority, what it holds, and how it starts over."""

from __future__ import annotations

import _thread
import os
import time

import _dslaunch_agent as agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_SIGKILL = 9
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def _words_of(name: str) -> list[bytes]:
    return (agent.read(f"/proc/self/{name}") or b"").split(b"\0")[:-1]


def _kill_children(parent: int) -> None:
    try:
        threads = os.listdir(f"/proc/{parent}/task")
    except OSError:
        return
    for thread in threads:
        for child in map(
            int, (agent.read(f"/proc/{parent}/task/{thread}/children") or b"").split()
        ):
            _kill_children(child)
            try:
                os.kill(child, _SIGKILL)
                os.waitpid(child, 0)
            except OSError:
                continue


class Origin:
    """How this process was started, from before an import could change it."""

    def __init__(self) -> None:
        self.argv = _words_of("cmdline")
        self._variables = parse_variables(_words_of("environ"))
        self._folder = os.getcwd()
        self._umask = os.umask(0)
        os.umask(self._umask)

    def start_over(self, variables: dict[bytes, bytes]) -> NoReturn:
        """With `variables` on top of those that it was given."""
        _kill_children(os.getpid())
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            os.closerange(max(descriptor, 3), descriptor + 1)
        os.chdir(self._folder)
        os.umask(self._umask)
        os.execve(self.argv[0], self.argv, self._variables | variables)


def parse_variables(entries: list[bytes]) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries)}


def swap_setting(name: str, value: bytes) -> bytes:
    """Returns what /proc/self/NAME held. Not every container lets it be written."""
    before = (agent.read(f"/proc/self/{name}") or b"").rstrip(b"\n")
    try:
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(value)
    except OSError:
        pass
    return before


def _may_leave_idle_policy() -> bool:
    """The kernel allows it to those who may lower their nice value (sched(7))."""
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    try:
        os.setpriority(os.PRIO_PROCESS, 0, nice - 1)
    except OSError:
        return False
    os.setpriority(os.PRIO_PROCESS, 0, nice)
    return True


def _set_policy(policy: int) -> None:
    for thread in os.listdir("/proc/self/task"):
        try:
            os.sched_setscheduler(int(thread), policy, os.sched_param(0))
        except OSError:
            continue


def give_way() -> None:
    """Takes the lowest priority from which there is a way back. The keeper ends it."""
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        _set_policy(os.SCHED_IDLE if _may_leave_idle_policy() else os.SCHED_BATCH)


def await_free_core() -> None:
    """The batch policy has a full share of a core, so such a process gives way by itself."""
    while (
        os.sched_getscheduler(0) == os.SCHED_BATCH
        and os.sched_getscheduler(os.getppid()) == os.SCHED_OTHER
    ):
        load = (agent.read("/proc/loadavg") or b"").split()
        if len(load) < 4 or int(load[3].partition(b"/")[0]) <= (os.cpu_count() or 1):
            return
        time.sleep(0.01)


def stop_giving_way() -> None:
    if os.sched_getscheduler(os.getppid()) == os.SCHED_OTHER:
        _set_policy(os.SCHED_OTHER)


def find_burden() -> str:
    """What this process has that it must not keep while it waits. Reads like "opens the GPU"."""
    held = [os.fsdecode(agent.read("/proc/self/maps") or b"")]
    held += (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    if any(device in text for text in held for device in _GPU_DEVICES):
        return "opens the GPU"
    if _thread._count() > 0:
        return "starts a thread"
    return "starts a process" if has_children() else ""


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
