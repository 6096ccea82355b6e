"""Reads what the worker wrote, with the field's own tools."""

import json
import re
import subprocess
import sys

from support.jobs import DEADLINE


def weights(file):
    from safetensors.numpy import load_file

    return load_file(file)


def scores(folder):
    contents = json.loads((folder / "scores.json").read_text())
    assert contents["schema"] == 1
    return {kind: contents[kind]["stats"] for kind in ("bbox", "segm") if contents.get(kind)}


def pycocotools_scores(annotations, results, kinds=("bbox", "segm")):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    statistics = {}
    for kind in kinds:
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(str(results)), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        statistics[kind] = list(evaluation.stats)
    return statistics


def mlperf_events(folder):
    """Each line's key, value and metadata."""
    from mlperf_logging.compliance_checker import mlp_parser

    lines, unreadable = mlp_parser.parse_file(folder / "mlperf.log", ruleset="3.1.0")
    assert unreadable == []
    return [(line.key, line.value["value"], line.value["metadata"]) for line in lines]


def mlperf_complaints(folder):
    checker = ["-m", "mlperf_logging.compliance_checker", "--usage=training", "--ruleset=3.1.0"]
    result = subprocess.run(
        [sys.executable, *checker, "mlperf.log"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=DEADLINE,
    )
    report = re.search(r"WARNING - (.*)ERROR - FAILED", result.stdout, re.DOTALL)
    complaints = report[1].split("-" * 30) if report else []
    assert (result.returncode == 0) == (complaints == []), result.stdout
    return complaints
