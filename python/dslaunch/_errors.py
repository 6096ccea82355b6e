"""The exceptions that this package raises. Their names are those that a user writes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dslaunch._report import Report


class Error(Exception):
    """The base of dslaunch's exceptions."""

    __module__ = "dslaunch"


class UsageError(Error, ValueError):
    """An option, a flag or a hostfile is wrong."""

    __module__ = "dslaunch"


class JobNotFound(Error, LookupError):
    """No job has this id or name, or several do."""

    __module__ = "dslaunch"


class LauncherError(Error):
    """dslaunch could not do what was asked, as when a node or the program cannot be found."""

    __module__ = "dslaunch"


class JobFailed(Error):
    """A job ended without success.

    `report` tells how. `traceback` is the culprit's, as text, if that is known.
    """

    __module__ = "dslaunch"

    def __init__(self, report: Report, traceback: str | None = None) -> None:
        super().__init__(report, traceback)
        self.report = report
        self.traceback = traceback or (report.cause.traceback if report.cause else None)

    def __str__(self) -> str:
        cause = self.report.cause
        if cause is None:
            return f"job {self.report.job_id} is {self.report.state}"
        details = self.traceback or "\n".join(f"  | {line}" for line in cause.last_lines)
        return f"{cause.message}\n{details}".rstrip()
