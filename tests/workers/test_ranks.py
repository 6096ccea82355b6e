"""How the ranks find each other, agree, and fail."""

import os
import signal
import sys

import pytest
from support.jobs import BUILD

from workers.runs import free_port, pid_of_rank


def start_by_hand(worker, *arguments_of_each_rank):
    """Sets the variables that any launcher for torch.distributed sets."""
    job = {
        "WORLD_SIZE": str(len(arguments_of_each_rank)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return [
        worker.start(*arguments, env=job | {"RANK": str(rank)})
        for rank, arguments in enumerate(arguments_of_each_rank)
    ]


def run_with_rank_1_given(worker, *extra):
    """Under dslaunch, with more arguments for one rank, as a node of its own might have."""
    script = 'worker=$1; shift; [ "$RANK" = 1 ] || set --; exec "$worker" "$@"'
    flags = ("--nproc-per-node", 3, "--report", "report.json")
    result = worker.launcher.run(*flags, "sh", "-c", script, "sh", worker.path, *extra)
    return result, worker.launcher.read_json("report.json")["cause"]


def test_the_store_behaves_like_c10ds_own(dslaunch):
    result = dslaunch.run("--nproc-per-node", 1, BUILD / "tests/launcher_store_test")
    assert result.code == 0, result.stdout
    assert "[  PASSED  ] 14 tests" in result.stdout


def test_help_and_a_bad_flag_are_printed_once(worker):
    assert worker.succeed("--help", ranks=3).stdout.count("--log-interval") == 1
    error = worker.fail("--epochs", "two", ranks=3, code=2)
    assert "[rank 0] worker_cifar10: --epochs must be a whole number from 1" in error
    assert "[rank 1]" not in error and "[rank 2]" not in error


def test_one_ranks_bad_data_is_the_cause_and_the_others_keep_quiet(worker):
    result, cause = run_with_rank_1_given(worker, "--data", "absent")
    assert (result.code, cause["rank"]) == (1, 1)
    assert "cannot read absent" in cause["last_lines"][0]
    assert "[rank 0]" not in result.stderr and "[rank 2]" not in result.stderr


def test_ranks_with_different_data_do_not_train(worker, batches):
    result, cause = run_with_rank_1_given(worker, "--data", batches)
    assert (result.code, cause["rank"]) == (1, 1)
    assert "the ranks disagree about data" in result.stderr
    assert "has the demo set" in result.stderr and "has CIFAR-10" in result.stderr
    assert "Training:" not in result.stdout


def test_a_killed_rank_is_blamed_and_not_its_peers_broken_connections(worker, dslaunch):
    job = worker.start("--epochs", 100_000, ranks=3, flags=("--report", "report.json"))
    job.wait_for_stdout("loss:")
    os.kill(pid_of_rank(job, 2), signal.SIGKILL)
    result = job.wait()
    assert (result.code, dslaunch.read_json("report.json")["cause"]["rank"]) == (137, 2)
    assert "collective failed" not in result.stderr


def test_another_launchers_variables_make_one_job(worker):
    first, second = (job.wait() for job in start_by_hand(worker, *[("--max-steps", 20)] * 2))
    assert (first.code, second.code) == (0, 0)
    assert "2 ranks on CPUs over gloo" in first.stdout and "of 1000" in first.stdout
    assert second.stdout == ""


def test_without_a_launcher_a_rank_notices_a_dead_peer(worker):
    first, second = start_by_hand(worker, *[("--epochs", 100_000)] * 2)
    first.wait_for_stdout("loss:")
    second.process.kill()
    assert "a collective failed" in first.wait().stderr


def test_a_rank_that_waits_in_shared_memory_notices_a_dead_peer(worker):
    # The wrapper hides the death from dslaunch, which would otherwise stop the other rank.
    script = '"$1" --epochs 100000; [ "$RANK" = 0 ] || exec sleep infinity; exit 9'
    job = worker.launcher.start("--nproc-per-node", 2, "sh", "-c", script, "sh", worker.path)
    job.wait_for_stdout("loss:")
    os.kill(pid_of_rank(job, 1), signal.SIGKILL)
    result = job.wait()
    assert "and shared memory" in result.stdout
    assert "Connection closed by peer rank 1" in result.stderr


def test_a_sum_in_shared_memory_gives_up_on_a_stuck_peer(worker):
    job = worker.start("--epochs", 100_000, ranks=2, env={"DSLAUNCH_COLLECTIVE_TIMEOUT": "3"})
    job.wait_for_stdout("loss:")
    os.kill(pid_of_rank(job, 1), signal.SIGSTOP)
    result = job.wait()
    assert result.code == 1
    assert "a collective failed: Timed out waiting 3 s for rank 1" in result.stderr


def test_gloo_obeys_the_same_time_out(worker):
    worker.launcher.environment["DSLAUNCH_COLLECTIVE_TIMEOUT"] = "3"
    first, second = start_by_hand(worker, *[("--epochs", 100_000)] * 2)
    first.wait_for_stdout("loss:")
    second.process.send_signal(signal.SIGSTOP)
    assert "Timed out waiting 3000ms" in first.wait().stderr
    second.process.kill()


def test_under_another_launcher_every_rank_gives_the_real_reason(worker):
    for job in start_by_hand(worker, ("--seed", 1), ("--seed", 2)):
        result = job.wait()
        assert result.code == 1
        assert "the ranks disagree about the run" in result.stderr and "seed 2" in result.stderr


def test_it_runs_under_torchrun(worker, dslaunch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    flags += ["--local-addr=127.0.0.1"]
    result = dslaunch.run(
        *flags, worker.path, "--max-steps", 20, command=torchrun, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert result.code == 0, result.stderr
    assert result.stdout.count("2 ranks on CPUs over gloo") == 1


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"RANK": "0", "WORLD_SIZE": "2"}, "MASTER_ADDR is not set"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, 'RANK must be a whole number from 0 to 1, got "2"'),
        ({"DSLAUNCH_COLLECTIVE_TIMEOUT": "1h"}, "TIMEOUT must be a whole number from 1 to"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "the tasks cannot find each other"),
    ],
)
def test_half_a_job_never_runs_alone(worker, environment, message):
    assert message in worker.fail(env=environment, code=2)
