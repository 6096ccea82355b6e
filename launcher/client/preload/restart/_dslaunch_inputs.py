"""The files and folders that a standby's imports have depended on."""

from __future__ import annotations

import os
import sys

from _dslaunch_process import await_free_core
from _dslaunch_snapshot import is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_TEMPFILE = os.path.join(os.path.dirname(os.__file__), "tempfile.py")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# For each audit event, which arguments are a path and the descriptor of the folder that it is in.
_PATHS: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.link": [(1, 3)],
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.rmdir": [(0, 1)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
    "os.utime": [(0, 3)],
    "sqlite3.connect": [(0, None)],
}


def _paths_in(event: str, arguments: tuple[Any, ...]) -> list[str]:
    paths = []
    for name, folder in _PATHS.get(event, ()):
        if isinstance(arguments[name], int) or arguments[name] == ":memory:":
            continue
        descriptor = -1 if folder is None else arguments[folder]
        base = os.readlink(f"/proc/self/fd/{descriptor}") if descriptor >= 0 else ""
        paths.append(os.path.abspath(os.path.join(base, os.fsdecode(arguments[name]))))
    return paths


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder or ".")) - {"__pycache__"}
    except (OSError, TypeError):
        return set()


class Inputs:
    """As a finder, it notes each module that is sought, and finds none."""

    def __init__(self) -> None:
        self._sought: set[str] = set()
        self._listings: dict[str, set[str]] = {}
        self._stamps: dict[str, tuple[int, int, int] | None] = {}
        self._made: list[str] = []

    def find_spec(self, name: str, folders: object = None, target: object = None) -> None:
        self._sought.add(name)
        await_free_core()

    def add_search_path(self) -> None:
        for folder in sys.path:
            if folder not in self._listings:
                self._listings[folder] = _listing(folder)

    def add_file(self, path: str) -> None:
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)

    def judge(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> str:
        """What an import's audit event would do that the running job could feel, if anything."""
        if event == "socket.connect":
            return "makes a connection"
        if caller.f_code.co_filename.startswith("<frozen importlib"):
            return ""
        paths = [path for path in _paths_in(event, arguments) if not self._is_private(path)]
        if not paths:
            return ""
        if caller.f_code.co_filename == _TEMPFILE:  # Nobody else knows the names that it makes.
            if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_EXCL):
                self._made += paths
            return ""
        if event == "open" and not arguments[2] & _WRITING:
            if not os.path.isdir(paths[0]):
                self.add_file(paths[0])
            return ""
        # A cache's folder may be made at any time, unlike one that serves as a lock.
        if event == "os.mkdir" and (os.path.isdir(paths[0]) or caller.f_locals.get("exist_ok")):
            return ""
        return f"writes to {paths[0]}"

    def _is_private(self, path: str) -> bool:
        is_kernels = path.startswith(("/proc/", "/sys/", "/dev/")) and "/shm/" not in path
        is_made = any((path + "/").startswith(made + "/") for made in self._made)
        return is_kernels or is_made or "/__pycache__/" in path + "/"

    def find_staleness(self) -> str:
        """What a cold start would now find otherwise, if anything."""
        for folder, before in self._listings.items():
            now = _listing(folder)
            if now != before and is_installed(folder):
                return f"{os.path.join(folder, min(now ^ before))} has come or gone"
            for name in sorted(now - before):
                module, dot, _ = name.partition(".")
                if module in self._sought and (not dot or name.endswith((".py", ".pyc", ".so"))):
                    return f"{os.path.join(folder, name)} is new"
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                return f"{path} has changed"
        return ""
