"""Names, `last`, `rerun`, job files, and the filters of `logs`."""

import json
import re
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from support.jobs import wait_until
from support.ranks import python_rank
from support.watching import ask, detach

RELEASED = Path(__file__).parent / "record-format-1"


def test_a_name_is_its_running_job_or_else_its_latest(dslaunch):
    assert dslaunch.run("status", "last").code == 2
    running = detach(dslaunch, "--name", "a b", "sleep", 1000)
    ended = detach(dslaunch, "--name", "a b", "true")
    assert dslaunch.run("wait", "last").code == 0
    assert [ask(dslaunch, "status", job)["job_id"] for job in ("a b", "last")] == [running, ended]

    twin = detach(dslaunch, "--name", "a b", "sleep", 1000)
    refused = dslaunch.run("stop", "a b")
    assert refused.code == 2
    assert running in refused.stderr and twin in refused.stderr
    assert [dslaunch.run("stop", job).code for job in ("last", "a b")] == [0, 0]
    assert ask(dslaunch, "status", "a b")["job_id"] == twin


def test_wait_gives_up_and_the_job_goes_on(dslaunch):
    job = detach(dslaunch, python_rank(dslaunch, 'wait_for("go"); sys.exit(3)'))
    result = dslaunch.run("wait", job, "--timeout", "50ms")
    assert (result.code, "goes on" in result.stderr) == (124, True)
    (rank,) = ask(dslaunch, "status", job)["ranks"]
    assert (rank["state"], rank["seconds"] > 0) == ("running", True)
    dslaunch.write("go", "")
    assert dslaunch.run("wait", job, "--timeout", "1h").code == 3


def test_restarts_exceptions_and_filtered_logs(dslaunch):
    script = python_rank(
        dslaunch,
        """
        attempt = os.environ["DSLAUNCH_ATTEMPT"]
        print(f"\\x1b[1mapple\\x1b[0m {attempt}\\npear {attempt}\\napple end", end="")
        raise KeyError(f"in attempt {attempt}")
        """,
    )
    job = detach(dslaunch, "--name", "fruit", "--max-restarts", 1, "--no-standby", script)
    assert dslaunch.run("wait", job).code == 1
    assert re.search(r"RESTARTS .*\n.* 1 +- +1 +fruit ", dslaunch.run("ps").stdout)
    status = dslaunch.run("status", job).stdout
    assert re.search(r"cause: .* exited with code 1: KeyError: 'in attempt 2'\n", status)
    assert re.search(r"^1 .*KeyError: 'in attempt 1'$", status, re.M)

    def logs(*flags):
        result = dslaunch.run("logs", job, "--no-tag", *flags)
        assert result.code == 0, result.stderr
        return re.sub(r"\x1b\[\d*m", "", result.stdout).splitlines()

    assert logs("--attempt", 1) == ["apple 1", "pear 1", "apple end"]
    assert logs("--grep", r"^apple \w+$") == ["apple 1", "apple end", "apple 2", "apple end"]
    assert (
        logs("--grep", "pear", "--attempt", 2) == logs("--grep", "pear", "--tail", 1) == ["pear 2"]
    )
    assert dslaunch.run("logs", job, "--grep", "pear").stderr == ""
    assert "has had 2 attempts" in dslaunch.run("logs", job, "--attempt", 3).stderr
    second = json.loads(logs("--json", "--attempt", 2)[0])["time"]
    assert logs("--since", second) == logs("--attempt", 2)
    assert logs("--since", "1h") == logs()
    assert logs("--since", f"{datetime.now().year + 2}-01-01") == []


def test_rerun_goes_back_to_the_jobs_folder_with_its_flags(dslaunch):
    dslaunch.write("project/say.sh", 'echo "$RANK/$WORLD_SIZE $A $* in ${PWD##*/}"')
    dslaunch.write("project/job.toml", 'name = "say"\ncommand = "sh say.sh one"\nenv.A = "x y"')
    project = dslaunch.folder / "project"
    first = dslaunch.run("--job-file", "job.toml", cwd=project)
    assert first.stdout == "[rank 0] 0/1 x y one in project\n", first.stderr

    (project / "job.toml").unlink()
    again = dslaunch.run("rerun", "say", "--nproc-per-node", 2, "--report", "r.json", "--", "two")
    assert "[rank 1] 1/2 x y one two in project\n" in again.stdout, again.stderr
    assert dslaunch.read_json("r.json")["name"] == "say"

    shutil.rmtree(project)
    gone = dslaunch.run("rerun", "last")
    assert (gone.code, "cannot enter" in gone.stderr) == (2, True)


def test_rerun_keeps_new_secrets_off_its_command_line(dslaunch):
    assert dslaunch.run("true").code == 0
    job = dslaunch.start("rerun", "last", "--env", "HF_TOKEN=hunter2", "sleep", 1000)
    wait_until(lambda: job.processes("sleep"), "the rank runs")
    assert b"hunter2" not in Path(f"/proc/{job.process.pid}/cmdline").read_bytes()


def test_dedup_folds_lines_that_differ_in_time_pid_and_rank(dslaunch):
    line = 'echo "12:00:0$RANK pid=$$ rank $RANK is ready"; echo "rank $RANK has $RANK"'
    assert detach(dslaunch, "--dedup", "--nproc-per-node", 2, "sh", "-c", line)
    assert dslaunch.run("wait", "last").code == 0
    plain = dslaunch.run("logs", "last", "--rank", 0, "--json").stdout
    assert "rank 0 is ready" in plain, "the record keeps the lines as they were"

    # A line waits for its twins only so long, which a busy machine may outlast.
    def folded():
        lines = dslaunch.run("--dedup", "--nproc-per-node", 2, "sh", "-c", line).stdout.splitlines()
        return len(lines) == 3 and sorted(lines)

    assert wait_until(folded, "the lines are folded") == [
        "[rank 0] rank 0 has 0",
        "[rank 1] rank 1 has 1",
        "[ranks 0-1] 12:00:00 pid=* rank * is ready",
    ]


@pytest.fixture
def released_job(dslaunch):
    """Written by release 0.1.0, for a detached job that failed twice."""
    job = "20261231-215201-056b5a"
    shutil.copytree(RELEASED, dslaunch.folder / "home/.local/state/dslaunch/jobs" / job)
    return job


def test_a_record_of_the_first_release_opens_whole(dslaunch, released_job):
    def holds(now, then):
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items())
        if isinstance(then, list):
            return len(now) == len(then) and all(map(holds, now, then))
        return now == then

    then = json.loads((RELEASED / "status.json").read_text())
    assert holds(ask(dslaunch, "status", "last"), then)
    assert dslaunch.run("wait", "last").code == 3
    assert dslaunch.run("logs", "last").stdout == (RELEASED / "logs.txt").read_text()
    assert (
        dslaunch.run("logs", "last", "--attempt", 2, "--rank", 1).stdout == "[rank 1] attempt 2\n"
    )
    for command in (["ps"], ["top", "last"], ["report", "last", "--html", "-"]):
        assert released_job in dslaunch.run(*command).stdout
    assert "which kept no flags" in dslaunch.run("rerun", "last").stderr
