"""Follows a script's opening: the imports that it makes before it does anything else."""

from __future__ import annotations

import _imp
import _thread
import marshal
import os
import sys

import _dslaunch_agent as agent
from _dslaunch_inert import NEVER, first_active_line
from _dslaunch_snapshot import IMPORTLIB, is_third_party

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    # A module; and from just before its import the variables that had changed since the last
    # one, sys.path, sys.argv[0] and __main__.__file__.
    Import = tuple[str, dict[str, str | None], list[str], str, str | None]
    # sys.path at the start, the imports, the digests of the user's files that made them, and why
    # there are no more, if that is worth saying.
    Record = tuple[list[str], list[Import], dict[str, bytes], str]

# PyTorch's optimizers import it at their first call, and torchvision as it is imported itself.
COMPILER = "torch._dynamo"
_FILE = f"{agent.FOLDER}/imports-{agent.INDEX}"


def changes(before: dict[str, str], after: dict[str, str]) -> dict[str, str | None]:
    names = (before.keys() | after.keys()) - {agent.VARIABLE}
    return {name: after.get(name) for name in names if before.get(name) != after.get(name)}


def is_import(asker: FrameType) -> bool:
    """Whether a finder that `asker` called is asked for an import, and not merely for a spec."""
    return asker.f_back is not None and asker.f_back.f_code.co_name == "_find_and_load_unlocked"


def digest(source: bytes) -> bytes:
    return _imp.source_hash(0, source)


def load() -> Record:
    loaded: Record = marshal.loads(agent.read(_FILE) or b"")
    return loaded


class Opening:
    def __init__(self, *, is_recorded: bool) -> None:
        self.end = ""  # Where the script did something else; empty while it has not.
        self.is_recorded = is_recorded
        self._active_lines: dict[str, int] = {}
        self._thread = _thread.get_ident()
        self._pid = os.getpid()
        self._first_path = list(sys.path)
        self._variables = os.environ.copy()
        self._imports: list[Import] = []
        self._digests: dict[str, bytes] = {}
        self._shortfall = ""
        self.is_worth_a_standby = False

    def add_source(self, path: str, source: bytes) -> None:
        if not self.end:
            self._active_lines[path] = first_active_line(source)
            self._digests[path] = digest(source)

    def follow(self, name: str, asker: FrameType) -> bool:
        """Whether the import is the script's own, and not one of an installed module's."""
        if self.end and not self.is_recorded:
            return False
        if _thread.get_ident() != self._thread or os.getpid() != self._pid:
            return False
        users = self._users_frames(asker)
        if users is None:
            return False
        self.end = self.end or self._find_end(users)
        if self.is_recorded:
            self._record(name, asker)
        return True

    def _users_frames(self, frame: FrameType | None) -> list[FrameType] | None:
        users = []
        while frame is not None:
            if frame.f_code.co_filename in self._active_lines:
                users.append(frame)
            elif frame.f_code.co_name == "<module>" and not users:
                return None
            frame = frame.f_back
        return users

    def _find_end(self, users: list[FrameType]) -> str:
        reached = dict.fromkeys(self._active_lines, NEVER - 1)
        for frame in users:
            if frame.f_code.co_name == "<module>":
                reached[frame.f_code.co_filename] = frame.f_lineno
        for path, line in self._active_lines.items():
            if reached[path] >= line:
                return f"{path}:{line}"
        for frame in users:
            if frame.f_code.co_name != "<module>":
                return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        return ""

    def _is_asked_by_user(self, frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        return frame is not None and frame.f_code.co_filename in self._active_lines

    def _record(self, name: str, asker: FrameType) -> None:
        if not self.end or name == COMPILER:
            variables = os.environ.copy()
            script = getattr(sys.modules["__main__"], "__file__", None)
            changed = changes(self._variables, variables)
            # The mark says that the opening was over.
            entry = name if not self.end else "+" + name
            self._imports.append((entry, changed, list(sys.path), sys.argv[0], script))
            self._variables = variables
            self.is_worth_a_standby = self.is_worth_a_standby or _is_third_party(name)
        elif not self._shortfall and self._is_asked_by_user(asker) and _is_third_party(name):
            self._shortfall = f"standbys stop short of {name}: {self.end} runs before its import"
            self.is_worth_a_standby = True
        else:
            return
        if self.is_worth_a_standby:
            record = (self._first_path, self._imports, self._digests, self._shortfall)
            try:
                content = marshal.dumps(record, 2)
            except ValueError:  # sys.path holds something that is no string.
                return
            if agent.store(_FILE, content, replaces=True):
                agent.tell("imported")


def _is_third_party(name: str) -> bool:
    spec = None if "." in name else IMPORTLIB.PathFinder.find_spec(name)
    if spec is None:
        return False
    return any(map(is_third_party, [spec.origin or "", *(spec.submodule_search_locations or ())]))
