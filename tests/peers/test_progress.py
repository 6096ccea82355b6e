"""Progress is read from what the real libraries print."""

import json
from pathlib import Path

import pytest
from support.watching import ask

SCRIPTS = Path(__file__).parent / "scripts"


def history_of(dslaunch, *args):
    result = dslaunch.run("--nproc-per-node", 2, *args, deadline=300)
    assert result.code == 0, result.stderr
    return ask(dslaunch, "report", "last")


def test_hugging_faces_trainer(dslaunch, peers):
    report = history_of(dslaunch, SCRIPTS / "watched_trainer.py", 30)
    state = json.loads((dslaunch.folder / "trainer-output/trainer_state.json").read_text())
    losses = [entry["loss"] for entry in state["log_history"] if "loss" in entry]
    progress = report["progress"]
    assert (progress["step"], progress["total"], progress["source"]) == (30, 30, "bar")
    assert progress["values"]["loss"] == pytest.approx(losses[-1], rel=1e-3)
    steps = [point["step"] for point in report["curve"] if point["step"]]
    assert steps == sorted(steps), "an evaluation's bar was taken for training"
    for point in report["curve"]:
        assert point["loss"] in [None, *(pytest.approx(loss, rel=1e-3) for loss in losses)]


@pytest.mark.parametrize(("flags", "bar"), [([], "tqdm"), (["--pty"], "rich")])
def test_lightning(dslaunch, peers, flags, bar):
    dslaunch.environment |= {"TERM": "xterm", "COLUMNS": "200"}
    progress = history_of(dslaunch, *flags, SCRIPTS / "watched_lightning.py", 3, bar)["progress"]
    last_loss = float((dslaunch.folder / "last-loss").read_text())
    assert (progress["step"], progress["source"]) == (30, "bar")
    assert progress["values"]["loss"] == pytest.approx(last_loss, rel=1e-2, abs=1e-3)
