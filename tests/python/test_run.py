"""dslaunch.run with real ranks. Each function is local, so it is copied as a notebook's is."""

import atexit
import contextlib
import dataclasses
import hashlib
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import dslaunch
import pytest
from support.jobs import DEADLINE, wait_until

pytestmark = pytest.mark.usefixtures("processes")


def test_values_come_in_rank_order_and_only_the_output_is_shown(capsys, processes):
    offset = 10

    def work(factor):
        rank = int(os.environ["RANK"])
        print(f"out {rank}\n")
        print("err", file=sys.stderr)
        print("unfinished", end="")
        return rank * factor + offset, sys.stdin.read(), sys.executable, os.environ["MODE"]

    values = dslaunch.run(work, (2,), nproc=3, env={"MODE": "fast"})

    assert values == [(number, "", sys.executable, "fast") for number in (10, 12, 14)]
    assert processes() == []
    out, err = capsys.readouterr()
    lines = [f"[rank {n}] {text}" for n in range(3) for text in (f"out {n}", "", "unfinished")]
    assert sorted(out.splitlines()) == sorted(lines)
    assert sorted(err.splitlines())[:3] == [f"[rank {n}] err" for n in range(3)]


def test_a_class_comes_back_as_the_callers_own_and_unchanged():
    @dataclasses.dataclass
    class Point:
        x: int

        def moved(self):
            return Point(self.x + 1)

    method = Point.moved

    assert dslaunch.run(Point.moved, (Point(1),)) == [Point(2)]
    assert Point.moved is method


def test_ranks_import_from_the_callers_path(launcher, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.syspath_prepend(launcher.write("lib/mine.py", "ANSWER = 42").parent)

    assert dslaunch.run(lambda: __import__("mine").ANSWER, cwd="/") == [42]


@pytest.mark.parametrize("flags", [[], ["--dedup", "--log-dir", "logs"]], ids=["plain", "dedup"])
def test_large_data_passes_both_ways_while_a_thread_draws_bars(flags, capsys):
    data = random.Random(1).randbytes(9 << 20)  # Three values of the store.

    def work(data):
        def draw():
            for step in range(1 << 60):
                os.write(1, [b"\rbar 1", b"text", b"\n\rinner\x1b[A", b"\xff\r", b"\n"][step % 5])
                time.sleep(0.0002)

        threading.Thread(target=draw, daemon=True).start()
        return hashlib.sha256(data).digest(), data[: 3 << 20]

    values = dslaunch.run(work, (data,), nproc=2, flags=flags)

    assert values == [(hashlib.sha256(data).digest(), data[: 3 << 20])] * 2
    assert "\0" not in capsys.readouterr().out


def test_nothing_in_the_function_or_the_environment_can_hide_a_value(monkeypatch):
    monkeypatch.setenv("PET_REDIRECTS", "3")
    monkeypatch.setenv("PET_LOCAL_RANKS_FILTER", "0")

    def silent():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.stdout.close()
        return os.environ["RANK"]

    assert dslaunch.run(silent, nproc=2) == ["0", "1"]


def test_the_culprits_exception_is_raised_as_its_own_type(capsys, processes):
    class BadSample(Exception):
        def __init__(self, step, *, data):
            super().__init__(f"bad sample at step {step}")
            self.data = data

    def work():
        print("before")
        if os.environ["RANK"] == "1":
            raise BadSample(3, data=bytes(5000))
        time.sleep(1000)

    with pytest.raises(BadSample) as raised:
        dslaunch.run(work, nproc=3)

    assert (str(raised.value), raised.value.data) == ("bad sample at step 3", bytes(5000))
    failure = raised.value.__cause__
    assert failure.report.cause.rank == 1
    assert str(failure).startswith("rank 1 ") and "raise BadSample(3" in str(failure)
    assert failure.report.cause.last_lines[:2] == ("before", "Traceback (most recent call last):")
    assert max(map(len, "".join(capsys.readouterr()).splitlines())) < 500
    assert processes() == []


def endings():
    class Unloadable(Exception):
        def __reduce__(self):
            return int, ("no number",)

    def fail(error):
        raise error

    failed = dslaunch.JobFailed
    return {
        "unpicklable": (lambda: fail(KeyError(threading.Lock())), failed, "KeyError: <unlocked"),
        "unloadable": (lambda: fail(Unloadable("why")), failed, "Unloadable: why"),
        "stop-iteration": (lambda: next(iter([])), failed, "StopIteration"),
        "signal": (lambda: os.kill(os.getpid(), signal.SIGKILL), failed, "rank 0 .* SIGKILL"),
        "exit-2": (lambda: sys.exit(2), failed, "rank 0 .* 2"),
        "exit-0": (lambda: sys.exit(0), dslaunch.Error, "rank 0 .* must return"),
        "bad-value": (lambda: threading.Lock(), Exception, "value cannot be sent back"),
        "unloadable-value": (lambda: Unloadable(), dslaunch.Error, "rank 0 cannot be loaded"),
    }


@pytest.mark.parametrize("ending", endings())
def test_every_other_ending_is_explained(ending):
    function, error, words = endings()[ending]
    with pytest.raises(error, match=words):
        dslaunch.run(function)


def test_a_hang_is_not_mistaken_for_the_exception_that_stopping_it_causes():
    def hang():
        signal.signal(signal.SIGTERM, lambda *_: 1 / 0)
        dslaunch.report_progress(1)
        time.sleep(1000)

    with pytest.raises(dslaunch.JobFailed) as raised:
        dslaunch.run(hang, hang_timeout=1, flags=["--hang-timeout-startup", "2m"])

    assert (raised.value.report.cause.kind, raised.value.report.exit_code) == ("hang", 124)


def test_only_the_last_attempt_counts(launcher):
    def work(padding, fails_for_good):
        attempt, rank = int(os.environ["DSLAUNCH_ATTEMPT"]), int(os.environ["RANK"])
        returned = Path(f"returned-{os.environ['DSLAUNCH_JOB_ID']}")
        if rank == 0:
            atexit.register(returned.touch)
        elif attempt == 1:
            while not returned.exists():
                time.sleep(0.01)
            raise ValueError("the first attempt")
        elif fails_for_good:
            os._exit(3)
        return attempt, len(padding)

    assert dslaunch.run(work, (b"\n" * 10**5, False), nproc=2, max_restarts=1) == [(2, 10**5)] * 2
    with pytest.raises(dslaunch.JobFailed, match=r"rank 1 .* 3"):
        dslaunch.run(work, (b"", True), nproc=2, max_restarts=1)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"flags": ["--show_ranks=0"]}, dslaunch.UsageError, "cannot take --show-ranks"),
        ({"flags": ["--max-retries", 1]}, dslaunch.UsageError, "^unknown flag"),
        ({"nproc": "gpu"}, dslaunch.UsageError, "GPU"),
        ({"cwd": "nowhere"}, dslaunch.LauncherError, "nowhere"),
        ({"args": "text"}, TypeError, "args must be a tuple"),
    ],
)
def test_a_mistake_is_named(options, error, words, processes):
    with pytest.raises(error, match=words):
        dslaunch.run(print, **options)
    assert processes() == []


def test_a_node_without_the_callers_python_is_the_launchers_error(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/missing/python")
    with pytest.raises(dslaunch.LauncherError, match=r"cannot find .* /missing/python"):
        dslaunch.run(print)


def test_its_command_cannot_be_run_again_without_it(launcher):
    dslaunch.run(print)
    (report,) = dslaunch.list_jobs()
    assert "] only dslaunch.run can start this job" in launcher.run(*report.command).stderr


def test_a_module_that_runs_itself_on_import_is_stopped(launcher):
    launcher.write("again.py", "import dslaunch\ndef work(): pass\nCALL = dslaunch.run")
    code = "import again; open('again.py', 'a').write('(work)'); again.CALL(again.work)"

    result = launcher.run("-B", "-c", code, command=[sys.executable])

    assert result.stderr.splitlines()[-1].startswith("dslaunch.UsageError: a rank imported")


CALLER = """
import dslaunch, signal, sys, time

def work():
    signal.signal(signal.SIGTERM, lambda *_: (print("saved"), {then}))
    print("up")
    time.sleep(1000)

dslaunch.run(work, nproc=2, max_restarts=2, flags=["--shutdown-timeout", "1h"])
"""


@pytest.fixture
def start_caller(launcher, tmp_path_factory):
    """Also checks that it leaves no temporary file."""
    scratch = tmp_path_factory.mktemp("t")

    def start(then="sys.exit()"):
        script = launcher.write("caller.py", CALLER.format(then=then))
        variables = {"TMPDIR": str(scratch)}
        caller = launcher.start(script, command=[sys.executable], env=variables, process_group=0)
        caller.wait_for_stdout("up", 2)
        return caller

    yield start
    assert list(scratch.iterdir()) == []


def test_ctrl_c_lets_the_ranks_save_and_leaves_nothing(start_caller):
    caller = start_caller()

    os.killpg(caller.process.pid, signal.SIGINT)

    result = caller.wait()
    assert caller.processes() == []
    assert result.stdout.count("saved") == 2 and result.stderr.endswith("KeyboardInterrupt\n")


def test_a_second_ctrl_c_kills_them(start_caller):
    caller = start_caller(then="None")
    os.killpg(caller.process.pid, signal.SIGINT)
    caller.wait_for_stdout("saved", 2)

    def has_ended():
        os.killpg(caller.process.pid, signal.SIGINT)
        try:
            return caller.process.wait(1) is not None
        except subprocess.TimeoutExpired:  # So soon after the first, it was taken for an echo.
            return False

    wait_until(has_ended, "the caller has ended")
    assert caller.processes() == []


def test_a_silent_job_ends_with_its_caller(start_caller):
    caller = start_caller()

    caller.process.kill()

    caller.wait_until_gone()


def test_an_error_in_showing_a_line_stops_the_job(monkeypatch, processes):
    with open(os.devnull) as unwritable, pytest.raises(OSError, match="not writable"):
        monkeypatch.setattr(sys, "stdout", unwritable)
        dslaunch.run(lambda: (print("up"), time.sleep(1000)))
    assert processes() == []


@pytest.mark.full_build
def test_gloo_ddp_returns_tensors_and_blames_the_culprit_not_its_victims(capsys):
    def hang_up():
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):  # noqa: SIM117
                with socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as each:
                    if each.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) != socket.AF_UNIX:
                        each.getpeername()  # Not one that listens.
                        each.shutdown(socket.SHUT_WR)

    def train(bad_rank):
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
        if dist.get_rank() == bad_rank:
            # It fails after its victim, as a rank does that is slow to unwind.
            hang_up()
            while not Path("victim").exists():
                time.sleep(0.01)
            raise FloatingPointError("the loss is NaN")
        if bad_rank is not None:
            atexit.register(Path("victim").touch)
        model(torch.full((1, 2), float(dist.get_rank()))).sum().backward()
        dist.destroy_process_group()
        return model.module.weight.grad

    assert [grad.tolist() for grad in dslaunch.run(train, (None,), nproc=2)] == [[[0.5, 0.5]]] * 2

    with pytest.raises(FloatingPointError, match="the loss is NaN") as raised:
        dslaunch.run(train, (1,), nproc=2, timeout=DEADLINE)
    assert raised.value.__cause__.report.cause.rank == 1
    assert "[rank 0] [rank0]: RuntimeError" in capsys.readouterr().err
