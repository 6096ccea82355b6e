"""The Python module's progress reports, and what dslaunch makes of them."""

import sys

import pytest
from support.jobs import wait_until
from support.ranks import MODULE_ENVIRONMENT, python_rank


def test_a_job_that_only_reports_progress_is_not_hung(dslaunch):
    script = python_rank(
        dslaunch,
        """
        import dslaunch
        for step in range(100):
            dslaunch.report_progress(step, loss=0.5, **{"précision/top 1": 1})
            time.sleep(0.05)
        """,
    )
    result = dslaunch.run(
        "--hang-timeout", 2, "--report", "report.json", script, env=MODULE_ENVIRONMENT
    )
    assert (result.code, result.stdout) == (0, ""), result.stderr
    assert "[rank" not in result.stderr
    progress = dslaunch.read_json("report.json")["ranks"][0]["progress"]
    assert progress["step"] == 99
    assert progress["values"] == {"loss": 0.5, "précision/top 1": 1}


def test_a_steadily_slow_rank_earns_one_warning(dslaunch):
    script = python_rank(
        dslaunch,
        """
        import dslaunch, itertools
        for step in itertools.count():
            dslaunch.report_progress(step, compute_seconds=0.2 if rank == 2 else 0.1)
            time.sleep(0.02)
            if Path("enough").exists():
                break
        """,
    )
    # A short timeout has the reports sampled more often.
    job = dslaunch.start("--nproc-per-node", 3, "--hang-timeout", 3, script, env=MODULE_ENVIRONMENT)
    wait_until(lambda: "slower" in job.stderr, "the warning comes")
    dslaunch.write("enough", "")
    result = job.wait()
    assert result.code == 0
    (warning,) = [line for line in result.stderr.splitlines() if "slower" in line]
    assert "rank 2 on " in warning and "200 ms, against 100 ms (2.0 times as long)" in warning


def test_threads_and_forked_children_may_report(dslaunch):
    script = python_rank(
        dslaunch,
        """
        import dslaunch, threading
        def report():
            for step in range(1000):
                dslaunch.report_progress(step, loss=1)
        report()
        child = os.fork()
        threads = [threading.Thread(target=report) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        if child:
            assert os.waitpid(child, 0)[1] == 0
        """,
    )
    result = dslaunch.run("--report", "report.json", script, env=MODULE_ENVIRONMENT)
    assert result.code == 0 and "[rank" not in result.stderr, result.stderr
    assert dslaunch.read_json("report.json")["ranks"][0]["progress"]["step"] == 999


def test_a_value_that_is_no_number_is_named(dslaunch):
    script = python_rank(dslaunch, "import dslaunch; dslaunch.report_progress(1, phase='train')")
    result = dslaunch.run(script, env=MODULE_ENVIRONMENT)
    assert "TypeError: report_progress: phase must be a number, got 'train'" in result.stderr


@pytest.mark.parametrize("left_over", [False, True], ids=["no-launcher", "launcher-gone"])
def test_it_does_nothing_without_dslaunch(dslaunch, left_over):
    gone = str(dslaunch.folder / "gone")
    variables = {"DSLAUNCH_SOCKET": gone, "DSLAUNCH_STACK_DIR": gone}
    variables |= {"DSLAUNCH_RANK": "0", "DSLAUNCH_ATTEMPT": "1"}
    code = "import dslaunch; dslaunch.report_progress(1, loss=2); print(dslaunch.enable_stacks())"
    env = MODULE_ENVIRONMENT | (variables if left_over else {})
    result = dslaunch.run("-c", code, command=[sys.executable], env=env)
    assert (result.code, result.stdout, result.stderr) == (0, "False\n", "")
