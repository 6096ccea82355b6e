"""A rank that goes wrong in an unmodified PyTorch job over NCCL."""

import os
import sys

import pytest
from support.jobs import ROOT, wait_until

FAULTY_JOB = ROOT / "bench" / "faulty_job.py"


@pytest.fixture
def start(dslaunch, machine):
    def start_job(fault, **variables):
        words = machine.launch_words(dslaunch, 3, ("--report", "report.json"))
        backend = "nccl" if machine.device == "cuda" else "gloo"
        # The machine's own PyTorch may lie outside this Python's folders.
        variables |= {"USE_DDP": "1", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        job = (sys.executable, FAULTY_JOB, fault, 1, 20, backend)
        return dslaunch.start("--no_local_rank", *words, *job, env=variables)

    return start_job


@pytest.mark.parametrize("fault", ["stuck-loader", "stuck-in-subgroup"])
def test_a_stuck_rank_is_announced(start, fault):
    job = start(fault)
    wait_until(lambda: "It is left running" in job.stderr, "the stall is announced")
    assert "rank 1 never called" in job.stderr


@pytest.mark.parametrize("fault", ["other-collective", "other-size", "early-exit"])
def test_a_job_that_cannot_go_on_ends_with_the_right_name(dslaunch, start, fault):
    result = start(fault).wait()
    assert dslaunch.read_json("report.json")["cause"]["rank"] == 1, result.stderr


def test_the_watchdogs_victims_are_not_blamed(dslaunch, start):
    result = start("deadlock", GROUP_TIMEOUT="20").wait(deadline=240)
    assert dslaunch.read_json("report.json")["cause"]["rank"] == 1, result.stderr
