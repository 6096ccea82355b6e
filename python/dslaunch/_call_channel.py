"""How the call of `run` gets to the ranks, with no file and no port of its own.

The caller writes it to the job's standard input, which rank 0 reads. Rank 0 puts it in the job's
store for the others. A restart goes on reading where the last attempt stopped, perhaps halfway
through, so the caller writes copy after copy, and each starts with a line that can be found.
"""

from __future__ import annotations

import contextlib
import os
import signal
from typing import IO

from dslaunch import _agent

# The store holds 1 GiB, in values of up to 16 MiB.
MAX_CALL_BYTES = 1000 << 20
_PIECE_BYTES = 4 << 20
_KEY = b"dslaunch.run/"


def offer_call(pipe: IO[bytes], token: str, call: bytes) -> None:
    """For a thread of the caller. It waits while nobody reads, and returns when the job is gone."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # The caller may not ignore it.
    with contextlib.suppress(BrokenPipeError), pipe:
        while True:
            pipe.write(f"\n{token} {len(call)}\n".encode())
            pipe.write(call)


def take_call(token: str) -> bytes:
    """For a rank. Afterwards its standard input is empty."""
    if os.environ["DSLAUNCH_RANK"] != "0":
        return _fetch()
    with open(0, "rb", closefd=False) as stdin:
        call = _read_copy(stdin, token)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    if os.environ["WORLD_SIZE"] != "1":
        _share(call)
    return call


def _read_copy(stdin: IO[bytes], token: str) -> bytes:
    opening = f"{token} ".encode()
    for line in stdin:
        if line.startswith(opening) and line.endswith(b"\n"):
            size = int(line.removeprefix(opening))
            if len(call := stdin.read(size)) == size:
                return call
    raise EOFError("the caller of dslaunch.run went away before it had sent the function")


def _share(call: bytes) -> None:
    with _agent.connect() as agent:
        starts = range(0, len(call), _PIECE_BYTES)
        _agent.ask(agent, _agent.SET, 0, [_KEY, b"%d" % len(starts)])
        for number, start in enumerate(starts):
            piece = call[start : start + _PIECE_BYTES]
            _agent.ask(agent, _agent.SET, 0, [_KEY + b"%d" % number, piece])


def _fetch() -> bytes:
    with _agent.connect() as agent:
        count = int(_agent.ask(agent, _agent.GET, 0, [_KEY]))
        return b"".join(_agent.ask(agent, _agent.GET, 0, [_KEY + b"%d" % n]) for n in range(count))
