"""Jobs that stand still in a collective, with no flag to say when."""

import sys
from pathlib import Path

import pytest
from peers.conftest import PREFIX as PEERS
from support.jobs import ROOT, wait_until
from support.ranks import python_rank

FAULTY_JOB = ROOT / "bench" / "faulty_job.py"
THREE_RANKS = ("--nproc-per-node", 3, "--report", "report.json")
TRANSCRIPT = Path(__file__).with_name("nccl_watchdog.txt")


def cause_of(dslaunch):
    return dslaunch.read_json("report.json")["cause"]


@pytest.mark.full_build
def test_waiting_is_followed_across_groups_to_a_stuck_rank_and_the_job_is_left_running(dslaunch):
    job = dslaunch.start(*THREE_RANKS, FAULTY_JOB, "stuck-in-subgroup", 1, 3)
    wait_until(lambda: "It is left running" in job.stderr, "the stall is announced")
    assert "rank 0 waits in all_reduce #16 (faulty_job.py:" in job.stderr
    assert "rank 2 waits in all_reduce #4 of group 1 (faulty_job.py:" in job.stderr
    assert "and is blocked in `with (lock := threading.Lock()), lock:`" in job.stderr
    assert "rank 1 never called" in job.stderr
    assert job.process.poll() is None


@pytest.mark.full_build
@pytest.mark.parametrize(
    ("python", "fault", "code", "words"),
    [
        (
            PEERS / "bin" / "python",
            "other-collective",
            124,
            "rank 2 called barrier (faulty_job.py:",
        ),
        (sys.executable, "other-type", 134, "rank 2 called all_reduce on Double[64]"),
    ],
    ids=["hangs", "aborts a peer"],
)
def test_a_rank_that_makes_another_call_ends_the_job_and_is_named(
    dslaunch, python, fault, code, words
):
    if not Path(python).exists():
        pytest.skip("the peers are not installed")
    result = dslaunch.run(*THREE_RANKS, FAULTY_JOB, fault, 2, 3, env={"PYTHON_EXEC": str(python)})
    assert "rank 2 disagrees with the rest about collective #20" in result.stderr, result.stderr
    assert words in result.stderr
    assert (result.code, cause_of(dslaunch)["rank"]) == (code, 2)


@pytest.mark.full_build
def test_a_hung_job_that_keeps_printing_meets_the_hang_timeout(dslaunch):
    limits = ("--hang-timeout", 4, "--hang-timeout-startup", "2m")
    result = dslaunch.run("--nproc-per-node", 2, *limits, FAULTY_JOB, "chatty-polling", 1, 3)
    assert result.code == 124
    assert "no rank has made a step for 4" in result.stderr, result.stderr
    assert "rank 1 never called it, and is sleeping in `time.sleep(0.5)`" in result.stderr


@pytest.mark.full_build
def test_a_script_can_turn_the_recorder_off_by_its_older_variable(dslaunch):
    body = """
    if rank == 1:
        os.environ["TORCH_NCCL_TRACE_BUFFER_SIZE"] = "0"
    import json, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1))
    print(len(json.loads(torch._C._distributed_c10d._dump_fr_trace_json()).get("entries", [])))
    """
    result = dslaunch.run("--nproc-per-node", 2, python_rank(dslaunch, body))
    assert set(result.stdout.splitlines()) >= {"[rank 0] 1", "[rank 1] 0"}, result.stderr


# Each victim says what NCCL's watchdog says, and aborts with the fault handler on, as under
# torchrun's @record. Its threads' stacks then push those words out of its last lines.
VICTIMS = f"""
    import faulthandler, threading
    faulthandler.enable()
    def rest(depth):
        return rest(depth - 1) if depth else linger()
    def give_up():
        for _ in range(8):
            threading.Thread(target=rest, args=(30,), daemon=True).start()
        lines = Path("{TRANSCRIPT}").read_text().splitlines()
        for line in lines[2:]:
            print(line.format(rank=rank), file=sys.stderr)
        os.abort()
    def load_batch():
        print("opening shard 7")
        Path(f"loading{{rank}}").touch()
        time.sleep(1000)
    """


@pytest.mark.parametrize(("stuck", "named"), [([1], 1), ([1, 2], None)], ids=["one", "two"])
def test_nccls_victims_are_not_blamed_and_the_silent_rank_is_read(dslaunch, stuck, named):
    body = f"""
    if rank in {stuck}:
        load_batch()
    wait_for("loading1")
    give_up()
    """
    result = dslaunch.run(*THREE_RANKS, python_rank(dslaunch, VICTIMS + body))
    cause = cause_of(dslaunch)
    assert (result.code, cause["kind"], cause["rank"]) == (134, "hang", named), result.stderr
    assert "in allreduce #20585" in cause["message"] and "at load_batch (" in cause["message"]
    if named:
        assert cause["last_lines"] == ["opening shard 7"]
    else:
        assert cause["candidates"] == stuck


def test_when_every_rank_has_timed_out_in_one_call_none_is_named(dslaunch):
    result = dslaunch.run(*THREE_RANKS, python_rank(dslaunch, VICTIMS + "give_up()"))
    assert "suspect the network or a GPU" in result.stderr, result.stderr
    assert cause_of(dslaunch)["rank"] is None
