"""Runs the `dslaunch` command, and turns its complaints into exceptions."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence

from dslaunch._binary import find_binary
from dslaunch._errors import Error, LauncherError, UsageError
from dslaunch._options import Path

_USAGE_STATUS = 2


def start(
    words: Sequence[str],
    *,
    stdin: int = subprocess.DEVNULL,
    stderr: int = subprocess.PIPE,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only the caller, who decides what ends."""
    try:
        return subprocess.Popen(
            [find_binary(), *words],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=env,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except OSError as error:
        raise LauncherError(f"cannot start dslaunch: {error}") from error


def complete(words: Sequence[str], timeout: float | None = None) -> tuple[int, bytes, bytes]:
    """Returns the status, stdout and stderr of a command that may be killed at any time."""
    with start(words) as process:
        try:
            output, complaint = process.communicate(timeout=timeout)
        finally:
            process.kill()
            process.wait()
    return process.returncode, output, complaint


def output_of(words: Sequence[str], usage_error: type[Error] = UsageError) -> str:
    status, output, complaint = complete(words)
    if status != 0:
        raise error_for(status, complaint, usage_error)
    return output.decode(errors="replace")


def error_for(status: int, complaint: bytes, usage_error: type[Error] = UsageError) -> Error:
    lines = complaint.decode(errors="replace").splitlines()
    text = "\n".join(line.removeprefix("dslaunch: ") for line in lines)
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    kind = usage_error if status == _USAGE_STATUS else LauncherError
    return kind(text if text and status > 0 else f"dslaunch {ending}\n{text}".rstrip())
