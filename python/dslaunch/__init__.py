"""What a training script can tell dslaunch. Under any other launcher, it all does nothing."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import operator
import os
import signal
import socket
import struct
import sys
import threading
from typing import SupportsFloat, SupportsIndex

__all__ = ["enable_stacks", "report_progress"]

# The frames of launcher/wire/frames/rank_frame.h.
_VERSION = 1
_HELLO = 1
_PROGRESS = 2
_HEADER = struct.Struct("=BBqq")
_SIZE = struct.Struct("=I")

_MAX_VALUES = 64


def report_progress(step: SupportsIndex, **values: SupportsFloat) -> None:
    """Reports this rank's step, and up to 64 numbers such as `loss`.

    A report counts as a sign of life for --hang-timeout, and the latest is shown by
    `dslaunch status`. Give `compute_seconds`, the time of one step's own work without the wait for
    peers, to be warned of a slow rank. It waits for no answer, and a lost launcher is no error.
    """
    if len(values) > _MAX_VALUES:
        raise ValueError(f"report_progress takes {_MAX_VALUES} values at most, got {len(values)}")
    if "DSLAUNCH_SOCKET" not in os.environ:
        return
    fields = []
    for name, value in values.items():
        try:
            fields += [name.encode(), struct.pack("=d", value)]
        except struct.error:
            raise TypeError(f"report_progress: {name} must be a number, got {value!r}") from None
    _agent.send(_frame(_PROGRESS, operator.index(step), fields))


def enable_stacks() -> bool:
    """Lets dslaunch ask Python's fault handler for this process's stack, with SIGURG.

    It is needed only where dslaunch cannot read the stack by itself, and `dslaunch stacks` then
    says so. Returns False outside dslaunch, or if the script has its own handler for SIGURG.
    """
    folder = os.environ.get("DSLAUNCH_STACK_DIR")
    if not folder or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
        return False
    path = os.path.join(folder, f"stack-v1-{os.getpid()}")
    try:
        answers = open(path, "ab")  # noqa: SIM115 - the fault handler keeps it open.
    except OSError:
        return False
    faulthandler.register(signal.SIGURG, answers, all_threads=False)
    return True


def _frame(code: int, number: int, fields: list[bytes]) -> bytes:
    body = _HEADER.pack(_VERSION, code, number, 0)
    body += b"".join(_SIZE.pack(len(field)) + field for field in fields)
    return _SIZE.pack(len(body)) + body


class _Agent:
    """One process's connection to its node's agent. It is tried once, at the first report."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self.reset()

    def reset(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None
        self._was_tried = False
        # A signal handler may report in the middle of a report.
        self._lock = threading.RLock()

    def send(self, frame: bytes) -> None:
        with self._lock, contextlib.suppress(OSError, KeyError):
            if not self._was_tried:
                self._was_tried = True
                self._socket = self._connect()
            if self._socket is not None:
                self._socket.sendall(frame, socket.MSG_NOSIGNAL)

    @staticmethod
    def _connect() -> socket.socket | None:
        attempt = os.environ["DSLAUNCH_ATTEMPT"].encode()
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(None)
            agent.connect(os.environ["DSLAUNCH_SOCKET"])
            hello = _frame(_HELLO, int(os.environ["DSLAUNCH_RANK"]), [attempt])
            agent.sendall(hello, socket.MSG_NOSIGNAL)
            with agent.makefile("rb") as replies:
                reply = replies.read(int.from_bytes(replies.read(_SIZE.size), sys.byteorder))
            return agent.dup() if reply.startswith(bytes([_VERSION, 0])) else None


_agent = _Agent()
os.register_at_fork(after_in_child=_agent.reset)
atexit.register(_agent.reset)
