"""The launcher's archive, on machines that have nothing else."""

import re

import pytest
from support.jobs import DSLAUNCH, ROOT

from install import trees
from install.roots import DEBIANS, run_inside

pytestmark = pytest.mark.full_build


def binaries(tree):
    return [tree / "bin/dslaunch", tree / "lib/libdslaunch.so.1", *tree.glob("lib/dslaunch/*")]


@pytest.mark.parametrize("debian", DEBIANS, ids=lambda root: root and root.name)
def test_it_unpacks_and_runs_a_job_in_a_bare_debian(dslaunch, archive, debian):
    dslaunch.write("hosts", "a slots=2\nb slots=2\n")
    script = f"""
        (cd /media && sha256sum --check --quiet {archive.name}.sha256)
        mkdir "/tmp/my tools" && tar -xf /media/{archive.name} -C "/tmp/my tools"
        PATH=$(echo "/tmp/my tools"/dslaunch-*/bin):$PATH
        dslaunch --hostfile hosts --launcher local sh -c 'echo $RANK of $WORLD_SIZE'
        dslaunch --max-restarts 1 --bind_cores_to_rank sh -c 'echo bound'
        dslaunch keygen >/dev/null
        dslaunch --nproc-per-node 2 sh -c 'exit $((RANK * 7))'"""

    result = run_inside(dslaunch, debian, "sh", "-ec", script, mounts={"/media": archive.parent})

    assert result.code == 7, result.stderr
    assert sorted(line.partition("] ")[2] for line in result.stdout.splitlines()) == [
        *(f"{rank} of 4" for rank in range(4)),
        "bound",
    ]


def test_no_file_asks_for_a_newer_glibc_or_names_the_build_machine(unpacked):
    readelf = trees.TOOLCHAIN / "bin/x86_64-conda-linux-gnu-readelf"
    headers = trees.run(readelf, "--dynamic", "--version-info", *binaries(unpacked))

    assert 17 <= max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", headers))) <= 28
    folders = ":".join(re.findall(r"Library r\w*path: \[(.*)\]", headers)).split(":")
    assert [folder for folder in folders if not folder.startswith("$ORIGIN")] == []
    toolchain = bytes(trees.TOOLCHAIN)
    assert [file.name for file in binaries(unpacked) if toolchain in file.read_bytes()] == []


def test_it_has_no_libtorch_and_shadows_none_of_a_prefixs_libraries(unpacked):
    assert not list(unpacked.rglob("*torch*.so*"))
    assert sorted(path.name for path in unpacked.glob("lib/*.so*")) == [
        "libdslaunch.so",
        "libdslaunch.so.1",
    ]


def test_bundled_libraries_come_with_their_licences(unpacked):
    licences = unpacked / "share/doc/dslaunch/licences-launcher"
    listed = re.findall(r"^(\S+): \S", (licences / "INDEX").read_text(), re.MULTILINE)

    assert {"libgrpc", "libhwloc", "libstdcxx", "nlohmann_json", "openssl"} <= {
        name.rsplit("-", 2)[0] for name in listed
    }
    for name in listed:
        assert sum(file.stat().st_size for file in (licences / name).rglob("*")) > 500, name


def test_a_rank_gets_the_environment_that_the_built_launcher_gives(dslaunch, unpacked):
    def variables(launcher):
        flags = ("--no-tag", "--master-port", 29500, "--rdzv-id", "same")
        lines = dslaunch.run(*flags, "env", command=[launcher]).stdout.splitlines()
        return dict(line.split("=", 1) for line in lines)

    packaged, built = variables(unpacked / "bin/dslaunch"), variables(DSLAUNCH)

    assert packaged.keys() == built.keys() and "LD_LIBRARY_PATH" not in packaged
    assert packaged["PATH"] == dslaunch.environment["PATH"]
    assert not any(str(unpacked) in value for value in packaged.values())


def test_the_users_own_libraries_do_not_replace_ours(dslaunch, unpacked):
    for library in unpacked.glob("lib/dslaunch/*"):
        dslaunch.write(f"theirs/{library.name}", "not what dslaunch was built with")
    env = {"LD_LIBRARY_PATH": str(dslaunch.folder / "theirs")}
    result = dslaunch.run("true", command=[unpacked / "bin/dslaunch"], env=env)
    assert result.code == 0, result.stderr


def test_the_peers_names_the_python_module_and_the_version_are_there(dslaunch, unpacked):
    share = unpacked / "share/dslaunch"
    dslaunch.write("train.py", "import dslaunch, sys; dslaunch.report_progress(3); print(sys.argv)")
    result = dslaunch.run(
        *("--num_gpus", 1, "--report", "report.json", "train.py"),
        command=[share / "compat/deepspeed"],
        env={"PYTHONPATH": str(share / "python"), "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert "--local_rank=0" in result.stdout
    assert dslaunch.read_json("report.json")["ranks"][0]["progress"]["step"] == 3

    version = dslaunch.run("--version", command=[unpacked / "bin/dslaunch"]).stdout.split()[1]
    assert f'version = "{version}+module"' in (share / "python/pyproject.toml").read_text()


@pytest.mark.parametrize("words", [("--format", "zip"), ("everything",)])
def test_the_script_refuses_what_it_does_not_know(dslaunch, words):
    result = dslaunch.run("--output", "out", *words, command=[ROOT / "scripts/package"])
    assert result.code == 125 and words[-1] in result.stderr
    assert not (dslaunch.folder / "out").exists()
