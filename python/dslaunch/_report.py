"""A job's report, as docs/reference.md describes it.

A later launcher may add fields, kinds and states. So those are plain strings, and `Report.raw`
has everything. What a launcher leaves out is None, or empty.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from dslaunch._errors import JobFailed

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Cause:
    """The one event that ended a job or an attempt. `rank` is the culprit, if there is one."""

    kind: str
    message: str
    rank: int | None = None
    candidates: tuple[int, ...] = ()
    host: str | None = None
    exception: str | None = None
    last_lines: tuple[str, ...] = ()
    traceback: str | None = None


@dataclass(frozen=True)
class Progress:
    """The latest step of a job or a rank. A value that is not finite is None.

    So is the step of a job that has printed only a loss.
    """

    step: int | None = None
    total: int | None = None
    steps_per_second: float | None = None
    values: Mapping[str, float | None] = field(default_factory=dict, hash=False)
    age_seconds: float | None = None
    stale: bool = False
    source: str | None = None


@dataclass(frozen=True)
class Usage:
    """What a running rank and its descendants use."""

    cpu_cores: float
    memory_bytes: int
    gpu_percent: float | None = None
    gpu_memory_bytes: int | None = None
    paused: bool = False


@dataclass(frozen=True)
class Rank:
    """One process of the latest attempt."""

    rank: int
    local_rank: int
    host: str
    state: str
    seconds: float = 0.0
    pid: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    progress: Progress | None = None
    usage: Usage | None = None


@dataclass(frozen=True)
class Attempt:
    """One start of all ranks. They count from 1."""

    attempt: int
    world_size: int
    node_count: int
    seconds: float = 0.0
    exit_code: int | None = None
    cause: Cause | None = None
    warm_ranks: int = 0
    start_seconds: float | None = None
    first_step_seconds: float | None = None
    last_step_seconds: float | None = None
    training_seconds: float | None = None
    lost_seconds: float | None = None
    repeated_steps: int | None = None


@dataclass(frozen=True)
class Training:
    """How much of a job's time went into steps that it kept."""

    seconds: float
    share: float
    is_upper_bound: bool = False


@dataclass(frozen=True)
class Report:
    """How a job stands, or how it ended. `exit_code` is None until it has."""

    job_id: str
    state: str
    name: str | None = None
    exit_code: int | None = None
    cause: Cause | None = None
    note: str | None = None
    command: tuple[str, ...] = ()
    started_at: datetime | None = None
    seconds: float = 0.0
    world_size: int = 0
    node_count: int = 0
    attempts: int = 0
    log_dir: str | None = None
    progress: Progress | None = None
    training: Training | None = None
    history: tuple[Attempt, ...] = field(default=(), repr=False)
    ranks: tuple[Rank, ...] = field(default=(), repr=False)
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Report:
        """Reads the parsed JSON of `--report` or `dslaunch status --json`."""
        job_id = data.get("job_id") or ""  # A job whose flags were refused never got one.
        state = data.get("state") or data.get("status")
        return _from_fields(cls, {**data, "job_id": job_id, "state": state, "raw": data})

    def check(self) -> Report:
        """Raises JobFailed unless the job has succeeded. Returns this report."""
        if self.exit_code != 0:
            raise JobFailed(self)
        return self


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))  # Python 3.10 knows no Z.


_READERS: dict[str, Callable[[Any], object]] = {
    "cause": lambda data: _from_fields(Cause, data),
    "history": lambda data: _from_fields(Attempt, data),
    "progress": lambda data: _from_fields(Progress, data),
    "training": lambda data: _from_fields(Training, data),
    "usage": lambda data: _from_fields(Usage, data),
    "ranks": lambda data: _from_fields(Rank, data),
    "started_at": parse_time,
}


def _from_fields(record: type[_Record], data: Mapping[str, Any]) -> _Record:
    values = {}
    for name in (each.name for each in dataclasses.fields(record)):  # type: ignore[arg-type]
        if (value := data.get(name)) is not None:
            read: Callable[[Any], object] = _READERS.get(name, lambda plain: plain)
            values[name] = tuple(map(read, value)) if isinstance(value, list) else read(value)
    return record(**values)
