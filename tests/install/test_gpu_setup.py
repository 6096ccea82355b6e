"""How a CUDA build chooses its PyTorch, and how scripts/check-gpu's bundle judges and reports."""

import json
import os
import shutil
import sys

import pytest
from support.jobs import ROOT

CHOOSE = (
    'set -euo pipefail; source "$0"; build_dir=build; choose_pytorch; '
    'echo "$pytorch_version $pytorch_installer"'
)


def make_python(dslaunch, name, version, cuda="13.0", commit="abc", conda=False):
    """A Python whose torch has only what says which build it is. Importing it would fail."""
    facts = f"__version__ = {version!r}\ncuda = {cuda!r}\ngit_version = {commit!r}\n"
    torch = dslaunch.write(f"{name}/site/torch/version.py", facts).parent
    (torch / "__init__.py").write_text("raise ImportError")
    (torch / "lib").mkdir()
    if conda:
        (torch / "lib/libtorch_cuda.so").symlink_to(dslaunch.write(f"{name}/lib/cuda.so", ""))
    else:
        (torch / "lib/libtorch_cuda.so").touch()
    script = f'#!/bin/sh\nPYTHONPATH="{torch.parent}" exec "{sys.executable}" -S "$@"\n'
    python = dslaunch.write(f"{name}/bin/python3", script)
    python.chmod(0o755)
    return python


@pytest.fixture
def choose(dslaunch):
    """The pinned PyTorch is in the cache already, so nothing is fetched."""
    pinned = (ROOT / "environments/torch-cuda-pip.txt").read_text().split("==")[1].strip()
    python = make_python(dslaunch, f"cache/envs/pytorch-{pinned}", "2.99.0+pinned")
    python.rename(python.with_name("python"))
    (python.parents[1] / "complete").touch()

    def run(on_path, **env):
        env |= {"PATH": f"{on_path.parent}:/usr/bin:/bin", "DSLAUNCH_CACHE": "cache"}
        return dslaunch.run(command=("bash", "-c", CHOOSE, ROOT / "scripts/lib/build.sh"), env=env)

    return run


@pytest.mark.parametrize("installer", ["pip", "conda"])
def test_the_installed_pytorch_is_used(dslaunch, choose, installer):
    python = make_python(dslaunch, "my env", "2.12.1", conda=installer == "conda")
    assert choose(python).stdout == f"2.12.1 {installer}\n"


@pytest.mark.parametrize(
    ("version", "cuda", "reason"),
    [("2.9.1", "12.8", "the workers need 2.10"), ("2.12.0+cpu", None, "without CUDA")],
)
def test_an_unfit_one_gives_way_to_the_pinned_one_unless_it_was_named(
    dslaunch, choose, version, cuda, reason
):
    python = make_python(dslaunch, "mine", version, cuda)
    found = choose(python)
    assert found.stdout == "2.99.0+pinned pip\n" and reason in found.stderr
    named = choose(python, DSLAUNCH_PYTORCH=str(python))
    assert named.code == 125 and reason in named.stderr


def test_a_build_folder_keeps_its_pytorch_until_another_is_named(dslaunch, choose):
    first, second = (make_python(dslaunch, v, v) for v in ("2.10.0", "2.11.0"))
    dslaunch.write("build/pytorch", f"{first}\n2.10.0\n")
    assert choose(second).stdout == "2.10.0 pip\n"
    assert choose(second, DSLAUNCH_PYTORCH="python3").stdout == "2.11.0 pip\n"


@pytest.fixture
def bundle(dslaunch):
    """Its worker only starts, and its checks are made up."""
    folder = dslaunch.folder / "bundle"
    shutil.copytree(ROOT / "scripts/gpu", folder / "scripts/gpu")
    built = {"pytorch": "2.11.0+cu130", "cuda": "13.0", "commit": "abc", "python": "3.12"}
    dslaunch.write("bundle/bundle.json", json.dumps(built))
    dslaunch.write("bundle/build/bin/worker_cifar10", "#!/bin/sh\n").chmod(0o755)
    dslaunch.write("bundle/torch.py", "__version__ = 'made up'")
    dslaunch.write("bundle/tests/gpu/test_good.py", "def test_it(): assert True")
    dslaunch.write("bundle/tests/gpu/test_bad.py", "def test_it(): assert False")
    return folder


@pytest.mark.parametrize("other", [{"commit": "def"}, {"cuda": "12.8"}], ids=["commit", "cuda"])
def test_a_bundle_refuses_another_pytorch_and_says_how_to_pack_for_it(dslaunch, bundle, other):
    python = make_python(dslaunch, "theirs", "2.12.0+cu", **other)
    result = dslaunch.run(command=(python, bundle / "scripts/gpu/bundle.py"))
    assert result.code == 125
    assert "needs pip's PyTorch 2.11.0+cu130" in result.stderr
    assert "--pack FILE --pytorch 2.12.0 --python 3." in result.stderr


def test_parts_add_up_in_one_folder_and_a_failure_is_not_hidden(dslaunch, bundle):
    def check(*words):
        command = (sys.executable, bundle / "scripts/gpu/check.py", "--rehearse", "--output=out")
        env = {"DSLAUNCH_BUILD_DIR": str(bundle / "build"), "PYTHONPATH": str(bundle)}
        return dslaunch.run(*words, command=command, env=env).code

    assert check("--only", "good") == 0
    assert check("--only", "bad,lenet-speed") == 1
    parts = dslaunch.read_json("out/results.json")["parts"]
    assert {part: result["verdict"] for part, result in parts.items()} == {
        "good": "passed",
        "bad": "FAILED",
        "lenet-speed": "FAILED",  # Its script is missing.
    }
    assert sorted(os.listdir(dslaunch.folder / "out")) == ["log.txt", "results.json", "summary.txt"]
    assert check("--only", "good", "-k", "nothing") == 1
    assert check("--only", "god") == 2
