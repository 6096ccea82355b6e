"""The files and folders that a standby's imports have depended on."""

from __future__ import annotations

import os
import sys

from _dslaunch_snapshot import is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
        self._made: set[str] = set()

    def find_spec(self, name: str, folders: object = None, target: object = None) -> None:
        self._sought.add(name)

    def add_search_path(self) -> None:
        for folder in sys.path:
            if folder not in self._listings:
                self._listings[folder] = _listing(folder)

    def add_file(self, path: str) -> None:
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)

    def judge(self, event: str, arguments: tuple[Any, ...]) -> str:
        """What an import's audit event would do that the running job could feel, if anything."""
        if event == "socket.connect":
            return "makes a connection"
        target = arguments[1] if event == "os.rename" else arguments[0]
        if isinstance(target, int):
            return ""
        path = os.path.abspath(os.fsdecode(target))
        is_kernels = path.startswith(("/proc/", "/sys/", "/dev/")) and "/shm/" not in path
        if is_kernels or "/__pycache__/" in path or path in self._made or os.path.isdir(path):
            return ""
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.add_file(path)
        elif os.path.exists(path):
            return f"writes to {path}"
        else:
            self._made.add(path)
            self._stamps.pop(path, None)
        return ""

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
