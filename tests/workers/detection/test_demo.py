"""One real run on the generated set, and the tasks that use its model."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.jobs import Launcher

from workers.conftest import Worker
from workers.detection import outputs
from workers.runs import read_metric

# On one of xdist's processes, or each would train the model again.
pytestmark = pytest.mark.xdist_group("detection-demo")

TO_A_TARGET = ("--max-iter", 384, "--target-box-ap", 0.377, "--target-mask-ap", 0.339)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    launcher = Launcher(tmp_path_factory.mktemp("demo"))
    worker = Worker(launcher, "worker_detection")
    try:
        job = worker.start(*TO_A_TARGET, "--output-dir", "out", "--save-every", 1000, ranks=2)
        result = job.wait(deadline=600)
    finally:
        job.destroy()
    assert result.code == 0, result.stderr
    (annotations,) = worker.cache.rglob("instances_val.json")
    return SimpleNamespace(
        result=result,
        out=launcher.folder / "out",
        annotations=annotations,
        data=annotations.parents[1],
    )


def assert_same_scores(ours, theirs):
    assert ours.keys() == theirs.keys()
    for kind in ours:
        assert ours[kind] == pytest.approx(theirs[kind], abs=1e-6), kind


def test_it_learns_says_what_the_data_is_and_stops_at_the_given_target(demo):
    box_ap, mask_ap = (read_metric(demo.out, name) for name in ("box_ap", "mask_ap"))

    reached = [step for step in box_ap if box_ap[step] >= 0.377 and mask_ap[step] >= 0.339]
    assert reached == [max(box_ap)]
    assert max(box_ap) < 384, "that is the last step, where it would have stopped anyway"
    assert "Demo data: generated shapes, not COCO" in demo.result.stdout
    assert "from scratch, with GroupNorm" in demo.result.stderr


def test_the_mlperf_log_is_compliant(demo):
    events = outputs.mlperf_events(demo.out)

    assert outputs.mlperf_complaints(demo.out) == []
    values = {key: value for key, value, _ in events}
    assert values["submission_division"] == "open"
    assert (values["train_samples"], values["eval_samples"]) == (256, 32)
    assert values["eval_accuracy"]["SEGM"] == pytest.approx(outputs.scores(demo.out)["segm"][0])
    assert events[-1][0] == "run_stop"
    assert events[-1][2]["status"] == "success"


def test_the_scores_are_those_of_pycocotools(demo):
    theirs = outputs.pycocotools_scores(demo.annotations, demo.out / "results.json")

    assert_same_scores(outputs.scores(demo.out), theirs)


@pytest.mark.parametrize(
    ("flag", "name", "ranks"),
    [
        ("--weights", "model.safetensors", 3),
        ("--weights", "checkpoints", None),
        ("--results", "results.json", 2),
    ],
)
def test_evaluate_finds_the_same_scores(worker, demo, tmp_path, flag, name, ranks):
    flags = ("--annotations", demo.annotations, flag, demo.out / name, "--output-dir", "again")

    result = worker.succeed("evaluate", *flags, ranks=ranks)

    assert_same_scores(outputs.scores(tmp_path / "again"), outputs.scores(demo.out))
    assert result.stdout.count("Average Precision") == 12


def test_a_run_that_reached_the_target_does_not_train_on_when_resumed(worker, demo, tmp_path):
    flags = ("--resume", demo.out / "checkpoints", "--output-dir", "again")
    worker.succeed(*TO_A_TARGET, *flags, ranks=2)

    assert read_metric(tmp_path / "again", "loss") == {}
    assert_same_scores(outputs.scores(tmp_path / "again"), outputs.scores(demo.out))


def test_without_a_target_it_trains_on_past_cocos(worker, demo, tmp_path):
    done = max(read_metric(demo.out, "box_ap"))
    flags = ("--max-iter", done + 1, "--allow-change", "max-iter", "--output-dir", "on")

    result = worker.succeed("--resume", demo.out, *flags)

    assert list(read_metric(tmp_path / "on", "loss")) == [done + 1]
    assert "Reached the target" not in result.stdout


def test_predict_draws_any_pictures_and_lists_what_it_found(worker, demo, tmp_path):
    image = json.loads(demo.annotations.read_text())["images"][0]
    picture = Image.open(demo.data / "val" / image["file_name"]).convert("RGB")
    (tmp_path / "my photos").mkdir()
    picture.save(tmp_path / "my photos/a.png")
    picture.resize((384, 288)).convert("L").save(tmp_path / "my photos/b c.JPG")
    (tmp_path / "my photos/notes.txt").write_text("not a picture")
    flags = ("--images", "my photos", "--weights", demo.out, "--min-score", 0.2)

    result = worker.succeed("predict", *flags, "--output-dir", "seen", ranks=3)

    assert "no font" not in result.stderr
    listed = json.loads((tmp_path / "seen/images.json").read_text())["images"]
    assert [(i["id"], i["file_name"], i["width"]) for i in listed] == [
        (1, "a.png", 128),
        (2, "b c.JPG", 384),
    ]

    def found(file, image_id):
        entries = [e for e in json.loads(file.read_text()) if e["image_id"] == image_id]
        return [(e["category_id"], e["bbox"], e["segmentation"]) for e in entries]

    predictions = tmp_path / "seen/predictions.json"
    assert found(predictions, 1) == found(demo.out / "results.json", image["id"]) != []
    assert {tuple(mask["size"]) for _, _, mask in found(predictions, 2)} == {(288, 384)}
    drawn = Image.open(tmp_path / "seen/pictures/a.png")
    assert 0 < (np.asarray(drawn) != np.asarray(picture)).any(2).mean() < 1
    assert Image.open(tmp_path / "seen/pictures/b c.JPG").size == (384, 288)


def test_predict_says_once_that_a_font_is_missing(worker, demo, tmp_path):
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file

    with safe_open(demo.out / "model.safetensors", "numpy") as file:
        metadata = file.metadata()
    # No font has a character that Unicode has not assigned.
    renamed = [c | {"name": c["name"] + "\u0378"} for c in json.loads(metadata["categories"])]
    metadata["categories"] = json.dumps(renamed)
    save_file(load_file(demo.out / "model.safetensors"), tmp_path / "renamed", metadata)
    (tmp_path / "photos").mkdir()
    for photo in sorted((demo.data / "val").iterdir())[:4]:
        shutil.copy(photo, tmp_path / "photos")
    flags = ("--images", "photos", "--weights", "renamed", "--min-score", 0.2)

    result = worker.succeed("predict", *flags, "--output-dir", "seen", ranks=2)

    assert result.stderr.count("no font has all the characters") == 1
    assert len(list(tmp_path.glob("seen/pictures/*"))) == 4


def test_predict_and_evaluate_keep_earlier_results(worker, demo, tmp_path):
    photos = sorted((demo.data / "val").iterdir())[:2]
    common = ("--weights", demo.out, "--output-dir", "out")
    for count, photo in enumerate(photos, 1):
        before = {path.name: path.read_bytes() for path in tmp_path.glob("out/*.json")}
        worker.succeed("predict", "--images", photo, *common)
        worker.succeed("evaluate", "--data", demo.data, "--max-images", count, *common)

    assert sorted(before) == ["images.json", "predictions.json", "results.json", "scores.json"]
    assert {name: (tmp_path / f"out/{name}.1").read_bytes() for name in before} == before
    drawn = [path.relative_to(tmp_path / "out") for path in sorted(tmp_path.glob("out/*/*"))]
    assert list(map(str, drawn)) == [f"pictures/{photos[1].name}", f"pictures.1/{photos[0].name}"]


def test_predict_does_not_draw_over_its_input(worker, demo, tmp_path):
    original = next((demo.data / "val").iterdir())
    (tmp_path / "pictures").mkdir()
    shutil.copy(original, tmp_path / "pictures")
    flags = ("--images", "pictures", "--weights", demo.out, "--output-dir", ".")

    assert "would draw over" in worker.fail("predict", *flags, code=2)
    assert (tmp_path / "pictures" / original.name).read_bytes() == original.read_bytes()


@pytest.mark.parametrize(
    ("key", "edit", "message"),
    [
        ("dslaunch_detector", lambda _: "2", "has format version 2"),
        ("dslaunch_detector", lambda _: "", "is not a model of worker_detection"),
        ("model", lambda text: text[:-9], "damaged description"),
        ("model", lambda text: text.replace('"channels":64', '"channels":99999'), "damaged"),
    ],
)
def test_a_model_file_that_cannot_be_used_is_named(worker, demo, tmp_path, key, edit, message):
    from safetensors import safe_open
    from safetensors.numpy import save_file

    with safe_open(demo.out / "model.safetensors", "numpy") as file:
        metadata = file.metadata()
    save_file({"x": np.zeros(1)}, tmp_path / "odd", metadata | {key: edit(metadata[key])})

    stderr = worker.fail("evaluate", "--weights", "odd", "--data", demo.data)

    assert "odd " in stderr
    assert message in stderr
