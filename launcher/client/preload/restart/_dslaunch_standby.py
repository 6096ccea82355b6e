"""An interpreter that has made a script's opening imports, and waits to become its rank.

Once promoted, it hides what it has imported. Each import comes back when the script asks for it,
if all that it depended on is as it was. If not, the script has so far done nothing that cannot be
done twice, and a new interpreter takes this one's place.
"""

from __future__ import annotations

import gc
import os
import sys

import _dslaunch_agent as agent
import _dslaunch_opening as opening
import _dslaunch_process as process
from _dslaunch_preload import Preload, Step, Surroundings, VariableUses, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any, NoReturn

_IMPORTLIB: Any = sys.modules["_frozen_importlib"]
_PROMOTION_PIPE = f"{agent.FOLDER}/promotion-{os.getpid()}"


def leave_probe() -> NoReturn:
    """The keeper starts `python -c pass COMMAND...`, so that no script runs where we are absent."""
    origin = process.Origin()
    if origin.argv[1:3] == [b"-c", b"pass"] and os.path.samefile("/proc/self/exe", origin.argv[3]):
        del origin.argv[:3]
        origin.start_over({os.fsencode(agent.VARIABLE): os.fsencode(agent.variable_for("standby"))})
    agent.tell("notice", "there are no standbys, as the Python that was named is a wrapper")
    os._exit(0)


class Standby:
    def __init__(self) -> None:
        """Made before sitecustomize runs, which may read variables too."""
        self._uses = VariableUses()
        self._take_c_uses: Callable[[], bytes] = bytes
        self._promotion: dict[bytes, bytes] = {}
        self._origin = process.Origin()
        self.preload = Preload(self._origin, self._take_used_variables)
        self.is_waiting = True

    def wait(self, take_c_uses: Callable[[], bytes]) -> agent.Attempt:
        """Returns when this process has been promoted, and has the rank's variables."""
        self._take_c_uses = take_c_uses
        used_at_start = self._take_used_variables() - {agent.VARIABLE}
        if not os.path.exists(_PROMOTION_PIPE):
            process.give_way()
            os.mkfifo(_PROMOTION_PIPE)  # From now on the keeper may promote this process.
        name = process.swap_setting("comm", b"dsl-preloading")
        process.swap_setting("oom_score_adj", b"1000")
        problem = ""
        try:
            self.preload.run()
        except (Exception, SystemExit) as error:  # It may be a rank by now, and must not fail.
            problem = f"the standby failed with {error!r}"
        gc.collect()
        process.stop_giving_way()
        process.swap_setting("comm", b"dsl-standby")

        self._promotion, has_input = self._await_promotion()
        self.is_waiting = False
        keepers_score = agent.read(f"/proc/{os.getppid()}/oom_score_adj")
        process.swap_setting("oom_score_adj", keepers_score or b"0")
        process.swap_setting("comm", name)
        if not has_input:
            null = os.open(os.devnull, os.O_RDWR)
            os.dup2(null, 0)
            os.close(null)
        self._uses.end()
        os.environb.update(self._promotion)
        attempt = agent.Attempt(os.environ.pop(agent.VARIABLE))
        if used := sorted(used_at_start & set(map(os.fsdecode, self._promotion))):
            self.start_cold(f"the interpreter read {', '.join(used)} as it started")
        if reason := problem or self.preload.inputs.find_staleness():
            self.start_cold(reason)
        # A folder that was missing may be there by now.
        for folder in [key for key, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[folder]
        return attempt

    def hide(self) -> None:
        for step in self.preload.steps:
            parent, _, child = step.name.rpartition(".")
            # Or `from parent import child` would ask for nothing.
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        for step in self.preload.steps:
            for name in step.modules:
                sys.modules.pop(name, None)
        if not self.preload.steps:
            agent.tell("cold", "it had nothing that it could import ahead")

    def check_source(self, path: str, source: bytes) -> None:
        """For a file of the user's that the opening is about to run."""
        if self.preload.steps and self.preload.digests.get(path) != opening.digest(source):
            self.start_cold(f"{path} has changed")

    def find_spec(self, name: str, may_start_over: bool) -> ModuleSpec | None:
        steps = self.preload.steps
        if not any(name in step.modules for step in steps):
            return None
        if may_start_over:
            if name != steps[0].name:
                self.start_cold(f"the script imports {name} in another order")
            if difference := self._find_difference(steps[0]):
                self.start_cold(difference)
        spec: ModuleSpec = _IMPORTLIB.ModuleSpec(name, self)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        """importlib returns whatever is in sys.modules afterwards."""
        while sys.modules[placeholder.__name__] is placeholder:
            step = self.preload.steps.pop(0)
            sys.modules.update(step.modules)
            set_variables(opening.changes(step.before.variables, step.after.variables))
            sys.path += [folder for folder in step.after.path if folder not in step.before.path]
            if sorted(sys.path) == sorted(step.after.path):
                sys.path[:] = step.after.path
        if not self.preload.steps:
            agent.tell("warm")

    def start_cold(self, reason: str) -> NoReturn:
        agent.tell("cold", reason)
        self._origin.start_over(self._promotion)

    def _find_difference(self, step: Step) -> str:
        now = Surroundings()
        promoted = {os.fsdecode(name): os.fsdecode(text) for name, text in self._promotion.items()}
        for name, value in sorted(opening.changes(step.before.variables, now.variables).items()):
            if name in step.used_variables:
                return f"{step.name} read {name} as it was imported, and that has changed"
            if name not in promoted or promoted[name] != value:
                return f"the script sets {name} differently above its import of {step.name}"
        if (now.path, now.argv) != (step.before.path, step.before.argv):
            return f"sys.path or sys.argv differs at the import of {step.name}"
        return ""

    def _take_used_variables(self) -> set[str]:
        names, self._uses.names = self._uses.names, set()
        return set(map(os.fsdecode, names | set(self._take_c_uses().split(b"\0"))))

    @staticmethod
    def _await_promotion() -> tuple[dict[bytes, bytes], bool]:
        """launcher/node/keeper/standbys.h describes the message."""
        message = b""
        with open(_PROMOTION_PIPE, "r+b", buffering=0) as pipe:
            while not message.endswith(b"\0\0"):
                message += pipe.read(1 << 16)
        os.unlink(_PROMOTION_PIPE)
        stdin, *entries = message[:-2].split(b"\0")
        return process.parse_variables(entries), stdin == b"input"
