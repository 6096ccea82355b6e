"""Runs a benchmark's job under the dslaunch of the build folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("DSLAUNCH_BUILD_DIR", HERE.parent / "build"))

# What worker_ddp and worker_detection ask of glibc for themselves.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def launch(
    ranks: int, *command: object, variables: dict[str, str] | None = None, gpus: bool = False
) -> str:
    """Runs ranks of one thread each, on CPUs unless `gpus`, and returns their stdout."""
    with tempfile.TemporaryDirectory() as jobs:
        environment = os.environ | {
            "DSLAUNCH_JOBS_DIR": jobs,
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHON_EXEC": sys.executable,
        }
        if not gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        words = [BUILD / "bin/dslaunch", "--standalone", "--nproc-per-node", ranks, *command]
        result = subprocess.run(
            [str(word) for word in words],
            env=environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout
