"""The imports of real training scripts can all be made ahead of a restart."""

from support.jobs import wait_until
from support.restarts import ENDING

IMPORTS = """\
import torch
import tqdm
import lightning
from transformers import Trainer

seen = tqdm.tqdm(disable=False).mininterval
"""


def test_a_script_with_the_trainer_and_lightning_restarts_warm(dslaunch, peers):
    script = dslaunch.write("train.py", IMPORTS + ENDING)
    flags = ("--max-restarts", 1, "--report", "report.json", "--env", "TQDM_MININTERVAL=7")
    job = dslaunch.start(*flags, script)
    job.wait_for_stdout("running")
    wait_until(lambda: job.processes("dsl-standby"), "the standby is ready", deadline=300)
    dslaunch.write("fail", "")
    result = job.wait()
    assert "stop short" not in result.stderr
    assert dslaunch.read_json("report.json")["history"][1]["warm_ranks"] == 1, result.stderr
    assert "seen 7.0" in result.stdout
