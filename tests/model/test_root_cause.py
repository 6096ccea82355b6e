"""The rank that is named is the culprit, whoever printed or exited first."""

import pytest
from support.ranks import python_rank

pytestmark = pytest.mark.full_build

GLOO_JOB = """
    import atexit, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    try:
        for step in range(10**9):
            dist.all_reduce(torch.ones(8))
            if rank == 2 and step == 5:
                atexit.register({last_act})
                raise KeyError("no such sample")
    finally:
        dist.destroy_process_group()
    """

# The culprit exits only once its casualties have, or never.
AFTER_THE_OTHERS = 'lambda: [subprocess.run(["flock", f"lock{r}", "true"]) for r in (0, 1)]'
HOLD_LOCK = """
    import fcntl
    lock = os.open(f"lock{rank}", os.O_CREAT)
    fcntl.flock(lock, fcntl.LOCK_EX)
    """


@pytest.mark.parametrize("last_act", [AFTER_THE_OTHERS, "linger"], ids=["late", "stuck"])
def test_the_rank_that_raised_is_named_although_its_peers_died_first(dslaunch, last_act):
    script = python_rank(dslaunch, HOLD_LOCK + GLOO_JOB.format(last_act=last_act))
    result = dslaunch.run("--nproc-per-node", 3, "--report", "report.json", script)
    report = dslaunch.read_json("report.json")
    summary = result.stderr[result.stderr.index("job failed") :]
    assert report["cause"]["rank"] == 2, result.stderr
    assert "failed" in [rank["state"] for rank in report["ranks"][:2]]
    assert summary.count("Traceback") == summary.count("KeyError: 'no such sample'") == 1


def test_a_healthy_rank_is_not_blamed_for_an_exception_that_it_handled(dslaunch):
    body = """
        import logging
        if rank == 1:
            try:
                import flash_attn_not_installed
            except ImportError:
                logging.exception("going on without it")
            Path("logged").touch()
            linger()
        wait_for("logged")
        print("cannot upload metrics: [Errno 111] Connection refused", file=sys.stderr)
        sys.exit(7)
        """
    result = dslaunch.run("--nproc-per-node", 2, python_rank(dslaunch, body))
    assert result.code == 7 and "job failed: rank 0" in result.stderr, result.stderr
