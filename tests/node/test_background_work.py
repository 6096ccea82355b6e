"""What successful ranks leave behind: work is waited for, and idle helpers are ended."""

import socket
import sys

import pytest
from support.jobs import DEADLINE, wait_until
from support.ranks import python_rank

WRITES = """
    with open("upload", "ab", buffering=0) as file:
        while not Path("go").exists():
            file.write(b".")
            time.sleep(0.1)
    """
COMPUTES = """
    while not Path("go").exists():
        pass
    """
SENDS = """
    import socket
    connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    while not Path("go").exists():
        connection.send(bytes(1000))
        time.sleep(0.1)
    """
AWAITS_ANSWER = """
    import socket
    socket.create_connection(("127.0.0.1", int(sys.argv[1]))).recv(1)
    """
IDLE_AND_STUBBORN = '(trap "" TERM; exec sleep 1000) &'


def leave_behind(dslaunch, name, body, *flags, argument=""):
    """The rank outlasts Python's start, which would otherwise count as work."""
    body = f"\n    Path('{name}.up').touch(){body}Path('{name}.done').touch()"
    script = python_rank(dslaunch, body, f"{name}.py")
    rank = f"""
        {sys.executable} {script} {argument} >/dev/null 2>&1 &
        until [ -e {name}.up ]; do sleep 0.01; done"""
    return dslaunch.start(*flags, "sh", "-c", rank)


def test_work_of_every_kind_outlasts_idle_helpers(dslaunch):
    with (
        socket.create_server(("127.0.0.1", 0)) as sink,
        socket.create_server(("127.0.0.1", 0)) as asked,
    ):
        work = {
            "writes": leave_behind(dslaunch, "writes", WRITES, "--hang-timeout", 4),
            "computes": leave_behind(dslaunch, "computes", COMPUTES),
            "sends": leave_behind(dslaunch, "sends", SENDS, argument=sink.getsockname()[1]),
            "asks": leave_behind(dslaunch, "asks", AWAITS_ANSWER, argument=asked.getsockname()[1]),
        }
        for name in ("writes", "computes", "sends"):
            wait_until(lambda n=name: "waiting for background work" in work[n].stderr, "it waits")
        asked.settimeout(DEADLINE)
        with asked.accept()[0] as question:
            idle = dslaunch.run("sh", "-c", "ssh-agent >/dev/null; while :; do sleep 1; done &")
            question.send(b".")
        dslaunch.write("go", "")
        results = {name: job.wait() for name, job in work.items()}

    assert idle.code == 0 and "left idle" in idle.stderr and "ssh-agent (pid" in idle.stderr
    for name, result in results.items():
        assert result.code == 0 and (dslaunch.folder / f"{name}.done").exists(), result.stderr


@pytest.mark.parametrize("flag", ["--background-timeout", "--timeout"])
def test_work_that_has_to_be_ended_fails_the_job(dslaunch, flag):
    rank = "while :; do echo . >>upload; sleep 0.1; done &"
    result = dslaunch.run(flag, 2, "--report", "report.json", "sh", "-c", rank)
    report = dslaunch.read_json("report.json")
    assert (result.code, report["status"], report["cause"]["kind"]) == (124, "failed", "timeout")
    assert f"({flag})" in report["cause"]["message"]
    assert "was ended unfinished: sh (pid" in report["cause"]["message"]
    assert report["ranks"][0]["state"] == "succeeded"


def test_a_timeout_that_finds_only_an_idle_helper_is_no_failure(dslaunch):
    result = dslaunch.run("--timeout", 2, "--shutdown-timeout", 1, "sh", "-c", IDLE_AND_STUBBORN)
    assert result.code == 0, result.stderr


BACKS_OFF = """
    for _ in range(25):
        os.write(1, b".")
        time.sleep(0.1)
    time.sleep(1000)
    """
MONITORS = [
    "./nvidia-smi -l | tee gpu.log >/dev/null &",
    "while :; do date; ./nvidia-smi; sleep 0.2; done >>loop.log &",
    "python3 rocm-smi >amd.log &",
    "./nvidia-smi -l >followed.log & tail -F followed.log &",
]


def test_a_sleep_is_waited_for_unless_it_is_idle_or_a_monitors(dslaunch):
    """One test, so that the jobs wait side by side."""
    report = '#!/bin/sh\nwhile echo 1; sleep 0.1; [ "$1" ]; do :; done\n'
    dslaunch.write("nvidia-smi", report).chmod(0o755)
    dslaunch.write("rocm-smi", "import time\nwhile True: print(1, flush=True); time.sleep(0.1)")
    idle = ["(sleep 1000; echo went on) &", "sleep 25 &", *MONITORS]
    helpers = [dslaunch.start("--background-timeout", 20, "bash", "-c", rank) for rank in idle]
    delayed = dslaunch.start("bash", "-c", "(sleep 7 && touch shell.done) &")
    sleeper = leave_behind(dslaunch, "sleeper", "\n    time.sleep(7)\n    ")
    stuck = leave_behind(dslaunch, "stuck", BACKS_OFF, "--background-timeout", 9)

    for job in helpers:
        result = job.wait()
        assert result.code == 0 and "left idle" in result.stderr, result.stderr
        assert "went on" not in result.stdout
    for name, job in {"shell": delayed, "sleeper": sleeper}.items():
        assert job.wait().code == 0 and (dslaunch.folder / f"{name}.done").exists(), job.stderr
    assert stuck.wait().code == 124 and "was ended unfinished: python" in stuck.stderr
