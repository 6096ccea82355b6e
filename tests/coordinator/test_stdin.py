"""stdin goes to one rank, and the others see its end."""

import hashlib
import os
import random
import socket
import subprocess

import pytest
from support.jobs import wait_until
from support.ranks import python_rank


def test_a_large_input_reaches_only_the_chosen_rank_intact(dslaunch):
    data = random.Random(1).randbytes(5_000_000)
    (dslaunch.folder / "input").write_bytes(data)
    digests = {hashlib.sha256(data).hexdigest(): "all", hashlib.sha256().hexdigest(): "none"}
    for flags, expected in [((), ["all", "none"]), (("--stdin", 1), ["none", "all"])]:
        with (dslaunch.folder / "input").open("rb") as stdin:
            result = dslaunch.run("--nproc-per-node", 2, *flags, "sha256sum", stdin=stdin)
        lines = sorted(result.stdout.splitlines())
        assert [digests[line.split()[2]] for line in lines] == expected


def test_input_that_nobody_reads_does_not_hold_the_job(dslaunch):
    with open("/dev/zero", "rb") as endless:
        assert dslaunch.run("true", stdin=endless).code == 0
    assert dslaunch.run("true", stdin=subprocess.PIPE).code == 0


def test_pdb_works_on_one_rank(dslaunch):
    script = python_rank(dslaunch, "answer = 6 * 7\nif rank == 0: breakpoint()\npass")
    job = dslaunch.start("--nproc-per-node", 2, script, stdin=subprocess.PIPE, bufsize=0)
    job.wait_for_stdout("(Pdb) ")
    job.process.stdin.write(b"p answer\n")
    job.wait_for_stdout("42")
    job.process.stdin.write(b"continue\n")
    assert job.wait().code == 0


def open_input(kind, folder, data):
    if kind == "file":
        (folder / "input").write_bytes(data)
        return (folder / "input").open("rb")
    ends = os.pipe() if kind == "pipe" else [end.detach() for end in socket.socketpair()]
    with open(ends[1], "wb") as writer:
        writer.write(data)
    return open(ends[0], "rb")


@pytest.mark.parametrize("kind", ["file", "pipe", "socket"])
def test_what_no_rank_reads_is_left_for_the_next_command(dslaunch, kind):
    data = random.Random(2).randbytes(30_000)
    with open_input(kind, dslaunch.folder, data) as stdin:
        assert dslaunch.run("sleep", 0.2, stdin=stdin).code == 0
        for name, size in [("first", 5), ("second", 10_000)]:
            dslaunch.run(
                "dd", f"of={name}", "bs=5", f"count={size // 5}", "iflag=fullblock", stdin=stdin
            )
        pieces = [(dslaunch.folder / name).read_bytes() for name in ("first", "second")]
        assert [*pieces, stdin.read()] == [data[:5], data[5:10_005], data[10_005:]]


def test_a_large_input_from_a_pipe_arrives_intact(dslaunch):
    with subprocess.Popen(["seq", "500000"], stdout=subprocess.PIPE) as numbers:
        result = dslaunch.run("--no-tag", "cat", stdin=numbers.stdout)
    assert result.stdout.split() == [str(i) for i in range(1, 500_001)]


def test_a_restart_goes_on_with_the_next_unread_line(dslaunch):
    with open_input("pipe", dslaunch.folder, b"bad\ngood\nspare\n") as stdin:
        rank = 'read word; echo $word; [ "$word" = good ]'
        result = dslaunch.run("--max-restarts", 1, "--no-tag", "sh", "-c", rank, stdin=stdin)
        assert (result.code, result.out, stdin.read()) == (0, b"bad\ngood\n", b"spare\n")


@pytest.mark.parametrize("asks", ["input()", "breakpoint()", "import getpass; getpass.getpass()"])
def test_a_rank_that_nobody_can_answer_ends_with_advice(dslaunch, asks):
    script = python_rank(dslaunch, f"if rank == 1: {asks}\nlinger()")
    result = dslaunch.run("--nproc-per-node", 2, script, stdin=subprocess.PIPE)
    assert result.code == 1
    assert "asked for input and got none" in result.stderr


def test_a_wait_on_a_silent_pipe_is_reported(dslaunch):
    job = dslaunch.start("head", "-1", stdin=subprocess.PIPE, bufsize=0)
    wait_until(lambda: "rank 0 waits for standard input" in job.stderr, "the wait is reported")
    job.process.stdin.write(b"late\n")
    assert job.wait().stdout == "[rank 0] late\n"
