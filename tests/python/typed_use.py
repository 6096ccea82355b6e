"""A user's code, which scripts/lint checks with mypy --strict. It is never run.

mypy fails on an `ignore` that is not needed, so each of those is a mistake that it must find.
"""

from datetime import timedelta
from pathlib import Path

import dslaunch
from typing_extensions import assert_type


def train(rate: float, name: str) -> dict[str, float]:
    return {name: rate}


def functions() -> None:
    assert_type(dslaunch.run(train, (0.1, "a"), nproc=2), list[dict[str, float]])
    assert_type(dslaunch.run(lambda: 1, nproc="gpu", timeout=timedelta(hours=1)), list[int])
    dslaunch.run(train, ("a", 0.1))  # type: ignore[arg-type]
    dslaunch.run(train)  # type: ignore[arg-type]
    dslaunch.run(lambda: 1, nprocs=2)  # type: ignore[call-overload]


def jobs() -> None:
    shared: dslaunch.Options = {"hostfile": Path("hosts"), "env": {"MODE": "fast"}}
    job = dslaunch.launch("train.py", ["--rate", 0.1, Path("data")], **shared)
    for line in job.logs(follow=True, rank=range(2)):
        assert_type(line.rank, int | None)
    try:
        assert_type(job.wait(60).check().ranks[0].progress, dslaunch.Progress | None)
    except dslaunch.JobFailed as failure:
        assert_type(failure.report.cause, dslaunch.Cause | None)
    dslaunch.launch("train.py", nproc="all")  # type: ignore[arg-type]
    job.status().state = "running"  # type: ignore[misc]
    dslaunch.start("train.py")  # type: ignore[attr-defined]
