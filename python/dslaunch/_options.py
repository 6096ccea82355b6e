"""Turns keywords into the launcher's flags and environment."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypedDict, Union

from dslaunch._errors import UsageError

# Union, because Python 3.9 evaluates these.
Path = Union[str, "os.PathLike[str]"]
Word = Union[Path, int, float]  # noqa: UP007
Time = Union[float, timedelta, str]  # noqa: UP007


class Options(TypedDict, total=False):
    """The keywords of `launch` and `run`. None is the same as leaving one out.

    Attributes:
        nproc: Ranks on each node. By default there is one for each GPU or slot, or else one.
        hostfile: The nodes. By default, this machine or the Slurm allocation.
        num_nodes: Uses only the hostfile's first hosts.
        name: By which `find_job` and the command know the job.
        env: Variables for every rank. Their values are on no command line.
        cwd: The job's working directory, from which other paths count.
        max_restarts: How often all ranks may start again after a failure.
        timeout: Limits the whole job: seconds, a timedelta, or text such as "1h30m".
        hang_timeout: Limits the time without a step.
        log_dir: Also keeps each rank's output in files.
        flags: Any others, word by word: `["--spares", 1, "--dedup"]`.
    """

    nproc: int | Literal["gpu", "cpu", "auto"] | None
    hostfile: Path | None
    num_nodes: int | None
    name: str | None
    env: Mapping[str, str] | None
    cwd: Path | None
    max_restarts: int | None
    timeout: Time | None
    hang_timeout: Time | None
    log_dir: Path | None
    flags: Sequence[Word] | None


_VARIABLE_NAME = re.compile(r"\w+", re.ASCII)
# dslaunch or its ssh would act on these themselves, and they hold no secret.
_STEERS_LAUNCHER = re.compile(
    r"HOME|PATH|PWD|TMPDIR|SSH_AUTH_SOCK|DSLAUNCH_(JOBS_DIR|KEY_FILE)|(XDG|LD|PET)_.*"
)


def as_word(value: object) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    if hasattr(value, "__float__") and not isinstance(value, bool):  # NumPy's numbers too.
        return str(value)
    raise TypeError(f"expected text, a path or a number, got {value!r}")


def as_words(values: Iterable[Word], keyword: str) -> list[str]:
    if isinstance(values, (str, bytes, Mapping)):
        raise TypeError(f'{keyword} takes a list of words, such as ["--seed", 7], got {values!r}')
    return [as_word(value) for value in values]


def as_flags(**values: object) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for a flag itself."""
    flags = []
    for keyword, value in values.items():
        if value is not None:
            try:
                flags.append(f"--{keyword.replace('_', '-')}={as_word(value)}")
            except TypeError as error:
                raise TypeError(f"{keyword}: {error}") from None
    return flags


def flags_for(options: Options) -> list[str]:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(
            f"unexpected keyword {unknown[0]!r}: there are {', '.join(Options.__annotations__)}; "
            'give any other flag as in flags=["--spares", 1]'
        )
    named = {key: value for key, value in options.items() if key not in ("env", "cwd", "flags")}
    flags = as_flags(nproc_per_node=named.pop("nproc", None), **named)
    for name, value in _variables(options).items():
        flags.append(
            f"--env={name}={value}" if _STEERS_LAUNCHER.fullmatch(name) else f"--env={name}"
        )
    others = as_words(options.get("flags") or (), "flags")
    if any(re.match(r"--job[-_]file(=|$)", word) for word in others):
        raise UsageError("flags: a job file has a program of its own; give its flags here instead")
    return flags + others


def environment_for(options: Options) -> dict[str, str]:
    """The launcher's. `--env NAME` takes its value from here, where no other user can read it."""
    given = _variables(options)
    hidden = {name: given[name] for name in given if not _STEERS_LAUNCHER.fullmatch(name)}
    return {**os.environ, "DSLAUNCH_OWN_PYTHON": sys.executable, **hidden}


def _variables(options: Options) -> Mapping[str, str]:
    variables = options.get("env") or {}
    for name, value in variables.items():
        if not _VARIABLE_NAME.fullmatch(name):
            shown = name.partition("=")[0]
            raise UsageError(f"env: a name has only letters, digits and _; see {shown!r}")
        if not isinstance(value, str):
            raise TypeError(f"env: {name} must be a str, not {type(value).__name__}")
    return variables
