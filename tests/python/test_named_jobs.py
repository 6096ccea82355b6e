"""Names, the filters of `logs`, and the age of a step, from Python."""

import dslaunch
import pytest
from support.jobs import DEADLINE
from support.ranks import python_rank

pytestmark = pytest.mark.usefixtures("processes")


def test_a_job_is_found_by_its_name_and_as_the_last():
    named = dslaunch.launch("true", name="sweep")
    assert named.wait(DEADLINE).name == "sweep"
    assert dslaunch.run(lambda: 1, name="cell") == [1]

    assert dslaunch.find_job("sweep") == named
    assert dslaunch.find_job("last").status().name == "cell"
    assert [report.name for report in dslaunch.list_jobs()] == ["cell", "sweep"]


def test_logs_are_chosen_by_attempt_age_and_pattern(launcher):
    script = python_rank(
        launcher,
        """
        attempt = os.environ["DSLAUNCH_ATTEMPT"]
        print(f"apple {attempt}\\n--pear {attempt}")
        sys.exit(attempt == "1")
        """,
    )
    job = dslaunch.launch(script, max_restarts=1)
    job.wait(DEADLINE).check()

    def texts(**filters):
        return [line.text for line in job.logs(rank=0, **filters)]

    assert texts(attempt=2) == ["apple 2", "--pear 2"]
    assert texts(grep="--pe.r") == ["--pear 1", "--pear 2"]
    assert len(texts(since="1h")) == 4
    assert texts(since=0.001) == []


def test_progress_has_its_total_and_source(launcher):
    bar = " 30%|###       | 3/10 [00:03<00:07,  1.00it/s, loss=0.5]"
    script = python_rank(launcher, f"print({bar!r}, file=sys.stderr)")

    progress = dslaunch.launch(script).wait(DEADLINE).ranks[0].progress

    assert (progress.step, progress.total, progress.stale) == (3, 10, False)
    assert (progress.age_seconds, progress.source) == (None, "bar")


def test_a_loss_without_a_step_is_the_jobs_alone(launcher):
    report = dslaunch.launch(python_rank(launcher, "print('Loss: 0.5'); {}['key']")).wait(DEADLINE)

    assert (report.progress.step, report.progress.values) == (None, {"loss": 0.5})
    assert report.ranks[0].progress is None
    assert report.cause.exception == "KeyError: 'key'"
