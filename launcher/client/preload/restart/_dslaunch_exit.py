"""Shortens the exit of a rank that an exception has ended, as the restart waits for it.

Most of that time goes into collecting PyTorch's own objects, several times over. So the script's
objects are collected first, with their destructors, and the rest is left to the kernel. A rank
whose output may still lie in some buffer ends in the ordinary way.
"""

from __future__ import annotations

import _weakref
import gc
import os
import sys

from _dslaunch_process import has_children
from _dslaunch_snapshot import print_exception

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_OWN_MODULE = "__dslaunch_module__"


def will_exit_with_1() -> bool:
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or not isinstance(sys.last_value, Exception):
        return False
    # Consoles and test runners also set it, for exceptions that they have caught.
    frame = traceback.tb_frame
    main = vars(sys.modules["__main__"])
    # The interpreter removes __file__ when a script has ended, but not for sys.exit.
    is_script = frame.f_globals is main and "__file__" not in main
    if not is_script and frame.f_code.co_name != "_run_module_as_main":
        return False
    # A hook that we do not know may have chosen another exit code. PyTorch's passes the call on.
    hook: Any = sys.excepthook
    while getattr(hook, "__name__", "") == "_distributed_excepthook":
        cells = dict(zip(hook.__code__.co_freevars, hook.__closure__))  # noqa: B905
        hook = cells["old_hook"].cell_contents if "old_hook" in cells else None
    return hook in (sys.__excepthook__, print_exception)


def may_hold_output() -> bool:
    """Whether a file is open for writing, by whatever library, or a child could be reading."""
    for descriptor in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{descriptor}"
        try:
            is_named_file = os.path.isfile(link) and os.stat(link).st_nlink > 0
            # The link's own mode tells how the file was opened.
            if int(descriptor) > 2 and is_named_file and os.lstat(link).st_mode & 0o200:
                return True
        except OSError:
            continue
    return has_children()


def collect_modules(names: Iterable[str]) -> bool:
    """Ends them as the interpreter would. False if something else still holds one's variables."""
    watched = {}
    for name in names:
        if type(sys.modules.get(name)) is type(sys):
            # So that the module lives for as long as its variables do.
            vars(sys.modules[name])[_OWN_MODULE] = sys.modules[name]
            watched[name] = _weakref.ref(sys.modules.pop(name))
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    gc.collect()
    left = {name: module for name, ref in watched.items() if (module := ref()) is not None}
    for module in left.values():
        vars(module).pop(_OWN_MODULE, None)
    sys.modules.update(left)
    return not left
