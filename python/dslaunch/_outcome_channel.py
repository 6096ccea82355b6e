"""How a rank's value or exception gets back to the caller of `run`: as lines of its stdout.

That is the one way from every node to the launching machine, and only the job can write to it.
Each line is written in one piece that a pipe keeps whole, so other threads may print meanwhile.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import io
import os
import struct
import zlib

from dslaunch._log_line import LogLine

# Ends any line or progress bar that the rank has left open. It is blank, yet can be recognised.
_BREAK = "\t \t \t"
# A failure's summary quotes a rank's last lines as a terminal would leave them, and this wipes
# ours. The NUL that starts the line keeps it from being taken for a progress bar.
_WIPE = "\r "
_PIECE_BYTES = 2970  # With all that surrounds it, under PIPE_BUF.
_CHECKSUM = struct.Struct("!I")


class Kind(enum.IntEnum):
    UNFINISHED = 0
    VALUE = 1
    EXCEPTION = 2


def send_outcome(descriptor: int, token: str, rank: int, kind: Kind, data: bytes) -> None:
    """The last line tells the kind. Each has a checksum of the rank and all its lines so far."""
    checksum = rank
    for start in range(0, len(data), _PIECE_BYTES):
        end = start + _PIECE_BYTES
        piece = bytes([kind if end >= len(data) else Kind.UNFINISHED]) + data[start:end]
        checksum = zlib.crc32(piece, checksum)
        text = base64.b64encode(_CHECKSUM.pack(checksum) + piece).decode()
        _write(descriptor, f"{_BREAK}\n\0{token}{text}{_WIPE}\n".encode())


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # The function, or a child of it, has changed the pipe's mode.
            os.set_blocking(descriptor, True)


@dataclasses.dataclass
class _Arrival:
    checksum: int
    data: io.BytesIO = dataclasses.field(default_factory=io.BytesIO)
    kind: Kind = Kind.UNFINISHED
    is_damaged: bool = False
    open_line: str = ""

    def add(self, text: str) -> None:
        try:
            line = base64.b64decode(text)
        except ValueError:
            line = b""
        piece = line[_CHECKSUM.size :]
        self.checksum = zlib.crc32(piece, self.checksum)
        self.is_damaged |= not piece or not line.startswith(_CHECKSUM.pack(self.checksum))
        if not self.is_damaged:
            self.kind = Kind(piece[0])
            self.data.write(piece[1:])


class Outcomes:
    """Picks the latest attempt's outcomes out of a job's output."""

    def __init__(self, token: str) -> None:
        self._opening = f"\0{token}"
        self._attempt: int | None = None
        self._arrivals: dict[int, _Arrival] = {}

    def sift(self, line: LogLine) -> LogLine | None:
        """Returns what is left of the line to be shown."""
        if line.stream != "stdout" or line.rank is None:
            return line
        if line.attempt != self._attempt:
            self._attempt, self._arrivals = line.attempt, {}
        arrival = self._arrivals.get(line.rank)
        whole = (arrival.open_line if arrival else "") + line.text
        if self._opening not in whole:
            if not line.text.endswith(_BREAK):
                return line
            text = line.text.removesuffix(_BREAK)
            return dataclasses.replace(line, text=text) if text else None
        if arrival is None:
            arrival = self._arrivals[line.rank] = _Arrival(checksum=line.rank)
        arrival.open_line = whole if line.partial else ""
        if not line.partial:
            arrival.add(whole.partition(self._opening)[2].rstrip())
        return None

    def take(self, attempt: int, rank: int, kind: Kind) -> bytes | None:
        """Returns the rank's outcome if all of it has come, and it is of this kind."""
        arrival = self._arrivals.pop(rank, None) if attempt == self._attempt else None
        return arrival.data.getvalue() if arrival and arrival.kind == kind else None
