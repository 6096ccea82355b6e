"""Jobs on one machine whose coordinator is killed."""

import json
import os
import re
import signal
import subprocess

import pytest
from support.jobs import state_of, wait_until
from support.ranks import CLIENT_ENVIRONMENT, client_rank

# Attempt 1 fails when told to, and the next ends when told to.
COUNT = """
exec 3<> <(:)
n=0
until [ -e "end$DSLAUNCH_ATTEMPT" ]; do
  echo "$DSLAUNCH_ATTEMPT $RANK $((++n))"
  read -t 0.005 -u 3
done
echo $n >"count$DSLAUNCH_ATTEMPT$RANK"
until [ -e "count$DSLAUNCH_ATTEMPT"0 -a -e "count$DSLAUNCH_ATTEMPT"1 ]; do read -t 0.005 -u 3; done
[ $DSLAUNCH_ATTEMPT = 2 ]
"""
STAY = ("sh", "-c", "echo up; exec sleep 3000")


def detach(dslaunch, *args, **options):
    command = dslaunch.start("--detach", *args, **options)
    result = command.wait()
    assert result.code == 0, result.stderr
    return result.stdout.strip(), command


def status_of(dslaunch, job):
    return json.loads(dslaunch.run("status", job, "--json").stdout)


def only_job(dslaunch):
    listed = wait_until(lambda: json.loads(dslaunch.run("ps", "--json").stdout), "it is listed")
    return listed[0]["job_id"]


def kill_coordinator(dslaunch, job):
    before = status_of(dslaunch, job)
    os.kill(before["launcher"]["pid"], signal.SIGKILL)

    def taken_over():
        after = status_of(dslaunch, job)
        assert after["state"] != "killed"
        return len(after["takeovers"]) > len(before["takeovers"])

    wait_until(taken_over, "another has taken over")


def test_ranks_run_on_and_every_line_is_kept_once(dslaunch):
    flags = ("--nproc-per-node", 2, "--max-restarts", 1, "--log-dir", "logs", "--report", "r.json")
    job, command = detach(dslaunch, *flags, "--no-tag", "bash", "-c", COUNT)
    follower = dslaunch.start("logs", "-f", job)
    waiter = dslaunch.start("wait", job)
    for attempt in (1, 2):
        follower.wait_for_stdout(f"{attempt} 1 5\n")
        kill_coordinator(dslaunch, job)
        (dslaunch.folder / f"end{attempt}").touch()

    assert waiter.wait().code == 0
    report = dslaunch.read_json("r.json")
    assert (report["attempts"], len(report["takeovers"])) == (2, 2)
    logs = dslaunch.run("logs", job).stdout
    assert follower.wait().stdout == logs
    for attempt, rank in ((1, 0), (1, 1), (2, 0), (2, 1)):
        count = int((dslaunch.folder / f"count{attempt}{rank}").read_text())
        lines = [f"{attempt} {rank} {n}" for n in range(1, count + 1)]
        assert re.findall(rf"^{attempt} {rank} .*", logs, re.MULTILINE) == lines
        file = dslaunch.folder / f"logs/{job}/attempt-{attempt}/rank-{rank}.stdout.log"
        assert file.read_text().splitlines() == lines
    command.wait_until_gone()


def test_each_use_of_the_store_takes_effect_once(dslaunch):
    script = client_rank(
        dslaunch,
        """
        rounds = 0
        while True:
            rounds += 1
            client.set(b"ballast", bytes(20_000))  # So that the journal is summed up often.
            if rank == 0:
                client.set(b"last", b"yes" if os.path.exists("end") else b"")
            client.add(b"total", 1)
            client.barrier(b"added")
            assert client.add(b"total", 0) == 2 * rounds
            is_last = client.get(b"last")
            client.barrier(b"checked")
            if rounds == 20:
                print("under way")
            if is_last:
                break
        """,
    )
    job, _ = detach(dslaunch, "--nproc-per-node", 2, script, env=CLIENT_ENVIRONMENT)
    wait_until(lambda: "under way" in dslaunch.run("logs", job).stdout, "the ranks are under way")
    for _ in range(3):
        kill_coordinator(dslaunch, job)
    (dslaunch.folder / "end").touch()

    assert dslaunch.run("wait", job).code == 0, dslaunch.run("logs", job).stderr


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_foreground_job_with_restarts_goes_on_detached(dslaunch, is_paused):
    command = dslaunch.start("--max-restarts", 1, *STAY)
    command.wait_for_stdout("up")
    job = only_job(dslaunch)
    (rank,) = wait_until(lambda: command.processes("sleep"), "the rank sleeps")
    if is_paused:
        command.process.send_signal(signal.SIGTSTP)
        wait_until(lambda: state_of(rank) == state_of(command.process.pid) == "T", "it is paused")

    command.process.kill()

    wait_until(lambda: status_of(dslaunch, job)["launcher"]["detached"], "it is detached")
    wait_until(lambda: state_of(rank) == "S", "the rank sleeps on")
    assert dslaunch.run("stop", job).code == 0
    assert status_of(dslaunch, job)["state"] == "cancelled"
    command.wait_until_gone()


@pytest.mark.parametrize("flags", [(), ("--max-restarts", 1, "--no-takeover")])
def test_other_jobs_have_no_deputy_and_die_with_their_launcher(dslaunch, flags):
    command = dslaunch.start(*flags, *STAY)
    command.wait_for_stdout("up")
    assert len(command.processes()) == 4  # The launcher, its agent, the keeper and the rank.

    command.process.kill()

    command.wait_until_gone()


def test_a_killed_deputy_is_replaced_and_killing_both_ends_the_job(dslaunch):
    job, command = detach(dslaunch, *STAY)

    def deputy_besides(*others):
        return wait_until(lambda: set(command.processes("dslaunch-deputy")) - {*others}, "a deputy")

    (first,) = deputy_besides()
    os.kill(first, signal.SIGKILL)
    (second,) = deputy_besides(first)
    coordinator = status_of(dslaunch, job)["launcher"]["pid"]
    os.kill(coordinator, signal.SIGSTOP)
    for pid in (second, coordinator):
        os.kill(pid, signal.SIGKILL)

    command.wait_until_gone()
    assert dslaunch.run("wait", job).code == 125


def test_a_job_that_reads_the_lost_stdin_is_not_told_that_it_has_ended(dslaunch):
    command = dslaunch.start("--max-restarts", 1, "cat", stdin=subprocess.PIPE)
    with command.process.stdin as stdin:
        stdin.write(b"the first half\n")
        stdin.flush()
        command.wait_for_stdout("the first half")
        job = only_job(dslaunch)

        command.process.kill()

        result = dslaunch.run("wait", job)
    assert result.code == 125
    assert "reads the standard input of a dslaunch that is gone" in result.stderr
    command.wait_until_gone()
