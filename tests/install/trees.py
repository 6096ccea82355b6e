"""Makes installed and packaged trees from the build under test."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

from support.jobs import BUILD, ROOT

SETTINGS = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M))
TOOLCHAIN = Path(SETTINGS["DSLAUNCH_PREFIX"])
CACHE = TOOLCHAIN.parents[1]
VARIANT = "cpu" if TOOLCHAIN.name == "cpu" else "cuda"
SCRIPT_VARIABLES = {"DSLAUNCH_CACHE": str(CACHE), "DSLAUNCH_VARIANT": VARIANT}

# With a cold compiler cache, some of these commands compile.
BUILD_DEADLINE = 1800

MAIN_JOB = ("--hostfile", "hostfiles/local", "--standalone", "worker_cifar10")


def run(*command, env=None, **options):
    """Returns stdout."""
    result = subprocess.run(
        [str(word) for word in command],
        env={"PATH": "/usr/bin:/bin"} | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=BUILD_DEADLINE,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def package(part, output, *flags):
    env = SCRIPT_VARIABLES | {"DSLAUNCH_BUILD_DIR": str(BUILD)}
    return Path(run(ROOT / "scripts/package", "--output", output, *flags, part, env=env).strip())


def unpack(archive, prefix):
    prefix.mkdir(exist_ok=True)
    run("tar", "-xf", archive, "--strip-components=1", "-C", prefix)
    return prefix


def install(prefix, *components):
    cmake = TOOLCHAIN / "bin/cmake"
    for component in components:
        run(cmake, "--install", BUILD, "--prefix", prefix, "--component", component)
    return prefix


def commit_working_tree(origin):
    """Not HEAD: the working tree is what is under test, and in the compiler's cache."""
    git = ("git", "--git-dir", origin, "--work-tree", ROOT)
    run("git", "init", "--bare", origin)
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "All")
    return origin


def made_once(tmp_path_factory, name, make):
    """A folder that `make` fills, shared by the processes of a parallel run."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = tmp_path_factory.mktemp(name)
            make(draft)
            shutil.move(draft, folder)
    return folder


def assert_main_job_learned(result):
    assert result.code == 0, result.stderr
    assert "Training: 2 ranks" in result.stdout
    assert int(result.stdout.partition("Correct: ")[2].split()[0]) > 900
