import re
import shutil
import sys
from pathlib import Path

import pytest
from support.jobs import BUILD

from workers import cifar


@pytest.fixture(scope="session", autouse=True)
def workers_are_built():
    cache = (BUILD / "CMakeCache.txt").read_text()
    if re.search(r"^DSLAUNCH_WORKERS:\w+=(OFF|FALSE)$", cache, re.MULTILINE):
        pytest.skip("this build has no workers")


class Worker:
    """Runs a worker: under dslaunch if given `ranks` or launcher `flags`, else bare."""

    def __init__(self, launcher, name="worker_cifar10"):
        self.path = BUILD / "bin" / name
        self.launcher = launcher
        self.cache = launcher.folder / "home/.cache/dslaunch/data"
        launcher.environment |= {
            "OMP_NUM_THREADS": "1",
            # The same results, and any number of ranks, on a machine that has GPUs.
            "CUDA_VISIBLE_DEVICES": "",
            # No test may fall through to the official site.
            "DSLAUNCH_CIFAR10_MIRROR": (launcher.folder / "no-mirror").as_uri(),
        }

    def start(self, *args, ranks=None, flags=(), **options):
        if ranks:
            flags = ("--nproc-per-node", ranks, *flags)
        if flags:
            return self.launcher.start(*flags, self.path.name, *args, **options)
        return self.launcher.start(*args, command=[self.path], **options)

    def run(self, *args, **options):
        return self.start(*args, **options).wait()

    def succeed(self, *args, **options):
        result = self.run(*args, **options)
        assert result.code == 0, result.stderr
        return result

    def survive_a_kill(self, words, *args):
        """Runs 2 ranks, and restarts them after rank 0 is killed on printing `words`."""
        killer = (sys.executable, "-I", Path(__file__).with_name("kill_at_line.py"), words)
        flags = ("--nproc-per-node", 2, "--max-restarts", 1)
        result = self.launcher.run(*flags, *killer, self.path, *args)
        assert result.code == 0, result.stderr
        assert result.stdout.count("Training:") == 2
        return result

    def fail(self, *args, code=1, **options):
        """Returns stderr."""
        result = self.run(*args, **options)
        assert result.code == code, result.stderr
        assert "Training:" not in result.stdout
        return result.stderr


@pytest.fixture
def worker(dslaunch, tmp_path):
    yield Worker(dslaunch)
    # pytest keeps its scratch folders, and a copy of the set is 184 MB.
    for file in list(tmp_path.rglob("*.bin")):
        file.unlink()


@pytest.fixture(scope="session")
def batches(tmp_path_factory):
    """The folder of a made-up set in CIFAR-10's format. Do not change it."""
    folder = tmp_path_factory.mktemp("made-up") / cifar.FOLDER
    cifar.write_batch_files(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def archive(batches, tmp_path_factory):
    return cifar.write_archive(
        tmp_path_factory.mktemp("packed") / cifar.ARCHIVE, {cifar.FOLDER: batches}
    )


@pytest.fixture
def copy_of_batches(batches, tmp_path):
    """A folder of links to the set's files, so that a test can replace one."""
    folder = tmp_path / "my data" / cifar.FOLDER
    folder.mkdir(parents=True)
    for file in batches.iterdir():
        (folder / file.name).symlink_to(file)
    return folder
