"""Finds the `dslaunch` program."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

_MODULE_FOLDERS = ("lib*/*/site-packages", "lib*/*/dist-packages", "share/dslaunch/python")


def find_binary() -> str:
    """Returns the path of the launcher that was installed with this module, or else is on PATH.

    Raises FileNotFoundError if there is neither.
    """
    modules = Path(__file__).absolute().parents[1]
    # `pip install --target` puts bin/ beside the modules.
    prefix = modules.parents[2] if any(map(modules.match, _MODULE_FOLDERS)) else modules
    for folders in (str(prefix / "bin"), None):
        found = shutil.which("dslaunch", path=folders)
        if found is not None:
            return os.path.abspath(found)
    raise FileNotFoundError(
        f"the dslaunch program is neither in {prefix / 'bin'} nor on PATH: this is the Python "
        "module alone; install dslaunch's wheel, which has both"
    )
