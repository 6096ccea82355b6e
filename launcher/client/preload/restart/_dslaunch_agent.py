"""What the agent has asked of this interpreter, and the way to answer it.

launcher/node/agent/restart/hook_channel.h is the other end.
"""

from __future__ import annotations

import os

VARIABLE = "DSLAUNCH_PYTHON"
ROLE, INDEX, _FEATURES, _LAUNCHED_AT, _BEGAN_AT, FOLDER = os.environ[VARIABLE].split(":", 5)
KEEPS_CODE = "c" in _FEATURES
HAS_STANDBY = "s" in _FEATURES
LAUNCHED_AT_NS = int(_LAUNCHED_AT)

_LONGEST_NEWS = 2000  # A pipe takes this much in one piece.


def variable_for(role: str) -> str:
    return ":".join((role, INDEX, _FEATURES, _LAUNCHED_AT, _BEGAN_AT, FOLDER))


class Attempt:
    """What a standby learns only as it is promoted."""

    def __init__(self, wish: str) -> None:
        _, _, features, _, began_at, _ = wish.split(":", 5)
        self.has_standby = "s" in features
        self.began_at_ns = int(began_at)


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def store(path: str, content: bytes, *, replaces: bool) -> bool:
    """Others find the whole file or none. A full disk costs the job nothing but this file."""
    draft = f"{FOLDER}/draft-{os.getpid()}-{id(content)}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with open(draft, "wb") as file:
                file.write(content)
            (os.replace if replaces else os.link)(draft, path)
        finally:
            if os.path.exists(draft):
                os.unlink(draft)
    except OSError:
        return False
    return True


def tell(kind: str, text: str = "") -> None:
    news = os.fsencode(f"{kind} {INDEX} {text}")[:_LONGEST_NEWS] + b"\0"
    try:
        pipe = os.open(f"{FOLDER}/news", os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, news)
        finally:
            os.close(pipe)
    except OSError:
        pass
