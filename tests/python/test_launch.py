"""dslaunch.launch and Job, against the real command."""

import dataclasses
import json
import os
import pickle
import signal
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import dslaunch
import pytest
from support.jobs import DEADLINE, DSLAUNCH, wait_until
from support.ranks import python_rank

pytestmark = pytest.mark.usefixtures("processes")


def test_a_job_is_watched_found_and_stopped(launcher, processes):
    script = python_rank(
        launcher,
        """
        import dslaunch
        dslaunch.report_progress(7, loss=0.5, norm=float("nan"))
        print("up")
        linger()
        """,
    )
    job = dslaunch.launch(script, nproc=2, timeout=timedelta(hours=1))

    wait_until(lambda: all(rank.progress for rank in job.status().ranks), "both have reported")
    running = job.status()
    assert (running.state, running.exit_code, running.world_size) == ("running", None, 2)
    assert running.ranks[1].progress.step == 7
    assert running.ranks[1].progress.values == {"loss": 0.5, "norm": None}
    assert running.ranks[1].usage.memory_bytes > 0
    assert abs(datetime.now(timezone.utc) - running.started_at) < timedelta(hours=1)
    with pytest.raises(TimeoutError, match=f"{job.id} is still running"):
        job.wait(0.05)
    assert dslaunch.find_job(job.id[-6:]) == job
    assert [(each.job_id, each.state) for each in dslaunch.list_jobs()] == [(job.id, "running")]
    assert next(job.logs(follow=True, rank=1)).text == "up"
    assert "linger" in job.stacks()

    stopped = job.stop()

    assert (stopped.state, stopped.exit_code, stopped.cause.kind) == ("cancelled", 143, "cancelled")
    assert job.wait(0) == stopped
    wait_until(lambda: not processes(), "the job, and the commands that asked about it, are gone")


@pytest.mark.parametrize("code", [2, 125])
def test_a_failure_is_a_report_even_with_one_of_the_launchers_own_codes(launcher, code):
    script = python_rank(launcher, f"print('why'); sys.exit({code}) if rank else linger()")

    report = dslaunch.launch(script, nproc=2, max_restarts=1).wait(DEADLINE)

    assert (report.state, report.exit_code, report.cause.rank) == ("failed", code, 1)
    assert [attempt.cause.kind for attempt in report.history] == ["exit", "exit"]
    with pytest.raises(dslaunch.JobFailed, match=r"(?s)^rank 1 .*\n  \| why$") as raised:
        report.check()
    assert pickle.loads(pickle.dumps(raised.value)).report == report


def test_logs_are_typed_and_filtered(launcher):
    script = python_rank(
        launcher,
        r"""
        print("one")
        print("two", file=sys.stderr)
        os.write(1, b"\xff\n")
        """,
    )
    job = dslaunch.launch(script, nproc=3)

    followed = list(job.logs(follow=True))

    assert job.wait().check().exit_code == 0
    assert len([line for line in followed if line.rank is not None]) == 9
    assert str(followed[-1]).startswith("dslaunch: all 3 ranks exited successfully")
    assert {(str(line), line.stream, line.exact_bytes) for line in job.logs(rank=1)} == {
        ("[rank 1] one", "stdout", None),
        ("[rank 1] two", "stderr", None),
        ("[rank 1] \ufffd", "stdout", b"\xff"),
    }
    assert {(line.rank, line.attempt) for line in job.logs(rank=[0, 2])} == {(0, 1), (2, 1)}
    assert list(job.logs(tail=2)) == followed[-2:]
    with pytest.raises(dslaunch.UsageError, match="--rank names no rank"):
        list(job.logs(rank=3))


def test_words_arrive_as_given_and_a_secret_is_on_no_command_line(launcher, monkeypatch):
    script = python_rank(
        launcher,
        """
        import json
        print(json.dumps([sys.argv[1:], os.environ["PLAIN"], os.environ["HOME"], os.getcwd()]))
        linger()
        """,
    )
    args = ["$(touch made)", "a b; c", "--detach", "", 0.5, Path("x")]
    variables = {"PLAIN": "s3cret $HOME\n'", "HOME": str(launcher.folder / "other")}
    folder = launcher.write("sub/file", "").parent
    spy = f'#!/bin/sh\necho "$@" >>{folder}/seen\nexec {DSLAUNCH} "$@"\n'
    launcher.write("spy/dslaunch", spy).chmod(0o755)
    monkeypatch.setenv("PATH", str(launcher.folder / "spy"), prepend=":")

    job = dslaunch.launch(script, args, env=variables, cwd=folder)

    said = json.loads(next(job.logs(follow=True, rank=0)).text)
    assert said == [[str(word) for word in args], *variables.values(), str(folder)]
    seen = (folder / "seen").read_bytes()
    assert b"PLAIN" in seen and b"s3cret" not in seen
    assert job.stop().state == "cancelled"


@pytest.mark.parametrize(
    ("program", "options", "error", "words"),
    [
        ("true", {"flags": ["--max-retries", 1]}, dslaunch.UsageError, "^unknown flag"),
        ("true", {"timeout": "soon"}, dslaunch.UsageError, "--timeout.*soon"),
        ("true", {"hostfile": "--help"}, dslaunch.UsageError, "hostfile.*--help"),
        ("true", {"flags": ["--dry-run"]}, dslaunch.UsageError, "start no job"),
        ("true", {"flags": "--spares 1"}, TypeError, "flags takes a list"),
        ("true", {"nprocs": 2}, TypeError, "'nprocs': there are nproc, "),
        ("true", {"max_restarts": True}, TypeError, "max_restarts: expected"),
        ("true", {"env": {"SEED": 1}}, TypeError, "SEED must be a str"),
        ("true", {"env": {"A=b": ""}}, dslaunch.UsageError, "see 'A'"),
        ("true", {"cwd": "nowhere"}, dslaunch.LauncherError, "nowhere"),
        ("missing.py", {}, dslaunch.LauncherError, "cannot find the script missing.py"),
    ],
)
def test_a_mistake_is_named(program, options, error, words):
    with pytest.raises(error, match=words):
        dslaunch.launch(program, **options)


@pytest.mark.parametrize("name", ["nothing", "", "--help"])
def test_an_unknown_job_is_not_found(name):
    assert dslaunch.list_jobs() == []
    with pytest.raises(dslaunch.JobNotFound, match=name or "''"):
        dslaunch.find_job(name)


def test_an_interrupted_launch_leaves_no_job(launcher):
    code = "import dslaunch; dslaunch.launch('true', flags=['--health-check', 'sleep 1000'])"
    caller = launcher.start("-c", code, command=[sys.executable])
    wait_until(lambda: caller.processes("sleep"), "the node is being checked")

    os.kill(caller.process.pid, signal.SIGINT)

    assert "KeyboardInterrupt" in caller.wait().stderr
    caller.wait_until_gone()


def test_a_report_of_another_version_is_read(launcher):
    launcher.run("--report", "report.json", "false")
    data = launcher.read_json("report.json")
    data["weather"] = data["ranks"][0]["weather"] = {"wind": 3}
    data["cause"]["kind"] = "meteor"
    del data["history"], data["cause"]["candidates"]

    report = dslaunch.Report.from_json(data)

    assert (report.state, report.cause.kind, report.history) == ("failed", "meteor", ())
    assert report.raw["weather"] == {"wind": 3}
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.ranks[0].exit_code = 0
