"""Has Hatchling, which pyproject.toml names as the build backend, put the launcher in the wheel."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# scripts/lib/portable.sh checks that no file needs a newer glibc.
TAG = "py3-none-manylinux_2_28_x86_64"

NOTICE = (
    "dslaunch: compiling the launcher, which takes several minutes. The first time, this "
    "fetches a pinned toolchain from conda-forge into ~/.cache/dslaunch (DSLAUNCH_CACHE)."
)


class LauncherHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        print(NOTICE, flush=True)
        # Installers hide a backend's output, and would seem to hang.
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            print(f"\n{NOTICE}", file=terminal)

        self.stage = tempfile.TemporaryDirectory(prefix="dslaunch-wheel-")
        stage = Path(self.stage.name)
        if subprocess.run([Path(self.root, "scripts/lib/stage_wheel.sh"), stage]).returncode != 0:
            raise SystemExit("dslaunch: cannot build the wheel; the reason is above")
        build_data["tag"] = TAG
        build_data["pure_python"] = False
        build_data["shared_scripts"][str(stage / "scripts/dslaunch")] = "dslaunch"
        for folder in (stage / "data").iterdir():
            build_data["shared_data"][str(folder)] = folder.name
        build_data["extra_metadata"][str(stage / "licences")] = "licences"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.stage.cleanup()
