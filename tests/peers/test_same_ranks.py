"""One-node command lines, run by a real peer and by dslaunch, start the same ranks."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.jobs import BUILD, MARKER

SCRIPTS = Path(__file__).parent / "scripts"
LINKS = BUILD / "compat"
AWKWARD = ["a b", "it's", '{"k":1}', "$HOME", "", "--num_gpus", "--", "${local_rank}", "$$"]

TORCHRUN_VARIABLES = re.compile(
    "TORCHELASTIC_.*|(ROLE|GROUP)_.*|LOCAL_WORLD_SIZE|TORCH_NCCL_ASYNC_ERROR_HANDLING"
)
STDOUT_VARIABLES = {"PYTHONUNBUFFERED", "LD_PRELOAD", "ASAN_OPTIONS"}
DEEPSPEED_VARIABLES = re.compile("LOCAL_SIZE|CROSS_RANK|CROSS_SIZE")

# Set by the test, by a shell, or by `import deepspeed`, which a script does for itself.
INCIDENTAL = {MARKER, "PROBE_DIR", "PATH", "_", "PWD"}
INCIDENTAL |= {"PYTORCH_NVML_BASED_CUDA_CHECK", "TORCHINDUCTOR_CACHE_DIR"}


@pytest.fixture
def launch(dslaunch, peers):
    """Runs a command with a folder of launchers first on PATH, and returns each rank's record."""
    shutil.copy(SCRIPTS / "probe.py", dslaunch.folder)

    def run(folder, command, env):
        records = dslaunch.folder / ("ours" if folder == LINKS else "theirs")
        records.mkdir()
        env = env | {"PROBE_DIR": str(records), "PATH": f"{folder}:{dslaunch.environment['PATH']}"}
        # Each run gets its own folder for log files.
        words = [str(word).replace("LOGS", f"{records}/logs") for word in command]
        result = dslaunch.start(*words, command=["env"], env=env).wait(300)
        assert result.code == 0, result.stderr
        return result, [json.loads(path.read_text()) for path in sorted(records.glob("*.json"))]

    return run


@pytest.fixture
def compare(launch, peers):
    """Checks that both launchers agree on all but the named variables, and returns both results."""

    def run(*command, ranks, env=None, differ=()):
        their_result, theirs = launch(peers, command, env or {})
        our_result, ours = launch(LINKS, command, env or {})
        assert len(theirs) == len(ours) == ranks
        for their, our in zip(theirs, ours, strict=True):
            assert our["argv"] == their["argv"]
            assert Path(our["python"]).resolve() == Path(their["python"]).resolve()
            expected = {k: v for k, v in their["variables"].items() if k not in INCIDENTAL}
            actual = {k: v for k, v in our["variables"].items() if k not in INCIDENTAL}
            for name in differ:
                assert actual.pop(name)
                expected.pop(name, None)
            other = DEEPSPEED_VARIABLES if "ROLE_RANK" in expected else TORCHRUN_VARIABLES
            for name in actual.keys() - expected.keys():
                if (
                    name.startswith("DSLAUNCH_")
                    or name in STDOUT_VARIABLES
                    or other.fullmatch(name)
                ):
                    del actual[name]
            assert actual == expected
        return their_result, our_result

    return run


def log_files(folder, volatile):
    return {
        re.sub(volatile, "*", str(path.relative_to(folder))): path.read_text()
        for path in folder.rglob("*.log")
    }


def lines_shown(result):
    return sorted(re.findall(r"(?:out|err) of rank \d", result.stdout + result.stderr))


OWN_FILES = ("TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_USE_AGENT_STORE")
OWN_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")


def test_torchrun_standalone_with_awkward_arguments(compare):
    command = ["torchrun", "--standalone", "--nnode=1", "--nproc_per_node", 3, "probe.py", *AWKWARD]
    compare(*command, ranks=3, differ=OWN_FILES + OWN_RENDEZVOUS)


def test_torchrun_static_with_a_module_and_pet_defaults(compare, port):
    flags = f"--master-addr 127.0.0.1 --master-port {port} --rdzv-id run7 --role trainer"
    flags += " --max-restarts 2 --signals-to-handle SIGTERM,SIGUSR1 --virtual-local-rank -m"
    env = {"PET_NPROC_PER_NODE": "2", "PET_ROLE": "loses", "OMP_NUM_THREADS": "5", "RANK": "9"}
    env["CUDA_VISIBLE_DEVICES"] = "6,4"
    compare("torchrun", *flags.split(), "probe", "$local_rank", ranks=2, env=env, differ=OWN_FILES)


def test_torchrun_one_rank_without_python(compare):
    flags = "--rdzv-backend c10d --rdzv-endpoint localhost:0 --local-addr 127.0.0.1 --no-python"
    differ = (*OWN_FILES, "MASTER_PORT", "TORCHELASTIC_RUN_ID")
    compare("torchrun", *flags.split(), "python3", "probe.py", ranks=1, differ=differ)


def test_torchrun_log_files_and_console(compare, dslaunch):
    flags = "--standalone --nproc-per-node 3 --log-dir LOGS -r 0:1,1:3 -t 2:3"
    theirs, ours = compare(
        "torchrun", *flags.split(), "probe.py", ranks=3, differ=OWN_FILES + OWN_RENDEZVOUS
    )
    assert lines_shown(ours) == lines_shown(theirs) != []
    expected = log_files(dslaunch.folder / "theirs/logs", "^[^/]*")
    assert log_files(dslaunch.folder / "ours/logs", "^[^/]*") == expected != {}


def test_run_ds_script_works_through_the_links(compare, port):
    compare(
        SCRIPTS / "run_ds.sh", *AWKWARD, ranks=2, env={"PORT": port}, differ=["OMP_NUM_THREADS"]
    )


def test_deepspeed_hostfile_filter_module_and_log_files(compare, dslaunch, port):
    dslaunch.write("hosts", "# one node\nlocalhost slots=4\n")
    flags = f"-H hosts -e localhost:0,2 --master_addr 127.0.0.1 --master_port {port} --no_ssh_check"
    flags += " --enable_each_rank_log LOGS --no_local_rank --module"
    theirs, ours = compare(
        "ds", *flags.split(), "probe", "x", ranks=2, env={"OMP_NUM_THREADS": "3"}
    )
    assert lines_shown(ours) == lines_shown(theirs) == []

    def files(side):
        # Which of a rank's two streams is read first is chance.
        found = log_files(dslaunch.folder / side / "logs", r"\d{14}")
        return {name: sorted(text.splitlines()) for name, text in found.items()}

    assert files("ours") == files("theirs") != {}


def test_deepspeed_takes_its_ranks_from_the_visible_devices(compare, port):
    env = {"CUDA_VISIBLE_DEVICES": "1,2,5", "PET_NPROC_PER_NODE": "7"}
    command = ["deepspeed", "--master_p", port, "probe.py"]
    compare(*command, ranks=3, env=env, differ=["OMP_NUM_THREADS"])
