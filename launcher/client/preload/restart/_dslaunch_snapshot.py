"""Keeps the user's source files as they were first run, and runs those in place of edited ones."""

from __future__ import annotations

import io
import os
import sys

import _dslaunch_agent as agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

IMPORTLIB: Any = sys.modules["_frozen_importlib_external"]
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_COPIES = f"{agent.FOLDER}/code"
_LARGEST_FILE = 4 << 20


def is_third_party(path: str) -> bool:
    return "/site-packages/" in path + "/" or "/dist-packages/" in path + "/"


def is_installed(path: str) -> bool:
    return is_third_party(path) or (path + "/").startswith(_STANDARD_LIBRARY)


def is_older(path: str, time_ns: int) -> bool:
    try:
        return os.stat(path).st_ctime_ns <= time_ns
    except OSError:
        return False


def _is_restart() -> bool:
    return os.environ.get("DSLAUNCH_ATTEMPT") != "1"


class Snapshot:
    def __init__(self) -> None:
        self.edited: dict[str, bytes] = {}  # What was launched, by absolute path.
        self._open_code = io.open_code
        self._attempt_began_at_ns = 0
        self._loaded: set[str] = set()

    def find_edits(self, attempt_began_at_ns: int) -> None:
        """Now, because child processes and tracebacks need them too."""
        self._attempt_began_at_ns = attempt_began_at_ns
        for folder, _, names in os.walk(_COPIES):
            for name in names:
                self.source_of(os.path.join(folder, name)[len(_COPIES) :])

    def source_of(self, path: str) -> bytes | None:
        """What is to run. A file that is newer than the launch may be the job's own product."""
        path = os.path.abspath(path)
        current = agent.read(path)
        if not agent.KEEPS_CODE:
            return current
        launched = agent.read(_COPIES + path)
        if launched is None:
            if current is not None and is_older(path, agent.LAUNCHED_AT_NS):
                self._keep(path, current)
            elif self._may_be_an_edit(path):
                agent.tell("notice", f"{path} is newer than the launch, and runs as it is now")
            return current
        if launched != current and path not in self.edited:
            if not self._was_edited_before_attempt(path):
                if _is_restart():
                    agent.tell(
                        "notice", f"{path} is newer than this attempt, and runs as it is now"
                    )
                return current
            self._stand_in(path, launched)
        return launched

    def is_reload(self, path: str) -> bool:
        """Whether this process asks again for a file that has changed during the attempt."""
        is_known = path in self._loaded
        self._loaded.add(path)
        return is_known and os.path.exists(path) and not is_older(path, self._attempt_began_at_ns)

    def copy_if_edited(self, path: str) -> str | None:
        path = os.path.abspath(path)
        return _COPIES + path if path in self.edited else None

    def find_spec(self, name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
        """Finds modules whose files may be gone."""
        if not self.edited:
            return None
        if name == "linecache":
            return self._find_linecache()
        lost_folders = []
        for folder in sys.path if folders is None else folders:
            stem = os.path.abspath(os.path.join(folder, name.rpartition(".")[2]))
            for path in (stem + "/__init__.py", stem + ".py"):
                if path in self.edited and not os.path.exists(path):
                    spec: ModuleSpec = IMPORTLIB.spec_from_file_location(name, path)
                    return spec
            if os.path.exists(stem + "/__init__.py") or os.path.exists(stem + ".py"):
                return None
            if not os.path.exists(stem) and any(
                each.startswith(stem + "/") for each in self.edited
            ):
                lost_folders.append(stem)
        return self._find_namespace(name, folders, lost_folders) if lost_folders else None

    @staticmethod
    def _find_namespace(
        name: str, folders: Sequence[str] | None, lost_folders: list[str]
    ) -> ModuleSpec | None:
        """For a package without __init__.py."""
        found = IMPORTLIB.PathFinder.find_spec(name, folders)
        if found is not None and found.has_location:
            return None
        spec: ModuleSpec = sys.modules["_frozen_importlib"].ModuleSpec(name, None)
        others = found.submodule_search_locations if found else ()
        spec.submodule_search_locations = [*lost_folders, *others]
        return spec

    def _was_edited_before_attempt(self, path: str) -> bool:
        """A later change may be the job's own. A child has to run what its parent does."""
        is_earlier = not os.path.exists(path) or is_older(path, self._attempt_began_at_ns)
        return _is_restart() and (is_earlier or agent.ROLE == "child")

    def _may_be_an_edit(self, path: str) -> bool:
        """For a file with no copy. What lies elsewhere is mostly a compiler's cache."""
        folders = tuple(os.path.join(os.path.abspath(each), "") for each in (".", *sys.path[:1]))
        return (
            _is_restart() and path.startswith(folders) and is_older(path, self._attempt_began_at_ns)
        )

    def _keep(self, path: str, source: bytes) -> None:
        if len(source) <= _LARGEST_FILE and agent.store(_COPIES + path, source, replaces=False):
            agent.tell("kept")
        elif not os.path.exists(_COPIES + path):
            agent.tell("notice", f"no copy of {path} could be kept, so a restart runs any edit")

    def _stand_in(self, path: str, launched: bytes) -> None:
        self.edited[path] = launched
        agent.tell("edited", path)
        # multiprocessing's spawn runs the script again in each child, by way of open_code.
        os.environ[agent.VARIABLE] = agent.variable_for("child")
        io.open_code = self._open_launched
        if "linecache" in sys.modules:
            self._fill(sys.modules["linecache"])
        if sys.version_info < (3, 13) and sys.excepthook is sys.__excepthook__:
            sys.excepthook = print_exception

    def _open_launched(self, path: str) -> Any:
        return self._open_code(self.copy_if_edited(path) or path)

    def _find_linecache(self) -> ModuleSpec | None:
        """Tracebacks, TorchScript and Triton read source text from there."""
        spec: ModuleSpec | None = IMPORTLIB.PathFinder.find_spec("linecache", [_STANDARD_LIBRARY])
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_fill(module: Any) -> None:
                execute(module)
                self._fill(module)

            loader.exec_module = execute_and_fill
        return spec

    def _fill(self, linecache: Any) -> None:
        for path, source in self.edited.items():
            text = source.decode("utf-8-sig", "replace")
            lines = io.StringIO(text, newline=None).readlines()
            # Without a time, an entry is never checked against its file.
            linecache.cache[path] = (len(source), None, lines, path)
            if sys.argv[0] != "-m" and os.path.abspath(sys.argv[0]) == path:
                linecache.cache[os.path.join(os.getcwd(), sys.argv[0])] = linecache.cache[path]


def print_exception(*exception: Any) -> None:
    """The interpreter's own would show the lines of the edited file."""
    import traceback

    traceback.print_exception(*exception)
