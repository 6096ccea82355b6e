"""Masks have pycocotools' pixels."""

import json
from random import Random

import numpy as np
import pytest
from pycocotools import mask as rle

from workers.detection.coco.sets import blob, probe, shared, to_pixels, to_rle, to_runs, write


def one_image(folder, outlines, width, height):
    truth = {
        "images": [{"id": 1, "width": width, "height": height}],
        "categories": [{"id": 1}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": o} for o in outlines],
    }
    return write(folder / "truth.json", truth)


def assert_masks_agree(file):
    truth = json.loads(file.read_text())
    masks = [
        to_rle(annotation["segmentation"], image["width"], image["height"])
        for image in truth["images"]
        for annotation in truth["annotations"]
        if annotation["image_id"] == image["id"]
    ]
    for line, mask in zip(probe("masks", file), masks, strict=True):
        expected = {"mask": mask, "area": rle.area(mask), "bounds": rle.toBbox(mask).tolist()}
        assert json.loads(line) == expected


@pytest.mark.parametrize("split", ["train2017", "val2017"])
def test_cocos_own_outlines(split):
    assert_masks_agree(shared("coco-mini") / "annotations" / f"instances_{split}.json")


@pytest.mark.parametrize(("reach", "decimals"), [(1, 0), (1, 1), (3, 2), (40, 1), (400, 9)])
def test_tangled_polygons_that_leave_the_picture(tmp_path, reach, decimals):
    random = Random(reach + decimals)

    def polygon():
        count = 2 * random.randint(3, 8)
        return [round(random.uniform(-reach, 23 + reach), decimals) for _ in range(count)]

    outlines = [[polygon() for _ in range(random.randint(1, 3))] for _ in range(1000)]
    assert_masks_agree(one_image(tmp_path, outlines, 23, 19))


def targets(folder, outlines, views):
    """`views` are (scale_x, scale_y, mirrored, width, x1, y1, x2, y2)."""
    stdin = "\n".join(" ".join(map(str, view)) for view in views)
    lines = probe("targets", one_image(folder, outlines, 200, 160), stdin=stdin)
    return [np.reshape(json.loads(line), (28, 28)) for line in lines]


def scaled_and_mirrored(random, count):
    for _ in range(count):
        box = [random.uniform(0, 60) for _ in range(2)] + [
            random.uniform(70, 100) for _ in range(2)
        ]
        scale_x, scale_y, mirrored = (
            random.uniform(0.5, 3),
            random.uniform(0.5, 3),
            random.random() < 0.5,
        )
        width = round(200 * scale_x)
        left, right = box[0] * scale_x, (box[0] + box[2]) * scale_x
        if mirrored:
            left, right = width - 1 - right, width - 1 - left
        corners = left, box[1] * scale_y, right, (box[1] + box[3]) * scale_y
        proposal = [round(value) + random.randint(-40, 40) / 4 for value in corners]
        yield [blob(random, box)], (scale_x, scale_y, int(mirrored), width, *proposal)


def test_a_polygons_target_is_the_references(tmp_path):
    outlines, views = zip(*scaled_and_mirrored(Random(1), 100), strict=True)
    for outline, view, ours in zip(
        outlines, views, targets(tmp_path, outlines, views), strict=True
    ):
        scale_x, scale_y, mirrored, width, x1, y1, x2, y2 = view
        points = np.reshape(outline, (-1, 2)) * (scale_x, scale_y)
        if mirrored:
            points[:, 0] = width - 1 - points[:, 0]
        points = (points - (x1, y1)) * (28 / max(x2 - x1, 1), 28 / max(y2 - y1, 1))
        assert ours.any()
        assert (ours == to_pixels([points.flatten().tolist()], 28, 28)).all()


@pytest.mark.parametrize("encode", [to_rle, to_runs])
def test_a_masks_target_is_nearly_its_polygons(tmp_path, encode):
    outlines, views = zip(*scaled_and_mirrored(Random(2), 50), strict=True)
    exact = np.array(targets(tmp_path, outlines, views))
    sampled = np.array(targets(tmp_path, [encode(o, 200, 160) for o in outlines], views))
    # Only along the edge: a shift by one cell would change 5%.
    assert (exact != sampled).mean() < 0.015
