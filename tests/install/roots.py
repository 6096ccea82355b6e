"""Runs commands in another root, where nothing of this machine's system can be seen."""

import functools
import shlex
import subprocess

import pytest

from install.trees import CACHE, TOOLCHAIN

# scripts/setup-debian makes these.
DEBIANS = sorted((CACHE / "debian").glob("[a-z]*")) or [
    pytest.param(None, marks=pytest.mark.skip(reason="needs a root from scripts/setup-debian"))
]

# What the compiler links against is a whole glibc 2.28, with no program beside it.
GLIBC_2_28 = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot"

UNSHARE = ("unshare", "--map-root-user", "--mount")


@functools.cache
def why_unavailable():
    command = [*UNSHARE, "--net", "sh", "-c", "PATH=$PATH:/usr/sbin ip link set lo up"]
    probe = subprocess.run(command, capture_output=True, text=True)
    return probe.returncode and f"needs namespaces and iproute2: {probe.stderr.strip()}"


def run_inside(dslaunch, root, *command, mounts=None, env=None, own_loopback=True):
    """The test's folder is /home there, and the working directory."""
    if reason := why_unavailable():
        pytest.skip(reason)
    top = dslaunch.folder / "root"
    top.mkdir(exist_ok=True)
    system = [root / name for name in ("bin", "sbin", "lib", "lib64", "usr", "etc")]
    mounts = {f"/{path.name}": path for path in system if path.exists()} | (mounts or {})

    steps = [["ip", "link", "set", "lo", "up"]] if own_loopback else []
    steps += [["mount", "-t", "tmpfs", "root", top]]
    for inside, source in mounts.items():
        steps += [["mkdir", "-p", f"{top}{inside}"]]
        steps += [["mount", "--bind", "-o", "ro", source, f"{top}{inside}"]]
    steps += [["mkdir", *(top / name for name in ("tmp", "home", "proc", "sys", "dev"))]]
    steps += [["mount", "--bind", dslaunch.folder, top / "home"]]
    steps += [["mount", "--rbind", f"/{name}", top / name] for name in ("proc", "sys", "dev")]
    variables = {"HOME": "/home", "TMPDIR": "/tmp", "PATH": "/usr/bin:/bin"} | (env or {})
    enter = ["env", *map("=".join, variables.items()), "unshare", "--root", top, "--wd", "/home"]
    steps += [["exec", *enter, *command]]
    script = "\n".join(shlex.join(map(str, step)) for step in steps)
    return dslaunch.run(command=(*UNSHARE, *["--net"] * own_loopback, "sh", "-ec", script))
