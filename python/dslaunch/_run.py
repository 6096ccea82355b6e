"""Calls a function on every rank of a job."""

from __future__ import annotations

import contextlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from dslaunch._call_channel import MAX_CALL_BYTES, offer_call
from dslaunch._errors import Error, JobFailed, LauncherError, UsageError
from dslaunch._foreground import run_in_foreground
from dslaunch._options import Options, environment_for, flags_for
from dslaunch._outcome_channel import Kind, Outcomes
from dslaunch._report import Report

if TYPE_CHECKING:
    from typing_extensions import TypeVarTuple, Unpack

    _Args = TypeVarTuple("_Args")

_Value = TypeVar("_Value")

# The last of a repeated flag wins, also over torchrun's abbreviations and PET_ variables.
_OWN_FLAGS = (
    "--no-standby",  # The imports are not known until the call has been read.
    "--no-pty",
    "--stdin=0",
    "--show-ranks=all",
    "--local-ranks-filter=",
    "--redirects=",
    "--enable-each-rank-log=",
)
_REFUSED_FLAGS = {
    "the ranks' values come back in their output": (
        "--show-ranks --local-ranks-filter --redirects -r --enable-each-rank-log --pty "
        "--log-format --no-tag --timestamps"
    ),
    "the function goes to the ranks by their input": "--stdin",
    "it starts every node itself, and waits": "--detach --dry-run --nnodes --no-ssh",
    "it reads the report; give the job a name, and ask find_job(name).status()": "--report",
}


@overload
def run(function: Callable[[], _Value], **options: Unpack[Options]) -> list[_Value]: ...
@overload
def run(
    function: Callable[[Unpack[_Args]], _Value],
    args: tuple[Unpack[_Args]],
    **options: Unpack[Options],
) -> list[_Value]: ...
def run(
    function: Callable[..., _Value], args: tuple[Any, ...] = (), **options: Unpack[Options]
) -> list[_Value]:
    """Calls `function(*args)` on every rank of a new job, and returns the values in rank order.

    Each rank is a new process of this Python, with this `sys.path`, and with RANK, WORLD_SIZE and
    the rest in its environment. Its output is shown here as it comes. KeyboardInterrupt, or the end
    of this process, stops the job.

    Args:
        function: It may be a lambda, a closure or defined in a notebook.
        args: Its arguments. For keywords, use `functools.partial`.
        options: nproc, hostfile, num_nodes, name, env, cwd, max_restarts, timeout, hang_timeout,
            log_dir and flags. See `Options`.

    Raises:
        Exception: The one that the culprit raised. Its `__cause__` is a JobFailed, with the rank's
            traceback and the job's report.
        JobFailed: The job failed in another way, or that exception cannot be rebuilt here.
        UsageError: An option is wrong.
        LauncherError: The job could not start.
    """
    from dslaunch import _pickling, _rank  # These import cloudpickle.

    if _rank.TOKEN_VARIABLE in os.environ:
        raise UsageError(
            "a rank imported your module, which calls dslaunch.run again; "
            'put that call under `if __name__ == "__main__":`'
        )
    if not callable(function):
        raise TypeError(f"run takes a function, got {function!r}; launch starts a script")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple, as in (x,), not {type(args).__name__}")
    flags = flags_for(options)
    _refuse_unfit(flags)
    call, classes = _pickling.dump_call((function, tuple(args)))
    if len(call) > MAX_CALL_BYTES:
        raise UsageError(
            f"the function and its arguments take {len(call) >> 20} MiB, and the limit is "
            f"{MAX_CALL_BYTES >> 20} MiB; load the data in the function"
        )

    token = secrets.token_hex(16)
    path = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
    variables = {_rank.TOKEN_VARIABLE: token, _rank.PATH_VARIABLE: "\n".join(path)}
    outcomes = Outcomes(token)
    report = run_in_foreground(
        [*flags, *_OWN_FLAGS],
        [sys.executable, "-c", _rank.PROGRAM, getattr(function, "__name__", "function")],
        env=environment_for(options) | variables,
        cwd=options.get("cwd"),
        write_input=lambda pipe: offer_call(pipe, token, call),
        sift=outcomes.sift,
    )

    def load(data: bytes) -> Any:
        return _pickling.load_outcome(data, classes)

    if report.exit_code != 0:
        _raise_failure(report, outcomes, load)
    return [_value_of(rank, report, outcomes, load) for rank in range(report.world_size)]


def _refuse_unfit(flags: list[str]) -> None:
    given = {flag.partition("=")[0].replace("_", "-") for flag in flags}
    for reason, refused in _REFUSED_FLAGS.items():
        if unfit := given.intersection(refused.split()):
            raise UsageError(f"dslaunch.run cannot take {min(unfit)}: {reason}")


def _value_of(rank: int, report: Report, outcomes: Outcomes, load: Callable[[bytes], Any]) -> Any:
    data = outcomes.take(report.attempts, rank, Kind.VALUE)
    if data is None:
        raise Error(
            f"rank {rank} exited with status 0, but its value did not arrive; "
            "the function must return, and not call sys.exit"
        )
    try:
        return load(data)
    except Exception as error:
        raise Error(f"the value of rank {rank} cannot be loaded here: {error!r}") from error


def _raise_failure(report: Report, outcomes: Outcomes, load: Callable[[bytes], Any]) -> NoReturn:
    cause = report.cause
    if cause and cause.kind == "usage":
        raise UsageError(cause.message)
    if cause and cause.kind in ("spawn", "launcher"):
        raise LauncherError(cause.message)
    data = None
    # After a hang or a timeout, an exception is only the rank's answer to being stopped.
    if cause and cause.kind in ("exit", "signal") and cause.rank is not None:
        data = outcomes.take(report.attempts, cause.rank, Kind.EXCEPTION)
    if data is None:
        raise JobFailed(report)
    traceback, pickled = pickle.loads(data)
    error = None
    with contextlib.suppress(Exception):
        error = pickled and load(pickled)
    # A StopIteration would silently end any loop over a map() around this call.
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        raise error from JobFailed(report, traceback)
    raise JobFailed(report, traceback)
