"""The twelve statistics are pycocotools'."""

import json
from random import Random

import pytest

from workers.detection.coco.sets import awkward_case, oracle, probe, shared, write


def assert_agrees(annotations, results, kinds, parts=1):
    scores, *lines = probe("score", annotations, results, parts)
    for kind in kinds:
        expected, summary = oracle(annotations, results, kind)
        ours = json.loads(scores)[kind]
        assert ours["stats"] == pytest.approx(expected.stats.tolist(), abs=1e-12)
        assert 0.01 < ours["AP"] < 0.99
        assert f"({kind}):\n{summary}" in "\n".join(lines) + "\n"
        precision = expected.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
        assert {row["id"]: row["AP"] for row in ours["AP_by_category"]} == pytest.approx(
            dict(zip(expected.params.catIds, precision, strict=True)), abs=1e-12
        )


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_cocos_example_results(kind):
    folder = shared("coco-eval")
    results = folder / f"instances_val2014_fake{kind}100_results.json"
    assert_agrees(folder / "instances_val2014_100.json", results, [kind])


@pytest.mark.parametrize("left_out", [None, "bbox", "segmentation"])
@pytest.mark.parametrize("seed", range(4))
def test_ties_crowds_and_piles_in_any_number_of_parts(tmp_path, seed, left_out):
    truth, results = awkward_case(Random(seed))
    for result in results:
        result.pop(left_out, None)
    assert_agrees(
        write(tmp_path / "truth.json", truth),
        write(tmp_path / "results.json", results),
        ["bbox"] if left_out == "segmentation" else ["bbox", "segm"],
        parts=[1, 2, 5, 20][seed],
    )


def test_the_worker_scores_a_file_on_two_ranks(worker, dslaunch, tmp_path):
    truth, results = awkward_case(Random(9))
    files = write(tmp_path / "truth.json", truth), write(tmp_path / "found.json", results)
    arguments = "--annotations", files[0], "--results", files[1], "--output-dir", "out"

    printed = worker.succeed("evaluate", *arguments, ranks=2).stdout

    for kind in ("bbox", "segm"):
        expected, summary = oracle(*files, kind)
        stats = dslaunch.read_json("out/scores.json")[kind]["stats"]
        assert stats == pytest.approx(expected.stats.tolist(), abs=1e-12)
        assert all(line in printed for line in summary.splitlines())
