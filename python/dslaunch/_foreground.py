"""Runs a job that belongs to its caller: its output is shown there, and it ends with it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from dslaunch import _command
from dslaunch._log_line import LogLine, parse_log_line
from dslaunch._options import Path
from dslaunch._report import Report


def run_in_foreground(
    flags: Sequence[str],
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path | None,
    write_input: Callable[[IO[bytes]], None],
    sift: Callable[[LogLine], LogLine | None],
) -> Report:
    """Returns, or raises, only when the job is gone.

    If this process is killed instead, the launcher stops the job, because its reader has left.
    """
    with tempfile.TemporaryFile() as report_file:  # It has no name, so it cannot be left behind.
        descriptor = report_file.fileno()
        own_flags = ["--no-takeover", "--log-format=json", f"--report=/proc/self/fd/{descriptor}"]
        with _command.start(
            [*flags, *own_flags, "--", *command],
            stdin=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=cwd,
            pass_fds=[descriptor],
        ) as launcher:
            assert launcher.stdin and launcher.stdout
            relay = _Relay(launcher.stdout.fileno(), sift)
            try:
                pipe, launcher.stdin = launcher.stdin, None  # The thread closes it.
                threading.Thread(target=write_input, args=[pipe], daemon=True).start()
                relay.show_all()
                launcher.wait()
            except BaseException:
                _stop(launcher, relay)
                raise
        report_file.seek(0)
        reports = list(_documents(report_file.read().decode()))
    if not reports:
        raise _command.error_for(launcher.returncode, relay.complaint)
    _write(sys.stderr, relay.complaint.decode(errors="replace"))
    return Report.from_json(reports[-1])  # The launcher writes another if it changes its verdict.


class _Relay:
    """Copies the job's lines to sys.stdout and sys.stderr, which in a notebook are no files."""

    def __init__(self, descriptor: int, sift: Callable[[LogLine], LogLine | None]) -> None:
        self._descriptor = descriptor
        self._sift = sift
        self._unfinished = b""
        self.complaint = b""

    def read(self) -> bytes:
        return os.read(self._descriptor, 1 << 20)

    def show_all(self) -> None:
        while block := self.read():
            *texts, self._unfinished = (self._unfinished + block).split(b"\n")
            written = set()
            for text in texts:
                if (line := parse_log_line(text)) is None:
                    self.complaint += text + b"\n"
                elif line := self._sift(line):
                    stream = sys.stdout if line.stream == "stdout" else sys.stderr
                    _write(stream, f"{line}\n")
                    written.add(stream)
            for stream in filter(None, written):  # Once a block: a notebook's flush is slow.
                stream.flush()


def _write(stream: IO[str] | None, text: str) -> None:
    if stream is None:
        return
    try:
        stream.write(text)
    except UnicodeEncodeError as error:
        stream.write(text.encode(error.encoding, "backslashreplace").decode(error.encoding))


def _stop(launcher: subprocess.Popen[bytes], relay: _Relay) -> None:
    """The ranks get SIGTERM, and time to save. A further KeyboardInterrupt has them killed."""
    number = signal.SIGTERM
    while launcher.returncode is None:
        with contextlib.suppress(KeyboardInterrupt):
            launcher.send_signal(number)
            number = signal.SIGINT  # A prompt second SIGTERM would be taken for the same request.
            with contextlib.suppress(Exception):  # Showing may be what failed.
                relay.show_all()
            while relay.read():
                pass
            launcher.wait()


def _documents(text: str) -> Iterator[dict[str, object]]:
    with contextlib.suppress(json.JSONDecodeError):
        while text := text.lstrip():
            document, end = json.JSONDecoder().raw_decode(text)
            yield document
            text = text[end:]
