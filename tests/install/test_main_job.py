"""The README's first job, from outside the checkout."""

import re
import shutil
import ssl

import pytest
from support.jobs import ROOT
from workers.mirror import Mirror

from install import trees
from install.roots import GLIBC_2_28, run_inside

pytestmark = pytest.mark.full_build


@pytest.fixture
def bulky(tmp_path):
    """pytest keeps its scratch folders, and these would hold a gigabyte."""
    (tmp_path / "bulky").mkdir()
    yield tmp_path / "bulky"
    shutil.rmtree(tmp_path / "bulky")


def assert_downloads_trust_the_systems_certificates(dslaunch, prefix):
    etc, key = dslaunch.folder / "etc", dslaunch.folder / "key"
    trusted = dslaunch.write("etc/ssl/certs/ca-certificates.crt", "")
    trees.run(
        *(trees.TOOLCHAIN / "bin/openssl", "req", "-x509", "-newkey", "ed25519", "-noenc"),
        *("-subj", "/CN=mirror", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", key, "-out", trusted),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(trusted, key)
    mirror = Mirror(b"not the real archive")
    mirror.socket = tls.wrap_socket(mirror.socket, server_side=True)

    def download():
        words = ("--download", "--mirror", mirror.url.replace("http:", "https:"))
        where = {"mounts": {"/opt": prefix, "/etc": etc}, "own_loopback": False}
        return run_inside(dslaunch, GLIBC_2_28, "/opt/bin/worker_cifar10", *words, **where).stderr

    with mirror:
        assert "checksum" in download().lower() and mirror.offsets == [0]
        trusted.unlink()
        assert "/etc/ssl/certs/ca-certificates.crt" in download() and mirror.offsets == [0]


@pytest.mark.skipif(trees.VARIANT == "cuda", reason="this archive would hold gigabytes of CUDA")
def test_from_the_two_archives_with_nothing_else_but_glibc_2_28(dslaunch, archive, bulky):
    prefix = trees.unpack(archive, bulky / "prefix")
    trees.unpack(trees.package("workers", bulky, "--format", "tar"), prefix)
    shutil.copytree(prefix / "share/dslaunch/hostfiles", dslaunch.folder / "hostfiles")

    def launch(*words):
        mounts = {"/opt": prefix}
        return run_inside(dslaunch, GLIBC_2_28, "/opt/bin/dslaunch", *words, mounts=mounts)

    trees.assert_main_job_learned(launch(*trees.MAIN_JOB))
    for worker in ("worker_ddp", "worker_detection"):
        assert "--output-dir" in launch(worker, "--help").stdout
    index = (prefix / "share/doc/dslaunch/licences-workers/INDEX").read_text()
    assert re.findall(r"^.*\bA?GPL(?!.*(?: WITH | OR )).*$", index, re.MULTILINE) == []
    assert (prefix / "lib/dslaunch/fonts/DejaVuSans.ttf").is_file()
    assert "font-ttf-dejavu" in index
    assert (prefix / "lib/dslaunch/libomp.so").samefile(prefix / "lib/dslaunch/libgomp.so.1")
    assert_downloads_trust_the_systems_certificates(dslaunch, prefix)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_from_a_clone(dslaunch, bulky):
    origin = trees.commit_working_tree(bulky / "origin.git")
    trees.run("git", "clone", origin.as_uri(), bulky / "clone")
    shutil.copytree(bulky / "clone/hostfiles", dslaunch.folder / "hostfiles")

    result = dslaunch.run(
        *trees.MAIN_JOB,
        command=[bulky / "clone/scripts/run"],
        env=trees.SCRIPT_VARIABLES | {"DSLAUNCH_VARIANT": "cpu"},
        deadline=trees.BUILD_DEADLINE,
    )

    trees.assert_main_job_learned(result)
    assert trees.run("git", "-C", bulky / "clone", "status", "--porcelain") == ""
