"""The program that each rank of `run` runs."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import traceback

from dslaunch._call_channel import take_call
from dslaunch._outcome_channel import Kind, send_outcome
from dslaunch._pickling import dump_outcome, load_call

# They start with DSLAUNCH_, so they reach every node.
TOKEN_VARIABLE = "DSLAUNCH_RUN_TOKEN"
PATH_VARIABLE = "DSLAUNCH_RUN_PATH"

# For `python -c`. This package may itself be found only through the caller's path.
PROGRAM = (
    f"import os, sys; path = os.environ.pop({PATH_VARIABLE!r}, None) "
    "or sys.exit('only dslaunch.run can start this job'); sys.path[:] = path.split('\\n'); "
    "import dslaunch._rank; dslaunch._rank.main()"
)


def main() -> None:
    token = os.environ[TOKEN_VARIABLE]
    rank = int(os.environ["DSLAUNCH_RANK"])
    pid = os.getpid()
    stdout = os.dup(1)  # The function may silence or redirect the original.
    classes: list[type] = []

    def send(kind: Kind, data: bytes) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        if os.getpid() == pid:  # A forked child may come this way too.
            send_outcome(stdout, token, rank, kind, data)

    try:
        (function, args), classes = load_call(take_call(token))
        del os.environ[TOKEN_VARIABLE]  # Until here, `run` refuses to start another job.
        send(Kind.VALUE, _dump_value(function(*args), classes))
    except Exception as error:
        send(Kind.EXCEPTION, _dump_exception(error, classes))
        raise  # dslaunch tells a culprit from its victims by what they print.


def _dump_value(value: object, classes: list[type]) -> bytes:
    try:
        return dump_outcome(value, classes)
    except Exception as error:
        raise pickle.PicklingError(f"the function's value cannot be sent back: {error}") from error


def _dump_exception(error: Exception, classes: list[type]) -> bytes:
    """The traceback as text, and beside it a pickle that the caller may be unable to load."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None  # Without main's.
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        pickled = dump_outcome(error, classes)
    except Exception:
        pickled = None
    return pickle.dumps((text, pickled))
