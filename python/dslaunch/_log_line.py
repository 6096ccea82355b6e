"""One line of a job's output, as `--log-format json` writes it."""

from __future__ import annotations

import base64
import itertools
import json
import socket
from dataclasses import dataclass
from datetime import datetime

from dslaunch._report import parse_time


@dataclass(frozen=True)
class LogLine:
    """What a rank printed, or dslaunch said. `str` gives it with its tag.

    Attributes:
        text: Without the line's end.
        stream: `stdout`, `stderr`, or `launcher`, which has a `level` and no rank.
        ranks: All that printed it: more than `rank` only under `--dedup`.
        partial: The line goes on in the next from this rank and stream.
        exact_bytes: What was printed, if that was not UTF-8.
    """

    text: str
    stream: str
    time: datetime
    rank: int | None = None
    ranks: tuple[int, ...] = ()
    host: str | None = None
    attempt: int | None = None
    level: str | None = None
    partial: bool = False
    exact_bytes: bytes | None = None

    def __str__(self) -> str:
        if self.rank is None:
            return f"dslaunch: {'warning: ' * (self.level == 'warning')}{self.text}"
        if len(self.ranks) > 1:
            return f"[ranks {_as_ranges(self.ranks)}] {self.text}"
        here = socket.gethostname()
        is_here = self.host in (None, "localhost", here, here.partition(".")[0])
        return f"[rank {self.rank}{'' if is_here else f' {self.host}'}] {self.text}"


def parse_log_line(line: bytes) -> LogLine | None:
    """None for plain text, which dslaunch writes only when it fails outside a job."""
    try:
        data = json.loads(line)
        rank = data.get("rank")
        return LogLine(
            text=data["text"],
            stream=data["stream"],
            time=parse_time(data["time"]),
            rank=rank,
            ranks=tuple(data.get("ranks") or ([] if rank is None else [rank])),
            host=data.get("host"),
            attempt=data.get("attempt"),
            level=data.get("level"),
            partial=data.get("partial", False),
            exact_bytes=base64.b64decode(data["base64"]) if "base64" in data else None,
        )
    except (ValueError, KeyError, AttributeError):
        return None


def _as_ranges(ranks: tuple[int, ...]) -> str:
    runs = itertools.groupby(enumerate(sorted(ranks)), key=lambda pair: pair[1] - pair[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
