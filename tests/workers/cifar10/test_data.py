"""--data: the forms it takes, and what is said about bad files."""

import pickle
import shutil

import pytest

from workers import cifar

PICKLE = pickle.dumps({b"labels": [1, 2], b"data": b"\1" * 6144}, protocol=2)
PICKLE_ERROR = "is the Python (pickle) version of CIFAR-10"
LOADED = "50000 training and 10000 test images"


def load(worker, data, **options):
    return worker.succeed("--data", data, "--max-steps", 0, **options)


def replace(file, content):
    file.unlink()
    file.write_bytes(content)


@pytest.mark.parametrize("form", [".", "..", cifar.TEST_FILE])
def test_the_folder_its_parent_or_a_file_in_it(worker, copy_of_batches, form):
    assert LOADED in load(worker, copy_of_batches / form).stdout
    assert not worker.cache.exists()


def test_the_archive_is_unpacked_once_into_the_cache(worker, archive):
    by_name = load(worker, archive, ranks=2).stdout
    by_folder = load(worker, archive.parent).stdout
    assert LOADED in by_name and LOADED in by_folder
    assert (by_name + by_folder).count("Unpacking") == 1
    assert list(archive.parent.iterdir()) == [archive]
    # It was given for one run, and has not become the default.
    assert "DEMO SET" in worker.succeed("--max-steps", 0).stdout


def test_files_that_are_not_the_official_ones_are_named_and_the_result_says_so(worker, batches):
    result = load(worker, batches)
    assert "not the official CIFAR-10 files: data_batch_1.bin, data_batch_2.bin" in result.stderr
    assert "% (not the official CIFAR-10 files)" in result.stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: 9999 * cifar.RECORD_SIZE], "is truncated: it has 30726927 bytes"),
        (lambda data: data[1:] + b"\0", "is not a CIFAR-10 batch: image 1 has label"),
        (lambda _: PICKLE, PICKLE_ERROR),
    ],
    ids=["truncated", "shifted", "renamed pickle"],
)
def test_a_bad_file_is_named(worker, copy_of_batches, damage, message):
    file = copy_of_batches / "data_batch_3.bin"
    replace(file, damage(file.read_bytes()))
    assert f"{file} {message}" in worker.fail("--data", copy_of_batches)


def test_a_missing_file_is_named(worker, copy_of_batches):
    (copy_of_batches / "data_batch_1.bin").unlink()
    error = worker.fail("--data", copy_of_batches.parent)
    assert f"{copy_of_batches}/data_batch_1.bin: No such file" in error


def test_a_damaged_cache_is_an_error_and_not_a_demo(worker, copy_of_batches):
    replace(copy_of_batches / "data_batch_1.bin", b"")
    shutil.copytree(copy_of_batches.parent, worker.cache, symlinks=True)
    assert f"move {worker.cache / cifar.FOLDER} away and use --download" in worker.fail()


@pytest.mark.parametrize("form", ["data", "data/cifar-10-batches-py", "renamed.tgz"])
def test_the_python_version_is_recognised(worker, tmp_path, form):
    folder = tmp_path / "data/cifar-10-batches-py"
    folder.mkdir(parents=True)
    (folder / "data_batch_1").write_bytes(PICKLE)
    cifar.write_archive(tmp_path / "renamed.tgz", {folder.name: folder})
    error = worker.fail("--data", form)
    assert f"{form} {PICKLE_ERROR}" in error and "--download" in error


def test_a_folder_without_the_set_is_an_error_and_not_a_demo(worker):
    assert "cannot read absent: No such file" in worker.fail("--data", "absent")
    assert "home holds no CIFAR-10: looked for" in worker.fail("--data", "home")


@pytest.mark.parametrize("content", ["cut short", "web page"])
def test_a_bad_archive_is_named_and_leaves_nothing(worker, archive, tmp_path, content):
    cut = archive.read_bytes()[:3_000_000]
    (tmp_path / "bad.tar.gz").write_bytes(cut if content == "cut short" else b"<html>Sign in")
    assert "bad.tar.gz is truncated, damaged, or not a tar" in worker.fail("--data", "bad.tar.gz")
    assert [path for path in worker.cache.iterdir() if path.is_dir()] == []


def test_names_in_an_archive_do_not_choose_where_files_go(worker, batches, tmp_path):
    names = ["../../../../../data_batch_1.bin", "../../../../../other.bin"]
    cifar.write_archive(tmp_path / "odd.tgz", dict.fromkeys(names, batches / "data_batch_1.bin"))
    assert "odd.tgz holds no data_batch_2.bin" in worker.fail("--data", "odd.tgz")
    assert list(tmp_path.rglob("*.bin")) == []
