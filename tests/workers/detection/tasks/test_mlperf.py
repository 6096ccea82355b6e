"""The log of a real run, under MLCommons' parser and compliance checker."""

import json
import re

import pytest

from workers.detection import outputs
from workers.detection.tasks.archives import write_tiny_coco


def test_two_ranks_write_one_log_that_passes_the_open_division(worker, dslaunch, tmp_path):
    write_tiny_coco(tmp_path / "data")
    organisation = 'A "quoted" \\ café\n:::MLLOG'
    dslaunch.write("p.yaml", f"SUBMISSION_ORG: {json.dumps(organisation)}\nSOLVER_MAX_ITER: 99\n")
    dslaunch.write("out/mlperf.log", "an earlier run")

    worker.succeed(
        *("train", "--data", "data", "--parameters-file", "p.yaml", "--output-dir", "out"),
        *("--preset", "small", "--min-size", 64, "--max-size", 64),
        *("--max-iter", 3, "--eval-every", 1),
        ranks=2,
    )

    log = tmp_path / "out" / "mlperf.log"
    assert log.with_name("mlperf.log.1").read_text() == "an earlier run"
    assert all(line.startswith(":::MLLOG {") for line in log.read_text().splitlines())
    events = outputs.mlperf_events(log.parent)
    values = {key: value for key, value, _ in events}
    assert values["submission_org"] == organisation
    counts = [values[key] for key in ("train_samples", "eval_samples", "global_batch_size")]
    assert counts == [4, 4, 2]
    scores = dslaunch.read_json("out/scores.json")
    accuracy = {"BBOX": scores["bbox"]["AP"], "SEGM": scores["segm"]["AP"]}
    assert values["eval_accuracy"] == pytest.approx(accuracy)

    epoch = ["epoch_start", "epoch_stop", "eval_start", "eval_accuracy", "eval_stop"]
    assert [(key, metadata["epoch_num"]) for key, _, metadata in events if key in epoch] == [
        (key, number) for number in (1, 2) for key in epoch
    ]
    assert (events[-1][0], events[-1][2]["status"]) == ("run_stop", "aborted")

    assert values["submission_division"] == "open"
    assert outputs.mlperf_complaints(log.parent) == []


def test_a_short_run_of_r50_breaks_no_closed_rule_but_the_target(worker, tmp_path):
    write_tiny_coco(tmp_path / "data")
    worker.succeed(
        *("train", "--data", "data", "--output-dir", "out", "--max-images", 1, "--batch-size", 1),
        *("--min-size", 64, "--max-size", 64, "--max-iter", 1),
    )
    (tmp_path / "out" / "model.safetensors").unlink()  # 177 MB
    log = tmp_path / "out" / "mlperf.log"

    (only,) = outputs.mlperf_complaints(log.parent)
    assert "eval_accuracy" in only
    # With the target written in, the checker has nothing left to say.
    reached = re.sub(r'\{"BBOX".*?\}', '{"BBOX": 0.377, "SEGM": 0.339}', log.read_text())
    log.write_text(reached)
    assert outputs.mlperf_complaints(log.parent) == []
