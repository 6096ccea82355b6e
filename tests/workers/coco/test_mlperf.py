"""The log of a real run, under MLCommons' parser and compliance checker."""

import json
import re
import sys

import pytest
from mlperf_logging.compliance_checker.mlp_parser import parse_file

from workers.coco.archives import write_tiny_coco

RULES = "3.1.0"


def violations(dslaunch, log):
    checker = [sys.executable, "-I", "-m", "mlperf_logging.compliance_checker"]
    result = dslaunch.run("--usage", "training", "--ruleset", RULES, log, command=checker)
    report = re.search(r"WARNING - (.*)ERROR - FAILED", result.stderr, re.DOTALL)
    found = report[1].split("-" * 30) if report else []
    assert (result.code == 0) == (not found), result.stderr
    return found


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
    lines, errors = parse_file(str(log), RULES)
    assert errors == []
    values = {line.key: line.value["value"] for line in lines}
    assert values["submission_org"] == organisation
    assert (values["train_samples"], values["eval_samples"], values["global_batch_size"]) == (
        4,
        4,
        2,
    )
    scores = dslaunch.read_json("out/scores.json")
    accuracy = {"BBOX": scores["bbox"]["AP"], "SEGM": scores["segm"]["AP"]}
    assert values["eval_accuracy"] == pytest.approx(accuracy)

    epoch = ["epoch_start", "epoch_stop", "eval_start", "eval_accuracy", "eval_stop"]
    assert [
        (line.key, line.value["metadata"]["epoch_num"]) for line in lines if line.key in epoch
    ] == [(key, number) for number in (1, 2) for key in epoch]
    assert (lines[-1].key, lines[-1].value["metadata"]["status"]) == ("run_stop", "aborted")

    assert values["submission_division"] == "open"
    assert violations(dslaunch, log) == []


def test_a_short_run_of_r50_breaks_no_closed_rule_but_the_target(worker, dslaunch, tmp_path):
    write_tiny_coco(tmp_path / "data")
    worker.succeed(
        *("train", "--data", "data", "--output-dir", "out", "--max-images", 1, "--batch-size", 1),
        *("--min-size", 64, "--max-size", 64, "--max-iter", 1),
    )
    (tmp_path / "out" / "model.safetensors").unlink()  # 177 MB
    log = tmp_path / "out" / "mlperf.log"

    (only,) = violations(dslaunch, log)
    assert "eval_accuracy" in only
    # With the target written in, the checker has nothing left to say.
    reached = re.sub(r'\{"BBOX".*?\}', '{"BBOX": 0.377, "SEGM": 0.339}', log.read_text())
    assert violations(dslaunch, dslaunch.write("reached.log", reached)) == []
