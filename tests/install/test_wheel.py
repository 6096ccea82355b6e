"""The wheel, installed in each way that users do. No installer here may reach an index."""

import os
import re
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import pytest
import tomllib
from cluster.conftest import cluster  # noqa: F401
from cluster.ranks import said
from support.jobs import BUILD, ROOT, wait_until
from support.watching import detach, status_when, webhook

from install import trees
from install.roots import DEBIANS, GLIBC_2_28, run_inside

TOOLS = trees.CACHE / "envs/wheel"
PYTHON, UV = TOOLS / "bin/python", TOOLS / "bin/uv"
PEERS = trees.CACHE / "envs/peers"
OFFLINE = ("--no-index", "--no-deps")
MODULE = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]
VERSION = MODULE["version"].removesuffix("+module")

SAY_PYTHON = "import os, sys; print(sys.prefix, *(name for name in os.environ if 'OWN' in name))"

pytestmark = [
    pytest.mark.full_build,
    pytest.mark.skipif(not UV.exists(), reason="needs the tools of scripts/setup-wheel"),
]


def uv(*args, env=None):
    trees.run(UV, "--offline", "--no-cache", "--no-config", *args, env=env)


def make_venv(folder, wheel=None, python=PYTHON):
    uv("venv", "--python", python, "--system-site-packages", "--allow-existing", folder)
    if wheel:
        uv("pip", "install", "--python", folder / "bin/python", *OFFLINE, wheel)
    return folder


def pip(dslaunch, python, *args, **options):
    result = dslaunch.run(*args, command=[python, "-B", "-m", "pip"], **options)
    assert result.code == 0, result.stdout + result.stderr
    return result


def python_under(dslaunch, *command, env=None):
    """The prefix of the Python that runs a script."""
    result = dslaunch.run("--no-tag", dslaunch.write("x.py", SAY_PYTHON), command=command, env=env)
    assert result.code == 0, result.stderr
    return Path(result.stdout.strip())


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = trees.made_once(tmp_path_factory, "wheel", lambda at: trees.package("wheel", at))
    (found,) = folder.iterdir()
    return found


@pytest.fixture(scope="session")
def venv(wheel, tmp_path_factory):
    """It has the wheel. Do not change it."""
    return trees.made_once(tmp_path_factory, "venv", lambda at: make_venv(at, wheel))


def test_it_is_small_and_says_what_it_is_and_holds(wheel):
    release = f"dslaunch-{VERSION}"
    assert wheel.name == f"{release}-py3-none-manylinux_2_28_x86_64.whl"
    assert wheel.stat().st_size < 25_000_000

    about = zipfile.Path(wheel, f"{release}.dist-info/")
    metadata = (about / "METADATA").read_text()
    assert re.findall(r"^Requires-Dist: (.*)", metadata, re.M) == MODULE["dependencies"]
    assert f"Requires-Python: {MODULE['requires-python']}\n" in metadata

    licences = about / "extra_metadata/licences"
    listed = re.findall(r"^(\S+): \S", (licences / "INDEX").read_text(), re.M)
    assert {"libgrpc", "libprotobuf", "libxml2-16", "libstdcxx", "openssl", "tomlplusplus"} <= {
        name.rsplit("-", 2)[0] for name in listed
    }
    assert all(list((licences / name).iterdir()) for name in listed)


def test_its_one_command_is_the_program_and_no_file_names_the_build_machine(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}

    (command,) = (name for name in files if ".data/scripts/" in name)
    assert not any(b"_scripts]" in files[name] for name in files if "entry_points" in name)
    assert command.endswith("/dslaunch") and files[command].startswith(b"\x7fELF")
    for folder in (trees.CACHE, BUILD, ROOT):
        assert [name for name, content in files.items() if bytes(folder) + b"/" in content] == []


@pytest.mark.parametrize("root", [GLIBC_2_28, *DEBIANS], ids=lambda root: root and root.name)
def test_it_needs_nothing_but_glibc_2_28(dslaunch, venv, root):
    """Restarts load gRPC, and binding loads hwloc."""
    shutil.copy(BUILD / "examples/hello_ranks", dslaunch.folder)
    result = run_inside(
        *(dslaunch, root, "/opt/bin/dslaunch", "--max-restarts", 1, "--bind_cores_to_rank"),
        *("--nproc-per-node", 2, "./hello_ranks"),
        mounts={"/opt": venv, "/client": BUILD / "lib"},
        env={"LD_LIBRARY_PATH": "/client"},
    )
    assert result.code == 0, result.stderr
    assert "the ranks add up to 1" in result.stdout


def test_scripts_get_the_python_of_a_venv_that_is_not_active(dslaunch, venv):
    launcher = venv / "bin/dslaunch"
    dslaunch.write("activate.sh", f"PATH={Path(sys.executable).parent}:$PATH")

    assert python_under(dslaunch, launcher) == venv
    assert python_under(dslaunch, venv / "bin/python", "-B", "-m", "dslaunch") == venv
    assert python_under(dslaunch, launcher, env={"PYTHON_EXEC": str(PYTHON)}) == TOOLS
    assert python_under(dslaunch, launcher, "--venv_script", "activate.sh") == Path(sys.prefix)
    named = (launcher, "--no-tag", "--venv_script", "activate.sh", "python3")
    assert dslaunch.run("x.py", command=named).stdout == f"{sys.prefix}\n"
    other = dslaunch.run("x.py", command=[launcher], env={"VIRTUAL_ENV": sys.prefix})
    assert f"though {sys.prefix} is active" in other.stderr
    assert "which Python runs it" in dslaunch.run("rerun", "last").stderr
    assert (
        f"command: {venv}/bin/python"
        in dslaunch.run("--dry-run", "x.py", command=[launcher]).stdout
    )


def test_as_a_tool_it_leaves_python_to_the_active_environment(dslaunch, wheel):
    home = dslaunch.folder / "home"
    dropped = dslaunch.write("overrides.txt", "cloudpickle; sys_platform == 'none'")
    flags = ("--python", PYTHON, "--no-index", "--overrides", dropped)
    uv("tool", "install", *flags, wheel, env={"HOME": str(home)})
    (launcher,) = (home / ".local/bin").iterdir()

    assert python_under(dslaunch, launcher) == Path(sys.prefix)
    named = dslaunch.run("--no-tag", "python3", "x.py", command=[launcher])
    assert named.stdout == f"{sys.prefix}\n"


def test_uv_can_run_it_from_its_cache_or_link_to_that(dslaunch, wheel):
    dropped = dslaunch.write("overrides.txt", "cloudpickle; sys_platform == 'none'")
    offline = (UV, "--offline", "--no-config")
    flags = ("--python", PYTHON, "--no-index", "--overrides", dropped, "--from", wheel)
    # That is where `uvx --with torch` puts torch.
    in_cache = python_under(dslaunch, *offline, "tool", "run", *flags, "dslaunch")
    assert (in_cache / "bin/dslaunch").exists()

    prefix = make_venv(dslaunch.folder / "venv")
    link = ("pip", "install", "--link-mode", "symlink", "--python", prefix / "bin/python")
    assert dslaunch.run(*link, *OFFLINE, wheel, command=offline).code == 0
    assert python_under(dslaunch, prefix / "bin/dslaunch", "--max-restarts", 1) == Path(sys.prefix)


def test_a_job_outlives_the_removal_of_dslaunch(cluster, wheel):  # noqa: F811
    prefix = make_venv(cluster.shared / "venv", wheel)
    cluster.write("x.sh", "echo up; until test -e go; do sleep 0.05; done")
    job = cluster.login.start(
        "--hostfile", cluster.hostfile(), "sh", "x.sh", command=[prefix / "bin/dslaunch"]
    )
    job.wait_for_stdout("up", len(cluster.nodes))
    shutil.rmtree(prefix)
    os.kill(job.processes("ssh")[0], signal.SIGKILL)
    cluster.write("go", "")

    result = job.wait()
    assert result.code == 0, result.stderr
    assert any((node.home / ".cache/dslaunch/builds").exists() for node in cluster.nodes)


def test_a_job_says_when_an_upgrade_has_left_it_without_a_deputy(dslaunch, wheel):
    prefix = make_venv(dslaunch.folder / "venv", wheel)
    job = dslaunch.start("--max-restarts", 1, "sleep", 1000, command=[prefix / "bin/dslaunch"])
    (deputy,) = wait_until(lambda: job.processes("dslaunch-deputy"), "it has a deputy")
    shutil.rmtree(prefix)
    os.kill(deputy, signal.SIGKILL)
    wait_until(lambda: "each new deputy exits at once" in job.stderr, "it warns")
    assert job.processes("sleep")


def test_pip_installs_it_for_a_user_and_removes_all_of_it(dslaunch, wheel):
    prefix = dslaunch.folder / "home/.local"
    pip(dslaunch, PYTHON, "install", "--user", "--no-compile", *OFFLINE, wheel)
    # The first python3 on PATH is of another version than pip's.
    dslaunch.write("other/python3", "#!/bin/sh\nexit 1").chmod(0o755)
    env = {"PATH": f"{dslaunch.folder}/other:{PYTHON.parent}:/usr/bin:/bin"}

    assert python_under(dslaunch, prefix / "bin/dslaunch", env=env) == TOOLS

    pip(dslaunch, PYTHON, "uninstall", "--yes", "dslaunch")
    left = [file for file in prefix.rglob("*") if file.is_file()]
    assert [file for file in left if not file.is_relative_to(prefix / "state")] == []


def test_pip_installs_it_in_a_folder(dslaunch, wheel):
    pip(dslaunch, PYTHON, "install", "--target", "my things", *OFFLINE, wheel)
    env = {"PYTHONPATH": str(dslaunch.folder / "my things")}

    assert python_under(dslaunch, PYTHON, "-m", "dslaunch", "--max-restarts", 1, env=env) == TOOLS


def test_only_a_job_that_may_need_grpc_loads_it(dslaunch, wheel):
    prefix = make_venv(dslaunch.folder / "venv", wheel)
    (prefix / "libexec/dslaunch/libdslaunch_grpc.so").unlink()

    assert python_under(dslaunch, prefix / "bin/dslaunch") == prefix
    result = dslaunch.run("--max-restarts", 1, "true", command=[prefix / "bin/dslaunch"])
    assert result.code == 125
    assert re.search("cannot load gRPC: .* install dslaunch again", result.stderr)


def test_it_sends_itself_to_nodes_which_use_its_python_if_they_have_it(cluster, wheel):  # noqa: F811
    prefix = make_venv(cluster.shared / "venv", wheel)
    whole, without_dslaunch, without_venv = cluster.nodes
    without_dslaunch.hide(prefix / "libexec")
    without_venv.hide(prefix)
    cluster.write("x.py", SAY_PYTHON)

    result = cluster.login.run(
        *("--hostfile", cluster.hostfile(), "--bind_cores_to_rank", "x.py"),
        command=[prefix / "bin/dslaunch"],
        env={"PATH": f"{PYTHON.parent}:/usr/bin:/bin"},
    )

    assert sorted(said(result)) == sorted(map(str, [prefix, prefix, TOOLS]))
    assert f"node3: dslaunch's own Python, {prefix}/bin/python, is not there" in result.stderr
    assert not (whole.home / ".cache/dslaunch").exists()
    # One list comes from the files and one from the loader. A difference is waste, or a gap.
    installed = set(os.listdir(prefix / "libexec/dslaunch"))
    for node in (without_dslaunch, without_venv):
        (copy,) = node.home.glob(".cache/dslaunch/builds/*/lib/dslaunch")
        assert installed ^ set(os.listdir(copy)) == {"libdslaunch_sigterm_filter.so"}


@pytest.mark.skipif(not (PEERS / "bin/python").exists(), reason="needs scripts/setup-peers")
@pytest.mark.parametrize("script", ["watched_trainer.py", "watched_lightning.py"])
def test_an_unmodified_script_is_watched_and_its_death_is_told(dslaunch, wheel, script):
    """Lightning's bar is Rich's here, and silent, so this takes the wheel's plug-in."""
    prefix = make_venv(dslaunch.folder / "venv", wheel, PEERS / "bin/python")
    installed = {"command": [prefix / "bin/dslaunch"]}
    with webhook() as (url, posts):
        flags = ("--nproc-per-node", 2, "--webhook", url, "--events", "failure")
        job = detach(dslaunch, *flags, ROOT / "tests/peers/scripts" / script, 10**6, **installed)
        status = status_when(dslaunch, job, lambda now: now["step"] and "loss" in now["values"])
        assert re.search(
            r"progress: step \d+ of 10+ .*, loss \d", dslaunch.run("status", job).stdout
        )
        os.kill(status["ranks"][1]["pid"], signal.SIGKILL)
        assert dslaunch.run("wait", job, **installed).code == 137

    (post,) = posts
    assert (post["cause"]["rank"], post["cause"]["kind"]) == (1, "signal")
    page = dslaunch.run("report", job, "--html", "-", **installed).stdout
    assert re.search(r'id="summary">job failed: rank 1 on .* was killed by SIGKILL', page)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_pip_builds_it_from_a_git_url(dslaunch):
    origin = trees.commit_working_tree(dslaunch.folder / "origin.git")
    prefix = make_venv(dslaunch.folder / "venv")

    result = pip(
        *(dslaunch, prefix / "bin/python", "install", "--verbose", "--no-build-isolation"),
        *(*OFFLINE, "--no-cache-dir", f"git+{origin.as_uri()}"),
        env=trees.SCRIPT_VARIABLES,
        deadline=trees.BUILD_DEADLINE,
        start_new_session=True,  # The notice would go to the terminal of whoever runs the tests.
    )

    assert "compiling the launcher" in result.stderr
    assert python_under(dslaunch, prefix / "bin/dslaunch") == prefix
    version = dslaunch.run("--version", command=[prefix / "bin/dslaunch"]).stdout
    assert version == f"dslaunch {VERSION}\n"
