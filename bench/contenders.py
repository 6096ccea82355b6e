"""The launchers that are compared, and how each is asked for the same thing."""

import os
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from launch import BUILD

ENVIRONMENTS = Path(os.environ.get("DSLAUNCH_CACHE", Path.home() / ".cache/dslaunch")) / "envs"


@dataclass(frozen=True)
class Contender:
    """In flags, {ranks}, {port} and {folder} are filled in. None means that it has no such flag."""

    name: str
    program: Path
    flags: str
    tag_flags: str | None
    restart_flags: str | None
    version_command: str

    def command(self, ranks: int, folder: Path, *job: object, flags: str = "") -> list[str]:
        values = {"ranks": ranks, "port": free_port(), "folder": folder}
        words = [word.format(**values) for word in f"{self.flags} {flags}".split()]
        return [str(self.program), *words, *map(str, job)]

    def environment(self, folder: Path) -> dict[str, str]:
        """The same few variables for all, with a home of their own and no GPUs."""
        return {
            "PATH": f"{self.program.parent}:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "CUDA_VISIBLE_DEVICES": "",
            "DS_ACCELERATOR": "cpu",
        }

    def version(self, folder: Path) -> str:
        answer = subprocess.check_output(
            self.version_command, shell=True, env=self.environment(folder), text=True
        )
        return str(re.findall(r"\d+\.\d+\.\d+", answer)[0])


def free_port() -> int:
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return int(trial.getsockname()[1])


def package_version(name: str) -> str:
    return f"python -c 'import importlib.metadata as m; print(m.version(\"{name}\"))'"


CONTENDERS = (
    Contender(
        name="dslaunch",
        program=BUILD / "bin/dslaunch",
        flags="--standalone --nproc-per-node {ranks}",
        tag_flags="",
        restart_flags="--max-restarts 1",
        version_command="dslaunch --version",
    ),
    Contender(
        name="Hydra",
        program=ENVIRONMENTS / "mpich/bin/mpiexec.hydra",
        flags="-n {ranks}",
        tag_flags="-prepend-rank",
        restart_flags=None,
        version_command="mpiexec.hydra --version",
    ),
    Contender(
        name="Open MPI",
        program=ENVIRONMENTS / "openmpi/bin/mpirun",
        flags="--allow-run-as-root --oversubscribe --bind-to none -n {ranks}",
        tag_flags="--output tag",
        restart_flags=None,
        version_command="mpirun --version",
    ),
    Contender(
        name="torchrun",
        program=ENVIRONMENTS / "peers/bin/torchrun",
        flags="--standalone --local-addr 127.0.0.1 --no-python --nproc-per-node {ranks}",
        tag_flags="--tee 1 --log-dir {folder}/logs",
        restart_flags="--max-restarts 1",
        version_command=package_version("torch"),
    ),
    Contender(
        name="deepspeed",
        program=ENVIRONMENTS / "peers/bin/deepspeed",
        # Without a hostfile it stays on this machine.
        flags="--hostfile {folder}/none --master_port {port} --no_python --no_local_rank "
        "--num_gpus {ranks}",
        tag_flags=None,
        restart_flags=None,
        version_command=package_version("deepspeed"),
    ),
)
