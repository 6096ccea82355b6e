"""Repeats a script's opening imports in a standby, and notes what each one depended on."""

from __future__ import annotations

import marshal
import os
import sys
import time

import _dslaunch_agent as agent
import _dslaunch_opening as opening
import _dslaunch_process as process
from _dslaunch_inputs import Inputs
from _dslaunch_snapshot import is_installed, is_older

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType
    from typing import Any, NoReturn

_IMPORTLIB: Any = sys.modules["_frozen_importlib"]
_STARTED_AT_NS = time.time_ns() - 20_000_000  # Files are stamped by a coarser clock.
_LIMIT_FILE = f"{agent.FOLDER}/limit-{os.getpid()}"

# No attempt has the last one's, so a standby is given them empty.
_OF_ONE_ATTEMPT = {
    *("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE"),
    *("DSLAUNCH_ATTEMPT", "DSLAUNCH_SOCKET"),
}

# These go through all variables as they are imported, but use only those with their prefix. PyTorch
# imports tqdm wherever that is installed. `platform` only hands them on to the command `file`.
_SCANNERS = {
    "tqdm.utils": (b"TQDM_",),
    "fsspec.config": (b"FSSPEC_",),
    "networkx.utils.backends": (b"NETWORKX_",),
    "platform": (),
}
_COPYING_FUNCTIONS = ("set_conf_env", "_syscmd_file")
_MAPPING_MODULES = ("os", "collections.abc", "_collections_abc")


def _is_passed_over(name: bytes, caller: FrameType) -> bool:
    """Whether a variable is fetched only because a scanner is going by it."""
    is_scan = False
    while caller.f_globals.get("__name__") in _MAPPING_MODULES and caller.f_back is not None:
        is_scan = is_scan or caller.f_code.co_name == "__iter__"
        caller = caller.f_back
    module = caller.f_globals.get("__name__")
    if not isinstance(module, str) or module not in _SCANNERS:
        return False
    is_scan = is_scan or caller.f_code.co_name in _COPYING_FUNCTIONS
    return is_scan and not name.startswith(_SCANNERS[module])


class VariableUses(dict[bytes, bytes]):
    """Takes the place of os.environ's own table, to note the names that are read or written."""

    def __init__(self) -> None:
        self._table = vars(os.environ)["_data"]
        super().__init__(self._table)
        self.names: set[bytes] = set()
        vars(os.environ)["_data"] = vars(os.environb)["_data"] = self

    def __getitem__(self, name: bytes) -> bytes:
        if not _is_passed_over(name, sys._getframe(1)):
            self.names.add(name)
        return super().__getitem__(name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        self.names.add(name)
        super().__setitem__(name, value)

    def end(self) -> None:
        self._table.clear()
        self._table.update(self.items())
        vars(os.environ)["_data"] = vars(os.environb)["_data"] = self._table


class Surroundings:
    """What a script's opening can change, and an import can see."""

    def __init__(self) -> None:
        self.variables = os.environ.copy()
        self.path = list(sys.path)
        self.argv = list(sys.argv)


class Step:
    """One import of the script's, with all the modules that it brought in."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.before = self.after = Surroundings()
        self.modules: dict[str, Any] = {}
        self.used_variables: set[str] = set()


def set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class Preload:
    def __init__(self, origin: process.Origin, take_used_variables: Callable[[], set[str]]) -> None:
        self.steps: list[Step] = []
        self.digests: dict[str, bytes] = {}
        self.inputs = Inputs()
        self._origin = origin
        self._take_used_variables = take_used_variables
        self._position = 0
        self._name = ""
        self._is_importing = False

    def run(self) -> None:
        """Leaves the variables, sys.path and sys.argv as it found them."""
        first_path, imports, self.digests, shortfall = opening.load()
        if limit := agent.read(_LIMIT_FILE):
            os.unlink(_LIMIT_FILE)
            count, shortfall = marshal.loads(limit)
            del imports[count:]
        if shortfall:
            agent.tell("notice", shortfall)
        start = Surroundings()
        sys.meta_path.insert(0, self.inputs)
        self._repeat(first_path, imports)
        sys.meta_path.remove(self.inputs)
        vars(sys.modules["__main__"]).pop("__file__", None)
        set_variables(opening.changes(os.environ.copy(), start.variables))
        sys.path[:], sys.argv[:] = start.path, start.argv

    def before_effect(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        if self._is_importing and (harm := self.inputs.judge(event, arguments, caller)):
            self._stop_short(harm)

    def refuse_if_users(self, path: str) -> None:
        """A file that an import has just written is that package's own."""
        if not is_installed(path) and is_older(path, _STARTED_AT_NS):
            self._stop_short(f"imports {path}, which is not installed")

    def _repeat(self, last_path: list[str], imports: list[opening.Import]) -> None:
        # The rank could not tell the script's changes from those of the import before. We can.
        by_import: Iterable[str] = ()
        import_extended_path = False
        script_changed_more = False
        for position, (entry, changed, path, argv0, script) in enumerate(imports):
            self._position, self._name = position, entry.removeprefix("+")
            variables = {name: changed[name] for name in changed if name not in by_import}
            old = [index for index, folder in enumerate(path) if folder in last_path]
            scripts_part = path[: max(old, default=0)] if import_extended_path else path
            added = [
                (i, folder) for i, folder in enumerate(scripts_part) if folder not in last_path
            ]
            script_changed_more = script_changed_more or bool(variables or added)
            is_late = entry != self._name
            if is_late and (script_changed_more or "torch" not in sys.modules or not self.steps):
                return
            set_variables(variables)
            for index, folder in added:
                sys.path.insert(index, folder)
            last_path = path
            if not is_late:
                sys.argv[0] = argv0
                if script is not None:
                    sys.modules["__main__"].__file__ = script
            step = self._import()
            if step is None:
                continue
            by_import = opening.changes(step.before.variables, step.after.variables)
            import_extended_path = step.before.path != step.after.path
            script_changed_more = False
            if is_late:  # No import statement would ask for it, so it comes with the last one.
                self.steps[-1].modules |= step.modules
                self.steps[-1].used_variables |= step.used_variables
                self.steps[-1].after = step.after
            else:
                self.steps.append(step)

    def _import(self) -> Step | None:
        self.inputs.add_search_path()
        if self._name in sys.modules or not self._is_installed():
            return None
        step = Step(self._name)
        known = set(sys.modules)
        folder = os.getcwd()
        self._take_used_variables()
        self._is_importing = True
        try:
            __import__(self._name)
        except (Exception, SystemExit) as error:
            self._refuse_if_of_one_attempt(self._take_used_variables())
            self._stop_short(f"raises {type(error).__name__}")
        self._is_importing = False
        step.used_variables = self._take_used_variables()
        self._refuse_if_of_one_attempt(step.used_variables)
        if burden := process.find_burden():
            self._stop_short(burden)
        if os.getcwd() != folder or sys.argv != step.before.argv:
            self._stop_short("changes the working directory or sys.argv")
        step.after = Surroundings()
        step.modules = {name: each for name, each in sys.modules.items() if name not in known}
        for module in step.modules.values():
            # multiprocessing gives __main__ a second name, and getattr would wake a lazy module.
            if module is not sys.modules["__main__"] and issubclass(type(module), type(sys)):
                path = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(path, str) and os.path.isabs(path):
                    self.refuse_if_users(path)
                    self.inputs.add_file(path)
        return step

    def _is_installed(self) -> bool:
        """False for the user's source, which the script runs itself, and for what is missing."""
        parent = self._name.rpartition(".")[0]
        folders = getattr(sys.modules.get(parent), "__path__", None)
        spec = None if parent and folders is None else _IMPORTLIB._find_spec(self._name, folders)
        if spec is None:
            return False
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        if all(map(is_installed, places)):
            return True
        if spec.has_location and not (spec.origin.endswith(".py") and os.path.isfile(spec.origin)):
            self._stop_short("is neither installed nor a source file")
        return False

    def _refuse_if_of_one_attempt(self, used: set[str]) -> None:
        if names := sorted(used & _OF_ONE_ATTEMPT):
            self._stop_short(f"reads {', '.join(names)} as it is imported")

    def _stop_short(self, what_it_does: str) -> NoReturn:
        """An import cannot be undone, so a new interpreter makes only those before it."""
        self._is_importing = False
        reason = f"standbys stop short of {self._name}: it {what_it_does}"
        # With no record of the limit it would go round for ever.
        if not agent.store(_LIMIT_FILE, marshal.dumps((self._position, reason)), replaces=True):
            raise SystemExit(reason)
        self._origin.start_over({})
