"""--report, --junit and the GitHub Actions annotation."""

import fcntl
import json
import mmap
import os
import re
import signal
import stat
import subprocess
from xml.etree import ElementTree

import pytest
from support.jobs import wait_until
from support.printing import printing_rank

HOSTILE = b"]]> <a b='&'> \"100%0A\" \x00\x1b[31m\xff\xef\xbf\xbf ##[group]"
GITHUB = {"GITHUB_ACTIONS": "true"}


def fail_with_hostile_text(dslaunch, *flags, **options):
    script = printing_rank(
        dslaunch,
        f"""
        if rank == 1:
            err(b"::stop-commands::x\\n" + {HOSTILE!r} + b"\\n"); sys.exit(7)
        linger()
        """,
    )
    result = dslaunch.run("--nproc-per-node", 3, *flags, script, b"\xfe<arg>", **options)
    assert result.code == 7
    return result


def test_report_of_a_success(dslaunch):
    dslaunch.run("--nproc-per-node", 2, "--report", "new/r.json", "--junit", "new/r.xml", "true")
    report = dslaunch.read_json("new/r.json")
    contract = {
        "schema": 1,
        "status": "succeeded",
        "exit_code": 0,
        "world_size": 2,
        "attempts": 1,
        "cause": None,
    }
    assert {name: report[name] for name in contract} == contract
    ranks = [(x["rank"], x["state"], x["exit_code"], x["signal"]) for x in report["ranks"]]
    assert ranks == [(0, "succeeded", 0, None), (1, "succeeded", 0, None)]
    suite = ElementTree.parse(dslaunch.folder / "new/r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "0")
    assert sorted(os.listdir(dslaunch.folder / "new")) == ["r.json", "r.xml"]


def test_report_of_a_failure(dslaunch):
    fail_with_hostile_text(dslaunch, "--report", "r.json")
    report = dslaunch.read_json("r.json")
    cause = report["cause"]
    assert (report["status"], report["exit_code"]) == ("failed", 7)
    assert (cause["kind"], cause["rank"], cause["host"]) == ("exit", 1, report["ranks"][1]["host"])
    assert cause["last_lines"] == ["::stop-commands::x", HOSTILE.decode(errors="replace")]
    assert report["command"][-1] == "\ufffd<arg>"
    assert report["ranks"][1]["state"] == "failed"
    assert {report["ranks"][r]["state"] for r in (0, 2)} <= {"stopped", "not_started"}


def test_junit_of_a_failure(dslaunch):
    fail_with_hostile_text(dslaunch, "--junit", "r.xml")
    cases = ElementTree.parse(dslaunch.folder / "r.xml").findall("testsuite/testcase")
    assert [(case.get("name"), case[0].tag) for case in cases] == [
        ("rank 0", "skipped"),
        ("rank 1", "failure"),
        ("rank 2", "skipped"),
    ]
    assert "]]> <a b='&'> \"100%0A\" \\x00\ufffd\ufffd ##[group]" in cases[1][0].text


def test_github_gets_one_annotation_and_no_forged_command(dslaunch):
    result = fail_with_hostile_text(dslaunch, "--show-ranks", 0, env=GITHUB)
    (command,) = [line for line in result.stderr.splitlines() if line.lstrip().startswith("::")]
    assert command.startswith("::error title=dslaunch::job failed: rank 1")
    assert "100%250A" in command
    assert "##[" not in result.stderr
    assert result.stdout == ""


def test_no_annotation_for_a_success_or_outside_github(dslaunch):
    assert "::error" not in dslaunch.run("true", env=GITHUB).stderr
    assert "::error" not in dslaunch.run("false").stderr


def test_stale_files_go_at_the_start_and_a_cancelled_job_writes_new_ones(dslaunch):
    stale = [dslaunch.write(name, "stale") for name in ("r.json", "r.xml")]
    script = printing_rank(dslaunch, "out('up\\n'); linger()")
    job = dslaunch.start("--report", "r.json", "--junit", "r.xml", script)
    job.wait_for_stdout("up")
    assert not any(path.exists() for path in stale)
    job.process.send_signal(signal.SIGTERM)
    assert job.wait().code == 143
    report = dslaunch.read_json("r.json")
    assert (report["status"], report["exit_code"]) == ("cancelled", 143)
    assert (report["cause"]["kind"], report["cause"]["rank"]) == ("cancelled", None)
    failure = ElementTree.parse(stale[1]).find(".//testcase[@name='job']/failure")
    assert failure.get("type") == "cancelled"


@pytest.mark.parametrize(
    ("args", "code", "kind"),
    [
        (["--hostfile", "missing", "true"], 2, "usage"),
        (["--no-such-flag", "true"], 2, "usage"),
        (["no-such-program"], 127, "spawn"),
        (["--timeout", "0.1", "sleep", "600"], 124, "timeout"),
        (["sh", "-c", "kill -SEGV $$"], 139, "signal"),
    ],
)
def test_a_report_is_written_however_the_job_ends(dslaunch, args, code, kind):
    result = dslaunch.run("--report", "r.json", "--junit", "r.xml", *args, env=GITHUB)
    report = dslaunch.read_json("r.json")
    assert (result.code, report["exit_code"], report["cause"]["kind"]) == (code, code, kind)
    assert ElementTree.parse(dslaunch.folder / "r.xml").find(".//failure").get("type") == kind
    assert result.stderr.count("::error title=dslaunch::") == 1


@pytest.mark.parametrize(
    "flags", [["--report", "home"], ["--junit", "file/x"], ["--report", "x", "--junit", "./x"]]
)
def test_an_impossible_path_is_refused_before_any_rank_runs(dslaunch, flags):
    dslaunch.write("file", "")
    result = dslaunch.run(*flags, "touch", "ran")
    assert result.code == 2
    assert flags[0] in result.stderr
    assert not (dslaunch.folder / "ran").exists()


def link_to_stdout(dslaunch):
    # Like /dev/stdout, but the test's own, so that a fault could not remove the machine's.
    link = dslaunch.folder / "stdout"
    link.symlink_to("/proc/self/fd/1")
    return link


def test_a_report_to_stdout_waits_behind_the_ranks_lines(dslaunch):
    flags = ["--report", link_to_stdout(dslaunch), "--junit", "r.xml"]
    job = dslaunch.start(*flags, "seq", 30_000, stdout=subprocess.PIPE)
    wait_until((dslaunch.folder / "r.xml").exists, "the job is over, with a backlog")
    *lines, report = job.process.communicate()[0].split(b"\n", 30_000)
    assert lines[-1] == b"[rank 0] 30000"
    assert json.loads(report)["status"] == "succeeded"


@pytest.mark.parametrize(("word", "status"), [("true", "succeeded"), ("--bad", "failed")])
def test_a_report_to_a_redirected_stdout_keeps_that_file(dslaunch, word, status):
    result = dslaunch.run("--report", link_to_stdout(dslaunch), word)
    assert json.loads(result.out)["status"] == status


def test_a_fifo_is_written_to_and_kept(dslaunch):
    fifo = dslaunch.folder / "fifo"
    os.mkfifo(fifo)
    job = dslaunch.start("--report", fifo, "true")
    assert json.loads(fifo.read_text())["status"] == "succeeded"
    assert job.wait().code == 0
    assert stat.S_ISFIFO(fifo.stat().st_mode)


@pytest.mark.parametrize("inherited", [False, True])
def test_a_pipe_whose_reader_has_stalled_is_given_up_on(dslaunch, inherited):
    fifo = dslaunch.folder / "fifo"
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDWR), "wb", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) - mmap.PAGESIZE))
        path = f"/dev/fd/{pipe.fileno()}" if inherited else fifo
        many = ("--nproc-per-node", 64)  # Their report is larger than the room that is left.
        result = dslaunch.run("--report", path, *many, "true", pass_fds=[pipe.fileno()])
    assert result.code == 125
    # Only tried once, as a second report would follow half of the first.
    assert re.findall("the ranks succeeded, but cannot write (.*)", result.stderr) == [
        f"{path}: Connection timed out"
    ]
    assert "dslaunch: cannot write" not in result.stderr


def test_a_device_is_written_to_and_kept(dslaunch):
    master, slave = os.openpty()
    assert dslaunch.run("--report", os.ttyname(slave), "true").code == 0
    assert os.read(master, 1) == b"{"
    os.close(master)
    os.close(slave)


def test_a_link_is_followed_and_kept(dslaunch):
    target = dslaunch.write("kept/r.json", "stale")
    link = dslaunch.folder / "link"
    link.symlink_to("kept/r.json")
    job = dslaunch.start("--report", link, printing_rank(dslaunch, "wait_for('go')"))
    wait_until(lambda: not target.exists(), "the stale report is gone")
    dslaunch.write("go", "")
    assert job.wait().code == 0
    assert link.is_symlink()
    assert json.loads(target.read_text())["status"] == "succeeded"


def test_a_report_that_cannot_be_written_is_an_error_and_spares_the_other(dslaunch):
    result = dslaunch.run("--report", "r.json", "--junit", "r.xml", "mkdir", "r.json")
    assert result.code == 125
    assert "cannot write r.json" in result.stderr
    assert (dslaunch.folder / "r.xml").exists()
