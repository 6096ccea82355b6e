"""How jobs end: the exit status, the cause, and that nothing is left."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest
from support.jobs import DSLAUNCH, state_of, wait_until
from support.ranks import python_rank

# No test may pass merely because the grace period ran out.
PATIENT = ("--shutdown-timeout", "1h")

STUBBORN = """
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: print("asked"))
    print("ready")
    """

# A grandchild in its own session, which ignores SIGTERM and holds the rank's stdout.
ESCAPEE = """
    subprocess.run(["setsid", "-f", "sh", "-c", f"trap '' TERM; touch {rank}; exec sleep 1000"])
    wait_for(str(rank))
    print("ready")
    """


def start(dslaunch, ranks, body, *flags, **options):
    script = python_rank(dslaunch, body)
    flags = ("--nproc-per-node", ranks, "--report", "report.json", *flags)
    return dslaunch.start(*flags, script, **options)


def start_ready(dslaunch, ranks, body, *flags, **options):
    job = start(dslaunch, ranks, body, *flags, **options)
    job.wait_for_stdout("ready", ranks)
    return job


def finish(dslaunch, job):
    result = job.wait()
    assert job.processes() == []
    report = dslaunch.read_json("report.json")
    assert report["exit_code"] == result.code, result.stderr
    return result, report


def test_success_needs_every_rank(dslaunch):
    result, report = finish(dslaunch, start(dslaunch, 3, "pass"))
    assert result.code == 0
    assert "all 3 ranks exited successfully" in result.stderr
    assert [rank["state"] for rank in report["ranks"]] == ["succeeded"] * 3


def test_a_rank_that_finishes_early_stops_nobody(dslaunch):
    job = start(dslaunch, 2, 'print(os.getpid()) if rank == 0 else (wait_for("go"), sys.exit(3))')
    job.wait_for_stdout("\n")
    wait_until(lambda: int(job.stdout.split()[-1]) not in job.processes(), "rank 0 has left")
    dslaunch.write("go", "")
    assert finish(dslaunch, job)[0].code == 3


def test_the_first_failure_is_the_cause_and_the_rest_were_stopped(dslaunch):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(99))
        print("ready", os.getpid())
        if rank == 2:
            wait_for("go")
            sys.stderr.write("the disk is on fire")
            sys.exit(7)
        linger()
        """
    job = start_ready(dslaunch, 4, body, *PATIENT)
    dslaunch.write("go", "")
    result, report = finish(dslaunch, job)
    pid = re.search(r"\[rank 2\] ready (\d+)", result.stdout)[1]
    assert result.code == 7
    assert (
        f"job failed: rank 2 on {os.uname().nodename} (pid {pid}) exited with code 7"
        in result.stderr
    )
    assert re.search(r"stopped: +3 other ranks \(0-1,3\)", result.stderr)
    assert report["cause"]["last_lines"] == [f"ready {pid}", "the disk is on fire"]
    assert [rank["state"] for rank in report["ranks"]] == ["stopped"] * 2 + ["failed", "stopped"]


def test_a_signal_is_named_and_a_hidden_rank_is_quoted(dslaunch):
    body = """
        if rank == 1:
            print("about to crash")
            os.kill(os.getpid(), signal.SIGSEGV)
        linger()
        """
    result, report = finish(dslaunch, start(dslaunch, 2, body, "--show-ranks", "0", *PATIENT))
    assert (result.code, result.stdout) == (128 + signal.SIGSEGV, "")
    assert "was killed by SIGSEGV" in result.stderr and "about to crash" in result.stderr
    assert (report["cause"]["kind"], report["cause"]["rank"]) == ("signal", 1)


def test_ranks_that_ignore_sigterm_are_killed_after_the_timeout(dslaunch):
    body = STUBBORN + 'wait_for("go"); sys.exit(5) if rank == 0 else linger()'
    job = start_ready(dslaunch, 4, body, "--shutdown-timeout", "0.5")
    dslaunch.write("go", "")
    result, report = finish(dslaunch, job)
    assert result.code == 5
    assert result.stderr.count("--shutdown-timeout") == 1
    assert [rank["signal"] for rank in report["ranks"][1:]] == ["SIGKILL"] * 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_stop_signal_reaches_the_ranks_and_is_the_status_even_if_they_exit_0(dslaunch, stop):
    body = f"""
        signal.signal({stop:d}, lambda *_: (print("saved"), os._exit(0)))
        print("ready")
        linger()
        """
    job = start_ready(dslaunch, 2, body, *PATIENT)
    job.process.send_signal(stop)
    result, report = finish(dslaunch, job)
    assert (result.code, result.stdout.count("saved")) == (128 + stop, 2)
    assert (report["status"], report["cause"]["kind"]) == ("cancelled", "cancelled")


def test_a_second_ctrl_c_skips_the_wait(dslaunch):
    job = start_ready(dslaunch, 2, STUBBORN + "linger()", *PATIENT)
    job.process.send_signal(signal.SIGINT)
    job.wait_for_stdout("asked", 2)
    # One that comes within milliseconds of the first counts as the same.
    wait_until(lambda: job.process.send_signal(signal.SIGINT) or job.process.poll(), "it ends")
    assert finish(dslaunch, job)[0].code == 130


def test_user_signals_are_passed_on_and_the_job_continues(dslaunch):
    body = """
        for user in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(user, lambda number, _: print(signal.Signals(number).name))
        print("ready")
        wait_for("go")
        """
    job = start_ready(dslaunch, 2, body)
    for user in (signal.SIGUSR1, signal.SIGUSR2):
        job.process.send_signal(user)
        job.wait_for_stdout(user.name, 2)
    dslaunch.write("go", "")
    result, _ = finish(dslaunch, job)
    assert (result.code, result.stdout.count("SIGUSR")) == (0, 4)


def test_under_nohup_a_hangup_is_ignored(dslaunch):
    body = 'print("ready"); linger()'
    job = start_ready(dslaunch, 1, body, command=("nohup", DSLAUNCH))
    job.process.send_signal(signal.SIGHUP)
    job.process.send_signal(signal.SIGTERM)
    assert finish(dslaunch, job)[0].code == 128 + signal.SIGTERM


def test_ctrl_z_pauses_the_ranks_too(dslaunch):
    job = start_ready(dslaunch, 2, 'print("ready", os.getpid()); wait_for("go")')
    pids = [job.process.pid, *map(int, re.findall(r"ready (\d+)", job.stdout))]
    job.process.send_signal(signal.SIGTSTP)
    wait_until(lambda: all(state_of(pid) == "T" for pid in pids), "all are stopped")
    dslaunch.write("go", "")
    job.process.send_signal(signal.SIGCONT)
    assert finish(dslaunch, job)[0].code == 0


def test_the_timeout(dslaunch):
    result, report = finish(dslaunch, start(dslaunch, 2, "linger()", "--timeout", "0.5"))
    assert (result.code, report["cause"]["kind"]) == (124, "timeout")


def test_a_filter_that_outlives_its_rank_finishes_the_output(dslaunch):
    result = dslaunch.run("--no-tag", "bash", "-c", "exec > >(sort); echo b; echo a")
    assert (result.code, result.stdout) == (0, "a\nb\n")


@pytest.mark.parametrize(("ending", "code"), [("pass", 0), ("sys.exit(4)", 4)])
def test_a_setsid_grandchild_is_ended_with_the_job(dslaunch, ending, code):
    job = start(dslaunch, 1, ESCAPEE + ending, "--shutdown-timeout", "0.3")
    assert finish(dslaunch, job)[0].code == code


@pytest.mark.parametrize(
    "victims",
    [
        ["dslaunch"],
        ["dslaunch-agent"],
        ["dsl-keeper"],
        ["dslaunch", "dslaunch-agent"],
        ["dslaunch", "dsl-keeper"],
    ],
    ids="+".join,
)
def test_nothing_survives_sigkill_to_our_own_processes(dslaunch, victims):
    body = (
        ESCAPEE + 'Path("socket").write_text(os.environ["DSLAUNCH_SOCKET"]); print("set"); linger()'
    )
    job = start_ready(dslaunch, 2, body, *PATIENT)
    job.wait_for_stdout("set", 2)
    for pid in [pid for victim in victims for pid in job.processes(victim)]:
        # The second may already have cleaned up after the first, and left.
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    if "dslaunch" in victims:
        job.wait_until_gone()
    else:
        result, _ = finish(dslaunch, job)
        assert result.code == 125
        assert "was killed by SIGKILL" in result.stderr
    assert not Path((dslaunch.folder / "socket").read_text()).parent.exists()


def test_a_frozen_agent_is_a_lost_node(dslaunch):
    job = start_ready(dslaunch, 2, 'print("ready"); linger()', "--heartbeat-timeout", "3")
    os.kill(*job.processes("dslaunch-agent"), signal.SIGSTOP)
    result, report = finish(dslaunch, job)
    assert (result.code, report["cause"]["kind"]) == (125, "node_lost")
    assert [rank["state"] for rank in report["ranks"]] == ["lost"] * 2


def test_jobs_at_once_have_their_own_ports_and_fates(dslaunch):
    script = python_rank(
        dslaunch,
        """
        import socket
        store = socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
        print("ready")
        wait_for("go")
        """,
    )
    jobs = [dslaunch.start(script) for _ in range(6)]
    for job in jobs:
        job.wait_for_stdout("ready")
    jobs[0].process.kill()
    jobs[1].process.terminate()
    jobs[0].wait_until_gone()
    jobs[1].wait_until_gone()
    dslaunch.write("go", "")
    assert [job.wait().code for job in jobs[2:]] == [0] * 4


def test_a_one_node_job_opens_no_network_socket(dslaunch):
    job = start_ready(dslaunch, 1, 'print("ready"); linger()')
    ours = {os.readlink(fd) for pid in job.processes() for fd in Path(f"/proc/{pid}/fd").iterdir()}
    assert any(link.startswith("socket:") for link in ours)
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    assert not ours & {f"socket:[{row.split()[9]}]" for row in rows}


def test_a_rank_starts_with_three_descriptors_and_default_signals(dslaunch):
    result = dslaunch.run("--no-tag", "grep", "^Sig", "/proc/self/status")
    assert "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n" in result.stdout
    result = dslaunch.run("--no-tag", "ls", "-1", "/proc/self/fd")
    assert result.stdout.split() == ["0", "1", "2", "3"]  # ls opens the last one itself.


@pytest.mark.parametrize(
    ("text", "code", "advice"),
    [("#!/no/such/shell\n", 127, "#! line"), ("echo hello\n", 126, "#!/bin/sh")],
)
def test_a_program_that_cannot_start(dslaunch, text, code, advice):
    dslaunch.write("program", text).chmod(0o755)
    result = dslaunch.run("--nproc-per-node", 2, "--report", "report.json", "./program")
    assert result.code == code
    assert advice in result.stderr
    assert dslaunch.read_json("report.json")["cause"]["kind"] == "spawn"


def test_a_recorded_traceback_is_shown_although_the_rank_printed_nothing(dslaunch):
    body = """
        import json
        record = {"message": {"message": "E", "extraInfo": {"py_callstack": "KeyError: 'lr'"}}}
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(json.dumps(record))
        sys.exit(1)
        """
    result, _ = finish(dslaunch, start(dslaunch, 1, body))
    assert "KeyError: 'lr'" in result.stderr
