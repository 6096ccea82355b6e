"""--download, against a server on loopback."""

import hashlib

import pytest
from support.jobs import wait_until

from workers import cifar
from workers.mirror import Mirror

PARTIAL = f"{cifar.ARCHIVE}.part"
MEGABYTE = 1_000_000


@pytest.fixture
def mirror(archive):
    with Mirror(archive.read_bytes()) as server:
        yield server


@pytest.fixture
def download(mirror):
    """The flags that fetch from the mirror, and then only test."""
    sha256 = hashlib.sha256(mirror.body).hexdigest()
    return ("--download", "--mirror", mirror.url, "--sha256", sha256, "--max-steps", 0)


def names_in(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def leave_partial(worker, content):
    worker.cache.mkdir(parents=True)
    (worker.cache / PARTIAL).write_bytes(content)


def test_one_rank_downloads_and_later_runs_use_the_cache(worker, mirror, download):
    first = worker.succeed(*download, ranks=3)
    assert mirror.offsets == [0]
    assert "100%" in first.stdout and "\r" not in first.stdout
    assert names_in(worker.cache) == {cifar.ARCHIVE, cifar.FOLDER}

    for flags in (download, ("--max-steps", 0)):
        assert f"Data: CIFAR-10 in {worker.cache}" in worker.succeed(*flags).stdout
    assert "DEMO SET" in worker.succeed("--demo", "--max-steps", 0).stdout
    assert mirror.offsets == [0]


def test_jobs_on_one_disk_wait_for_one_download(worker, mirror, download, tmp_path):
    mirror.hold_at = MEGABYTE
    first = worker.start(*download, "--data", "new/folder")
    wait_until(lambda: mirror.offsets, "the download starts")
    second = worker.start(*download, "--data", "new/folder", ranks=2)
    second.wait_for_stdout("Waiting for another process")
    assert names_in(tmp_path / "new/folder") == {PARTIAL}

    mirror.release.set()
    assert (first.wait().code, second.wait().code) == (0, 0)
    assert mirror.offsets == [0]
    assert not worker.cache.exists()


def test_a_killed_download_is_resumed(worker, mirror, download):
    mirror.hold_at = MEGABYTE
    job = worker.start(*download)
    partial = worker.cache / PARTIAL
    wait_until(lambda: partial.exists() and partial.stat().st_size == MEGABYTE, "bytes arrive")
    job.destroy()
    assert names_in(worker.cache) == {PARTIAL}

    worker.succeed(*download)
    assert mirror.offsets == [0, MEGABYTE]


def test_a_busy_server_and_a_dropped_connection_are_retried(worker, mirror, download):
    mirror.statuses, mirror.cut_at = [503], MEGABYTE
    worker.succeed(*download)
    assert mirror.offsets == [0, 0, MEGABYTE]


def test_a_server_that_cannot_resume_is_asked_for_everything(worker, mirror, download):
    mirror.honours_ranges = False
    leave_partial(worker, mirror.body[:MEGABYTE])
    worker.succeed(*download)
    assert mirror.offsets == [MEGABYTE, 0]


def test_a_partial_file_that_is_complete_is_kept(worker, mirror, download):
    leave_partial(worker, mirror.body)
    worker.succeed(*download)
    assert mirror.offsets == [len(mirror.body)]


def test_a_partial_file_of_other_bytes_is_replaced(worker, mirror, download):
    leave_partial(worker, b"x" * 100)
    worker.succeed(*download)
    assert mirror.offsets == [100, 0]


def test_anything_but_the_official_archive_is_refused_once_and_not_kept(worker, mirror):
    # By the variable and through a redirect, with no --sha256.
    moved = mirror.url.replace("/files", "/moved/")
    error = worker.fail("--download", env={"DSLAUNCH_CIFAR10_MIRROR": moved}, ranks=2)
    assert (
        f"wrong checksum and was discarded: SHA-256 {hashlib.sha256(mirror.body).hexdigest()}"
        in error
    )
    assert "not c4a38c50" in error
    assert mirror.offsets == [0]
    assert names_in(worker.cache) == set()


def test_a_users_own_archive_is_never_overwritten(worker, mirror, download, tmp_path):
    (tmp_path / cifar.ARCHIVE).write_bytes(b"mine")
    assert f"{cifar.ARCHIVE} has the wrong checksum" in worker.fail(*download, "--data", ".")
    assert (tmp_path / cifar.ARCHIVE).read_bytes() == b"mine"
    assert mirror.offsets == []


def test_a_missing_file_is_named_without_the_password(worker, mirror):
    url = mirror.url.replace("://", "://ann:hunter2@") + "/elsewhere.tar.gz"
    result = worker.run("--download", "--mirror", url)
    assert result.code == 1
    assert f"cannot download {mirror.url}/elsewhere.tar.gz" in result.stderr
    assert "404" in result.stderr and "--mirror" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_a_server_that_stays_busy_is_given_up_on(worker, mirror, download):
    mirror.statuses = [503] * 10
    assert "503" in worker.fail(*download)
    assert len(mirror.offsets) == 3


def test_an_oversized_file_is_refused_at_its_first_bytes(worker, mirror, download):
    mirror.announced_size = 10**12
    assert "is larger than 1000000000 bytes" in worker.fail(*download)


def test_nothing_is_fetched_unless_asked(worker, mirror):
    environment = {"DSLAUNCH_CIFAR10_MIRROR": mirror.url}
    worker.succeed("--max-steps", 0, env=environment)
    worker.fail("--data", "absent", env=environment)
    assert "only apply with --download" in worker.fail("--mirror", mirror.url, code=2)
    assert mirror.offsets == []
