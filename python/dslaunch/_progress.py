"""A training script's reports of its steps. Under any other launcher, they do nothing."""

from __future__ import annotations

import atexit
import contextlib
import operator
import os
import socket
import struct
import threading
from typing import SupportsFloat, SupportsIndex

from dslaunch import _agent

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
    _reporter.send(_agent.frame(_agent.PROGRESS, operator.index(step), fields))


class _Reporter:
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
                self._socket = _agent.connect()
            if self._socket is not None:
                self._socket.sendall(frame, socket.MSG_NOSIGNAL)


_reporter = _Reporter()
os.register_at_fork(after_in_child=_reporter.reset)
atexit.register(_reporter.reset)
