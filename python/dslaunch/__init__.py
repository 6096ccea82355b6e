"""Starts and follows distributed jobs, and lets their ranks report progress.

`run` calls a function on every rank and returns the values. `launch` starts a program in the
background, as a `Job`. `report_progress` is for the training script itself.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from dslaunch._progress import report_progress
from dslaunch._stacks import enable_stacks

__all__ = [
    "Attempt",
    "Cause",
    "Error",
    "Job",
    "JobFailed",
    "JobNotFound",
    "LauncherError",
    "LogLine",
    "Options",
    "Progress",
    "Rank",
    "Report",
    "Training",
    "Usage",
    "UsageError",
    "enable_stacks",
    "find_job",
    "launch",
    "list_jobs",
    "report_progress",
    "run",
]

if TYPE_CHECKING:
    from dslaunch._errors import Error, JobFailed, JobNotFound, LauncherError, UsageError
    from dslaunch._jobs import Job, find_job, launch, list_jobs
    from dslaunch._log_line import LogLine
    from dslaunch._options import Options
    from dslaunch._report import Attempt, Cause, Progress, Rank, Report, Training, Usage
    from dslaunch._run import run
else:
    # Every rank of a training script imports this package, and needs none of these.
    _LAZY_MODULES = {
        "_errors": ("Error", "JobFailed", "JobNotFound", "LauncherError", "UsageError"),
        "_jobs": ("Job", "find_job", "launch", "list_jobs"),
        "_log_line": ("LogLine",),
        "_options": ("Options",),
        "_report": ("Attempt", "Cause", "Progress", "Rank", "Report", "Training", "Usage"),
        "_run": ("run",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _LAZY_MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
