"""Generated COCO-format annotations and results, and what pycocotools makes of them."""

import contextlib
import io
import json
import math
import subprocess
import warnings

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.jobs import BUILD, DEADLINE, ROOT


def shared(name):
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"no data folder {folder}")
    return folder


def probe(*args, stdin=None):
    """The lines that the C++ library's test program prints."""
    done = subprocess.run(
        [BUILD / "tests" / "coco_probe", *map(str, args)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def write(path, value):
    path.write_text(json.dumps(value))
    return path


def to_rle(outline, width, height):
    """Any outline as pycocotools' compressed runs."""
    if isinstance(outline, list):
        outline = rle.merge(rle.frPyObjects(outline, height, width))
    elif isinstance(outline["counts"], list):
        outline = rle.frPyObjects(outline, height, width)
    counts = outline["counts"]
    return {
        "size": [height, width],
        "counts": counts if isinstance(counts, str) else counts.decode(),
    }


def to_pixels(outline, width, height):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # NumPy's, about pycocotools
        return rle.decode(to_rle(outline, width, height))


def to_runs(outline, width, height):
    """Any outline as uncompressed runs."""
    pixels = to_pixels(outline, width, height).flatten(order="F")
    edges = np.flatnonzero(np.diff(pixels, prepend=0))
    return {"size": [height, width], "counts": np.diff([0, *edges, pixels.size]).tolist()}


def blob(random, box):
    """A polygon that roughly fills the box."""
    x, y, width, height = box
    corners = random.randint(4, 12)
    polygon = []
    for corner in range(corners):
        angle, reach = 2 * math.pi * corner / corners, random.uniform(0.42, 0.5)
        polygon.append(round(x + width * (0.5 + reach * math.cos(angle)), 2))
        polygon.append(round(y + height * (0.5 + reach * math.sin(angle)), 2))
    return polygon


def awkward_case(random, width=200, height=160):
    """Annotations and results in which scores, IoUs and areas tie, and objects pile up."""
    categories = [7, 3, 90, 41]
    truth = {
        "images": [],
        "annotations": [],
        "categories": [{"id": id, "name": f"c{id}"} for id in categories],
    }
    results = []

    def random_box():
        sides = [random.choice([8, 20, 32, 40, 96, 100, 120]) for _ in range(2)]
        return [random.randrange(-8, 100, 4), random.randrange(-8, 60, 4), *sides]

    def detect(image, category, box):
        box = [value + random.choice([0, 0, 0, 2, -4, 5, 0.37]) for value in box]
        results.append(
            {
                "image_id": image,
                "category_id": category,
                "score": random.choice([random.random(), random.randint(1, 5) / 5]),
                "bbox": box,
                "segmentation": to_rle([blob(random, box)], width, height),
            }
        )

    for image in random.sample(range(2**40), 12):
        truth["images"].append({"id": image, "width": width, "height": height})
        box = random_box()
        for _ in range(random.choice([0, 1, 5, 14])):
            box = random.choice([box, random_box(), random_box()])
            category, crowd = random.choice(categories[:3]), random.random() < 0.15
            outline = [blob(random, box) for _ in range(random.choice([1, 1, 2]))]
            truth["annotations"].append(
                {
                    "id": 2**40 + len(truth["annotations"]),
                    "image_id": image,
                    "category_id": category,
                    "iscrowd": int(crowd),
                    "bbox": box,
                    "area": random.choice([box[2] * box[3], 32**2, 96**2, 0.7 * box[2] * box[3]]),
                    "segmentation": (to_runs if crowd else to_rle)(outline, width, height)
                    if crowd or random.random() < 0.2
                    else outline,
                }
            )
            for _ in range(random.choice([0, 1, 1, 3])):
                detect(image, category, box)
        for _ in range(random.randint(0, 4)):
            detect(image, random.choice(categories), random_box())
    # More than the hundred that count.
    busy = truth["annotations"][0]
    for _ in range(110):
        detect(busy["image_id"], busy["category_id"], random.choice([busy["bbox"], random_box()]))
    random.shuffle(results)
    return truth, results


def oracle(annotations, results, kind):
    """pycocotools' finished evaluation of two files, and the summary that it prints."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(str(results)), kind)
        evaluation.evaluate()
        evaluation.accumulate()
    with contextlib.redirect_stdout(io.StringIO()) as summary:
        evaluation.summarize()
    return evaluation, summary.getvalue()
