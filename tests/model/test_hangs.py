"""Hangs, and the stacks that explain them."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from peers.conftest import PREFIX as PEERS
from support.jobs import CACHE, ROOT, state_of, variable_of, wait_until
from support.ranks import MODULE_ENVIRONMENT, python_rank

SEARCHED = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{PEERS / 'bin'}"

# Each rank stays at one known line, in a function whose name needs more than ASCII.
SLEEPER = """
    import threading
    threading.Thread(target=linger, daemon=True).start()
    def étape():
        print("ready", os.getpid())
        time.sleep(1000)  # HERE
    list(map(lambda _: étape(), [0]))
"""


def path_with(dslaunch, *tools):
    """A PATH that holds Python and these tools only."""
    folder = dslaunch.folder / "bin"
    folder.mkdir()
    (folder / "python3").symlink_to(sys.executable)
    for tool in tools:
        (folder / tool).symlink_to(
            shutil.which(tool, path=SEARCHED) or pytest.skip(f"{tool} is not installed")
        )
    return {"PATH": str(folder)}


def stacks_of(dslaunch, job):
    """What `dslaunch stacks` prints for a running job."""

    def job_id():
        ids = (variable_of(pid, "DSLAUNCH_JOB_ID") for pid in job.processes())
        return next(filter(None, ids), None)

    result = dslaunch.run("stacks", wait_until(job_id, "a rank runs"))
    assert result.code == 0, result.stderr
    if "may not attach" in result.stdout:
        pytest.skip("this machine does not let tools attach to a process")
    return result.stdout


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T", "the rank has stopped")


def start_ranks(dslaunch, count, *command, env):
    """Returns the job and its ranks' pids, once each has printed "ready PID" and gone to sleep."""
    job = dslaunch.start("--nproc-per-node", count, *command, env=env)
    job.wait_for_stdout("ready", count)
    wait_until(lambda: job.stdout.count("\n") == count, "the lines are whole")
    pids = [int(line.split()[-1]) for line in sorted(job.stdout.splitlines())]
    wait_until(lambda: all(state_of(pid) == "S" for pid in pids), "the ranks sleep")
    return job, pids


def frame_of(script):
    line = script.read_text().partition("# HERE")[0].count("\n") + 1
    return f"étape ({script}:{line})"


@pytest.mark.parametrize(
    ("fault", "state"),
    [
        ("time.sleep(1000)", "sleeping"),
        ("while True: pass", "busy on the CPU"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "stopped"),
    ],
    ids=["sleeps", "spins", "stopped"],
)
@pytest.mark.full_build
def test_a_hung_pytorch_job_names_the_odd_rank_with_no_tool(dslaunch, fault, state):
    script = python_rank(
        dslaunch,
        f"""
        import torch, torch.distributed as dist
        def go_wrong():
            {fault}
        dist.init_process_group("gloo")
        dist.barrier()
        if rank == 1:
            go_wrong()
        dist.all_reduce(torch.ones(1))
        """,
    )
    limits = ("--hang-timeout", 2, "--hang-timeout-startup", "2m")
    flags = ("--nproc-per-node", 2, *limits, "--report", "report.json")
    result = dslaunch.run(*flags, script, env=path_with(dslaunch))
    assert result.code == 124, result.stderr
    assert re.search(r"rank 0 waits in all_reduce #2 \(rank.py:\d+\); rank 1 ", result.stderr)
    assert f"is {state} in `{fault}` (rank.py:" in result.stderr
    assert re.search(r"all_reduce \(\S+/distributed_c10d.py:\d+\)", result.stderr)
    cause = dslaunch.read_json("report.json")["cause"]
    assert (cause["kind"], cause["rank"]) == ("hang", 1)


def test_ranks_that_all_hang_alike_have_no_odd_one(dslaunch):
    flags = ("--nproc-per-node", 3, "--hang-timeout", 3, "--report", "report.json")
    result = dslaunch.run(*flags, "/bin/sleep", 1000, env=path_with(dslaunch))
    assert result.code == 124
    assert "no single rank stands out: all are sleeping" in result.stderr
    assert result.stderr.count("no stack: install eu-stack (elfutils) or gdb") == 1
    assert dslaunch.read_json("report.json")["cause"]["rank"] is None


@pytest.mark.parametrize("tools", [(), ("py-spy",)], ids=["no-tool", "py-spy"])
def test_a_live_look_at_python_behind_a_wrapper_does_no_harm(dslaunch, tools):
    script = python_rank(dslaunch, "\n    if os.fork() == 0: linger()  # A data loader." + SLEEPER)
    wrapper = ("/bin/sh", "-c", f"python3 -u {script}; exit")
    job, pids = start_ranks(dslaunch, 3, *wrapper, env=path_with(dslaunch, *tools))
    stop(pids[1])

    text = stacks_of(dslaunch, job)
    assert text.startswith(f"rank 1 is the odd one: it is stopped in {frame_of(script)}")
    assert (
        f"ranks 0,2: sleeping [{tools[0] if tools else 'memory'}]\n  at {frame_of(script)}" in text
    )
    assert text.count("<module>") == 2
    assert [state_of(pid) for pid in pids] == ["S", "T", "S"]
    assert job.process.poll() is None and "[rank" not in job.stderr


def readable_versions():
    """From the reader's own table, so that a version cannot be added there and go untested."""
    source = (ROOT / "launcher/node/inspect/python_stack.cc").read_text()
    oldest = int(re.search(r"kOldestMinor = (\d+);", source)[1])
    layouts = re.search(r"kLayouts = .*?\(\{(.*?)\}\);", source, re.DOTALL)[1]
    return [f"3.{oldest + index}" for index in range(layouts.count("{"))]


@pytest.mark.parametrize("version", readable_versions())
def test_each_python_version_is_read_as_it_describes_itself(dslaunch, version):
    prefix = CACHE / "envs" / f"python-{version}"
    if not (prefix / "complete").exists():
        pytest.skip("needs every Python of environments/pythons.txt: run scripts/setup-pythons")
    env = path_with(dslaunch) | {"PYTHON_EXEC": str(dslaunch.folder / "bin" / "other")}
    os.symlink(prefix / "bin" / f"python{version}", env["PYTHON_EXEC"])
    # Long gaps, loops and generators use every form that a line table has.
    gap = "\n" * 300
    script = python_rank(
        dslaunch,
        f"""
        import traceback
        def 深い(depth):
            for _ in range(2):{gap}
                yield from (深い(depth - 1)
                    if depth else [rest()])
        def rest():
            frames = traceback.extract_stack(sys._getframe(1))[::-1]
            text = "".join(f"  at {{f.name}} ({{f.filename}}:{{f.lineno}})\\n" for f in frames)
            Path("expected").write_text(text, "utf-8")
            print("ready", os.getpid())
            linger()
        next(深い(2))
        """,
    )
    job, _ = start_ranks(dslaunch, 1, script, env=env)
    text = stacks_of(dslaunch, job)
    assert "[memory]\n  at linger (" in text
    assert text.endswith((dslaunch.folder / "expected").read_text())


def test_the_module_gives_the_stack_of_an_interpreter_that_cannot_be_read(dslaunch):
    renamed = shutil.copy(sys.executable, dslaunch.folder / "interpreter")
    env = (
        path_with(dslaunch)
        | MODULE_ENVIRONMENT
        | {"PYTHON_EXEC": str(renamed), "PYTHONHOME": sys.prefix}
    )
    enable = "\n    import dslaunch; assert dslaunch.enable_stacks()"
    script = python_rank(dslaunch, enable + SLEEPER.replace("étape", "step"))
    job, _ = start_ranks(dslaunch, 2, script, env=env)
    for _ in range(2):
        text = stacks_of(dslaunch, job)
        assert f"ranks 0-1: sleeping [own handler]\n  at step ({script}:" in text
        assert text.count("<module>") == 1
    assert job.process.poll() is None and "[rank" not in job.stderr


@pytest.mark.parametrize("tool", ["eu-stack", "gdb"])
def test_a_debugger_shows_a_native_program_and_leaves_it_as_it_was(dslaunch, tool):
    command = ("/bin/sh", "-c", "echo ready $$; exec /bin/sleep 1000")
    job, pids = start_ranks(dslaunch, 3, *command, env=path_with(dslaunch, tool))
    stop(pids[2])
    text = stacks_of(dslaunch, job)
    assert text.startswith("rank 2 is the odd one: it is stopped")
    assert re.search(rf"ranks 0-1: sleeping \[{tool}\]\n  at \w*nanosleep ", text)
    wait_until(lambda: [state_of(pid) for pid in pids] == ["S", "S", "T"], "all are as before")


@pytest.mark.full_build
def test_a_worker_gives_its_own_stack(dslaunch):
    env = path_with(dslaunch) | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    flags = ("--nproc-per-node", 2, "--hang-timeout", 10, "--report", "report.json")
    job = dslaunch.start(*flags, "worker_cifar10", "--epochs", 100000, env=env)
    job.wait_for_stdout("loss:", 3)
    victim = job.pid_of_rank(1, "worker_cifar10")
    stop(victim)
    wait_until(lambda: "rank 0 waits in a collective" in stacks_of(dslaunch, job), "rank 0 waits")
    assert state_of(victim) == "T"

    result = job.wait()
    assert result.code == 124
    assert "rank 1 is the odd one: it is stopped" in result.stderr
    stopped, waiting = result.stderr.split("rank 0 (worker_cifar10")
    assert "dslaunch::worker::cifar10::Work (worker_cifar10)" in waiting
    # Now that the job is lost anyway, the stopped rank is asked too. It may show one frame only,
    # as MKL's kernels cannot be unwound.
    assert "stopped [own handler]\n    at " in stopped
    for rank in dslaunch.read_json("report.json")["ranks"]:
        assert rank["progress"]["values"]["compute_seconds"] > 0


def test_a_stalled_reader_is_not_a_hang(dslaunch):
    script = python_rank(
        dslaunch,
        """
        import select
        # Prints until it has been unable to for several timeouts.
        os.set_blocking(1, False)
        while select.select([], [1], [], 5)[1]:
            os.write(1, b"x" * 999 + b"\\n")
        Path("held").touch()
        """,
    )
    job = dslaunch.start("--hang-timeout", 2, script, stdout=subprocess.PIPE)
    held = dslaunch.folder / "held"
    wait_until(lambda: held.exists() or "hung" in job.stderr, "the rank has been held back")
    job.process.communicate()
    assert job.wait().code == 0, job.stderr


def test_a_frozen_launcher_does_not_take_its_own_silence_for_a_hang(dslaunch):
    script = python_rank(
        dslaunch,
        """
        began = None
        while not began or time.monotonic() < began + 3:
            began = began or (Path("frozen").exists() and time.monotonic())
            print("working")
            time.sleep(0.05)
        Path("done").touch()
        wait_for("thawed")
        """,
    )
    job = dslaunch.start("--hang-timeout", 2, "--heartbeat-timeout", 8, script)
    job.wait_for_stdout("working")
    stop(job.process.pid)
    dslaunch.write("frozen", "")
    wait_until((dslaunch.folder / "done").exists, "the rank has outlasted the timeout")
    job.process.send_signal(signal.SIGCONT)
    dslaunch.write("thawed", "")
    result = job.wait()
    assert result.code == 0 and "hung" not in result.stderr, result.stderr


def test_a_rank_that_left_early_is_named_when_the_rest_wait_for_it(dslaunch):
    # Gloo would raise at once. NCCL, which this stands in for, waits.
    dslaunch.write("torch/distributed/distributed_c10d.py", "def all_reduce(wait): wait()")
    body = """
        from runpy import run_path
        all_reduce = run_path("torch/distributed/distributed_c10d.py")["all_reduce"]
        if rank != 1:
            all_reduce(signal.pause)
    """
    flags = ("--nproc-per-node", 3, "--hang-timeout", 2, "--report", "report.json")
    result = dslaunch.run(*flags, python_rank(dslaunch, body), env=path_with(dslaunch))
    assert result.code == 124
    assert "rank 1 is the odd one: it has already exited, while ranks 0,2 wait" in result.stderr
    assert dslaunch.read_json("report.json")["cause"]["rank"] == 1
