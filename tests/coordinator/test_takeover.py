"""Jobs on one machine whose coordinator is killed."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support.jobs import DSLAUNCH, free_port, state_of, wait_until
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

# It knows nothing of dslaunch. The file `allowed` holds it back at a step.
DDP = """
import os, pathlib, sys, time
import torch, torch.distributed as dist

folder = pathlib.Path(sys.argv[1])
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = torch.nn.Linear(16, 4)
done = 0
if (folder / "saved").exists():
    done, state = torch.load(folder / "saved")
    model.load_state_dict(state)
parallel = torch.nn.parallel.DistributedDataParallel(model)
for step in range(done + 1, 61):
    while not (folder / f"allowed-{(step + 19) // 20}").exists():
        time.sleep(0.01)
    batch = torch.rand(8, 16, generator=torch.Generator().manual_seed(2 * step + rank))
    parallel(batch).square().mean().backward()
    with torch.no_grad():
        for weights in model.parameters():
            weights -= 0.1 * weights.grad
    model.zero_grad()
    if rank == 0 and step % 15 == 0:
        torch.save((step, model.state_dict()), folder / "saved")
    print("step", step, "rank", rank, "pid", os.getpid())
    time.sleep(0.01)
print("weights", model.weight.tolist())
dist.destroy_process_group()
"""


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


def test_the_journal_stays_within_a_limit_on_file_sizes(dslaunch):
    script = client_rank(
        dslaunch,
        """
        for number in range(300):
            client.set(b"ballast", bytes(20_000))
        client.set(b"last", b"kept")
        print("stored")
        wait_for("end")
        assert client.get(b"last", 0) == b"kept"
        """,
    )
    limited = ("prlimit", f"--fsize={2 << 20}", DSLAUNCH)
    job, _ = detach(dslaunch, script, env=CLIENT_ENVIRONMENT, command=limited)
    dslaunch.start("logs", "-f", job).wait_for_stdout("stored")
    assert status_of(dslaunch, job)["takeovers"] == []
    kill_coordinator(dslaunch, job)
    dslaunch.write("end", "")

    assert dslaunch.run("wait", job).code == 0


def test_a_health_check_that_is_under_way_runs_once_and_its_answer_counts(dslaunch):
    check = "echo >>checks; [ ! -e failed ] || until [ -e pass ]; do sleep 0.01; done"
    rank = ("sh", "-c", "[ -e failed ] || ! touch failed")
    job, _ = detach(dslaunch, "--max-restarts", 1, "--health-check", check, *rank)
    checks = dslaunch.folder / "checks"
    wait_until(lambda: checks.read_text() == "\n\n", "the check before the restart has begun")

    kill_coordinator(dslaunch, job)
    dslaunch.write("pass", "")

    assert dslaunch.run("wait", job).code == 0
    assert (status_of(dslaunch, job)["attempts"], checks.read_text()) == (2, "\n\n")


def test_a_node_that_joins_after_a_takeover_gets_the_launched_code(dslaunch):
    script = """
import os, time
print("launched", os.environ["DSLAUNCH_ATTEMPT"])
time.sleep(3000)
"""
    dslaunch.write("train.py", script)
    assert dslaunch.run("keygen").code == 0
    place = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port())
    flags = (*place, "--max-restarts", 1, "--heartbeat-timeout", 6)
    job, _ = detach(dslaunch, *flags, "--node-rank", 0, "train.py")
    second = dslaunch.start(*flags, "--node-rank", 1, "train.py")
    second.wait_for_stdout("launched 1")
    dslaunch.start("logs", "-f", job).wait_for_stdout("launched 1")
    wait_until(lambda: status_of(dslaunch, job)["code"], "the code has been recorded")

    kill_coordinator(dslaunch, job)
    dslaunch.write("train.py", script.replace("launched", "edited"))
    second.process.kill()
    wait_until(lambda: status_of(dslaunch, job)["absent_nodes"], "the second node is given up")

    third = dslaunch.start(*flags, "--node-rank", 1, "train.py")
    third.wait_for_stdout(" 2\n")
    assert "launched 2" in third.stdout


@pytest.mark.full_build
def test_ddp_trains_through_a_takeover_and_the_successor_restarts_it_warm(dslaunch):
    def allow(folder, *parts):
        for part in parts:
            dslaunch.write(f"{folder}/allowed-{part}", "")

    def weights(text):
        return re.findall("weights .*", text)

    def pids_at(step):
        follower.wait_for_stdout(f"step {step} ", 2)
        return dict(re.findall(rf"step {step} rank (.) pid (\d+)", follower.stdout))

    dslaunch.write("train.py", DDP)
    flags, environment = ("--nproc-per-node", 2, "--no-tag"), {"PYTHON_EXEC": sys.executable}
    allow("calm", 1, 2, 3)
    calm = dslaunch.run(*flags, "train.py", "calm", env=environment)
    assert len(weights(calm.stdout)) == 2, calm.stderr
    allow("rough", 1)
    flags += ("--max-restarts", 1, "--master-port", free_port())
    job, command = detach(dslaunch, *flags, "train.py", "rough", env=environment)
    follower = dslaunch.start("logs", "-f", job)
    pids = pids_at(20)
    wait_until(lambda: len(command.processes("dsl-standby")) == 2, "the standbys are ready")
    coordinator = status_of(dslaunch, job)["launcher"]["pid"]

    allow("rough", 2)
    pids_at(22)
    os.kill(coordinator, signal.SIGKILL)
    assert pids_at(40) == pids
    dslaunch.write("train.py", "raise SystemExit('edited')")
    os.kill(int(pids["1"]), signal.SIGKILL)
    follower.wait_for_stdout("step 31 ", 4)
    allow("rough", 3)

    result = dslaunch.run("wait", job)
    assert result.code == 0, result.stderr
    logs = follower.wait().stdout
    assert weights(logs) == weights(calm.stdout)
    steps = [int(step) for step in re.findall(r"step (\d+) rank 0", logs)]
    assert steps == [*range(1, 41), *range(31, 61)]
    report = status_of(dslaunch, job)
    first, second = report["history"]
    assert (len(report["takeovers"]), first["cause"]["rank"], second["warm_ranks"]) == (1, 1, 2)
    command.wait_until_gone()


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
