"""What a rank's Python does for restarts. restart_hook.cc loads it before sitecustomize runs.

These modules import only what is built in or already loaded, as a user's module may have the name
of any other.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys

import _dslaunch_agent as agent
from _dslaunch_exit import collect_modules, may_hold_output, will_exit_with_1
from _dslaunch_opening import Opening, is_import
from _dslaunch_snapshot import IMPORTLIB, Snapshot, is_installed
from _dslaunch_standby import Standby, leave_probe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any


class Hook:
    """A finder that sees each import first, and a stand-in for SourceFileLoader.get_code."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._attempt = agent.Attempt(os.environ[agent.VARIABLE])
        self._snapshot = Snapshot()
        self._standby = Standby() if agent.ROLE == "standby" else None
        self._opening: Opening | None = None
        self._main_modules: tuple[str, ...] = ()
        self._users_modules = ["__main__", "__mp_main__"]
        self._hasten_exit: Callable[[], None] | None = None
        if agent.HAS_STANDBY and agent.ROLE != "child":
            atexit.register(self._end)  # Handlers run in reverse order.

    def begin(
        self,
        event: str,
        arguments: tuple[str, ...],
        take_c_uses: Callable[[], bytes],
        adopt_variables: Callable[[], None],
        hasten_exit: Callable[[], None],
    ) -> bytes:
        """The interpreter is about to run its program. Returns any file to run in its place."""
        os.environ.pop(agent.VARIABLE, None)
        self._watch_loader()
        if self._standby:
            self._attempt = self._standby.wait(take_c_uses)
            adopt_variables()
        self._hasten_exit = hasten_exit
        self._snapshot.find_edits(self._attempt.began_at_ns)
        is_script = event == "cpython.run_file"
        if event == "cpython.run_module":
            self._main_modules = (arguments[0], arguments[0] + ".__main__")
        if agent.HAS_STANDBY and agent.ROLE != "child" and (is_script or self._main_modules):
            self._opening = Opening(is_recorded=self._standby is None)
        # Reading anything but a file, as in `python <(...)`, would use it up.
        if is_script and (os.path.isfile(arguments[0]) or not os.path.exists(arguments[0])):
            self._add_source(arguments[0])
        elif is_script:
            self._opening = None
        if self._standby:
            self._standby.hide()
        sys.meta_path.insert(0, self)
        copy = self._snapshot.copy_if_edited(arguments[0]) if is_script else None
        return os.fsencode(copy or "")

    def before_effect(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._standby and (caller := sys._getframe().f_back):
            self._standby.preload.before_effect(event, arguments, caller)

    def find_spec(
        self, name: str, folders: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        asker = sys._getframe(1)
        if name == "torch":
            agent.tell("torch")
        if self._opening and is_import(asker):
            is_scripts = self._opening.follow(name, asker)
            may_start_over = is_scripts and not self._opening.end
            if self._standby and (spec := self._standby.find_spec(name, may_start_over)):
                return spec
        return self._snapshot.find_spec(name, folders)

    def _watch_loader(self) -> None:
        get_code = IMPORTLIB.SourceFileLoader.get_code

        def get_launched_code(loader: Any, name: str) -> Any:
            if self._standby and self._standby.is_waiting:
                self._standby.preload.refuse_if_users(loader.path)
            elif not is_installed(loader.path) or name in self._main_modules:
                self._users_modules.append(name)
                if self._snapshot.is_reload(loader.path):
                    return get_code(loader, name)
                source = self._add_source(loader.path)
                if self._snapshot.copy_if_edited(loader.path):
                    return loader.source_to_code(source, loader.path)
            return get_code(loader, name)

        IMPORTLIB.SourceFileLoader.get_code = get_launched_code

    def _add_source(self, path: str) -> bytes | None:
        source = self._snapshot.source_of(path)
        if self._opening and source is not None:
            self._opening.add_source(path, source)
            if self._standby and not self._opening.end:
                self._standby.check_source(path, source)
        return source

    def _end(self) -> None:
        """The script's threads and other atexit handlers are done by now."""
        if self._standby:
            is_awaited = self._attempt.has_standby
        else:
            is_awaited = self._opening is not None and self._opening.is_worth_a_standby
        if not is_awaited or os.getpid() != self._pid or not will_exit_with_1():
            return
        if may_hold_output() or not collect_modules(self._users_modules):
            return
        if self._hasten_exit and not may_hold_output():
            gc.freeze()
            self._hasten_exit()


if agent.ROLE == "probe":
    leave_probe()
_hook = Hook()
begin, before_effect = _hook.begin, _hook.before_effect
