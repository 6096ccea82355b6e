"""Jobs that run in the background."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from dslaunch import _command
from dslaunch._errors import JobNotFound, UsageError
from dslaunch._log_line import LogLine, parse_log_line
from dslaunch._options import (
    Options,
    Path,
    Time,
    Word,
    as_flags,
    as_word,
    as_words,
    environment_for,
    flags_for,
)
from dslaunch._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

_PRINTED_ID = re.compile(rb"(\d{8}-\d{6}-\w+)\n")


@dataclass(frozen=True)
class Job:
    """A job, by its id. It runs on when this object, or this process, is gone."""

    id: str

    def status(self) -> Report:
        """Returns how the job stands now."""
        return _status_of(self.id)

    def wait(self, timeout: float | timedelta | None = None) -> Report:
        """Returns the report once the job has ended, in whatever way. See `Report.check`.

        Raises TimeoutError after `timeout` seconds. That, like Ctrl-C, leaves the job running.
        """
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        try:
            status, _, complaint = _command.complete(["wait", self.id], seconds)
        except subprocess.TimeoutExpired:
            if (report := self.status()).exit_code is not None:
                return report
            raise TimeoutError(f"job {self.id} is still {report.state} after {seconds} s") from None
        # The status may be the job's or the command's own, and only the report can tell.
        if (report := self.status()).exit_code is None:
            raise _command.error_for(status, complaint)
        return report

    def stop(self) -> Report:
        """Sends the ranks SIGTERM, and waits for the job's end. A second call kills them."""
        _command.output_of(["stop", self.id], JobNotFound)
        return self.status()

    def stacks(self) -> str:
        """Tells where each rank is, in words for a person."""
        return _command.output_of(["stacks", self.id], JobNotFound)

    def logs(
        self,
        *,
        follow: bool = False,
        rank: int | Iterable[int] | None = None,
        tail: int | None = None,
        attempt: int | None = None,
        since: Time | None = None,
        grep: str | None = None,
    ) -> Generator[LogLine, None, None]:
        """Yields the ranks' output and dslaunch's own messages. You may leave off at any time.

        Args:
            follow: Go on until the job ends.
            rank: Only the lines of this rank, or these.
            tail: Start with this many of the last lines.
            attempt: Only the lines of this attempt, from 1.
            since: Only lines that are at most this old: seconds, a timedelta or "10m".
            grep: Only lines that match this regular expression.
        """
        ranks = ",".join(as_words(rank, "rank")) if isinstance(rank, Iterable) else rank
        flags = as_flags(rank=ranks, tail=tail, attempt=attempt, since=since, grep=grep)
        words = ["logs", self.id, "--json", *["--follow"] * follow, *flags]
        complaint = b""
        with _command.start(words, stderr=subprocess.STDOUT) as process:
            try:
                for text in process.stdout or ():
                    if line := parse_log_line(text):
                        yield line
                    else:
                        complaint += text
                process.wait()
            finally:
                process.kill()
                process.wait()
        if process.returncode != 0:
            self.status()  # Raises the better error if the job's record is gone.
            raise _command.error_for(process.returncode, complaint)


def launch(program: Path, args: Sequence[Word] = (), **options: Unpack[Options]) -> Job:
    """Starts a job in the background, as `dslaunch --detach` does, and waits until its ranks start.

    Args:
        program: A Python script or an executable. For a module, add `flags=["--module"]`.
        args: The program's arguments. No shell sees them.
        options: nproc, hostfile, num_nodes, name, env, cwd, max_restarts, timeout, hang_timeout,
            log_dir and flags. See `Options`.

    Raises:
        UsageError: An option is wrong.
        LauncherError: The job could not start.
    """
    words = ["--detach", *flags_for(options), "--", as_word(program), *as_words(args, "args")]
    with _command.start(words, env=environment_for(options), cwd=options.get("cwd")) as process:
        try:
            output, notices = process.communicate()
        except BaseException:
            # Nobody would know of this job. If the signal comes too late, its id is printed.
            process.terminate()
            if started := _PRINTED_ID.fullmatch(process.communicate()[0]):
                Job(started[1].decode()).stop()
            raise
    if process.returncode != 0:
        raise _command.error_for(process.returncode, notices)
    if not (started := _PRINTED_ID.fullmatch(output)):
        raise UsageError(f"these flags start no job:\n{output.decode(errors='replace')}".rstrip())
    print(notices.decode(errors="replace"), end="", file=sys.stderr)
    return Job(started[1].decode())


def find_job(job: str) -> Job:
    """Finds a job of yours by its name, by a unique part of its id, or as "last".

    Raises JobNotFound unless that is exactly one job.
    """
    return Job(_status_of(job).job_id)


def list_jobs() -> list[Report]:
    """Returns a report, without ranks, of each job of yours: the running first, newest first."""
    return [Report.from_json(job) for job in json.loads(_command.output_of(["ps", "--json"]))]


def _status_of(job: str) -> Report:
    if not job or job.startswith("-"):
        raise JobNotFound(f"{job!r} is no job's id or name; list_jobs() has those")
    return Report.from_json(json.loads(_command.output_of(["status", job, "--json"], JobNotFound)))
