"""Times COCO's evaluation in worker_detection and in pycocotools, and compares their statistics.

Each reads the same two files, on one core. Without --annotations and --results, they are generated
in val2017's proportions, with 100 detections an image.
"""

import argparse
import contextlib
import io
import json
import math
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from launch import BUILD
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

WIDTH, HEIGHT, CATEGORIES = 640, 480, 80


def random_box(chance: random.Random) -> list[float]:
    side = math.exp(chance.uniform(math.log(10), math.log(300)))
    width, height = (side * chance.uniform(0.6, 1.4) for _ in range(2))
    return [chance.uniform(0, WIDTH - width), chance.uniform(0, HEIGHT - height), width, height]


def blob(chance: random.Random, box: list[float]) -> list[float]:
    x, y, width, height = box
    polygon = []
    for corner in range(24):
        angle, reach = 2 * math.pi * corner / 24, chance.uniform(0.44, 0.5)
        polygon.append(round(x + width * (0.5 + reach * math.cos(angle)), 2))
        polygon.append(round(y + height * (0.5 + reach * math.sin(angle)), 2))
    return polygon


def generate(annotations: Path, results: Path, images: int) -> None:
    chance = random.Random(0)
    objects: list[dict[str, Any]] = []
    detections = []
    for image in range(images):
        present = chance.sample(range(CATEGORIES), 3)
        own = [(chance.choice(present), random_box(chance)) for _ in range(chance.randint(1, 14))]
        for category, box in own:
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": image,
                    "category_id": category,
                    "iscrowd": int(chance.random() < 0.01),
                    "bbox": box,
                    "area": 0.7 * box[2] * box[3],
                    "segmentation": [blob(chance, box)],
                }
            )
        for place in range(100):
            category, box = own[place % len(own)]
            error = 0.04 * (1 + place // len(own))
            box = [max(1, value + chance.gauss(0, error * min(box[2:]))) for value in box]
            if place >= 50:
                category, box = chance.randrange(CATEGORIES), random_box(chance)
            mask = rle.frPyObjects([blob(chance, box)], HEIGHT, WIDTH)[0]
            detections.append(
                {
                    "image_id": image,
                    "category_id": category,
                    "score": chance.random() / (1 + place // len(own)),
                    "bbox": box,
                    "segmentation": {"size": [HEIGHT, WIDTH], "counts": mask["counts"].decode()},
                }
            )
    truth = {
        "images": [{"id": i, "width": WIDTH, "height": HEIGHT} for i in range(images)],
        "categories": [{"id": i, "name": f"category {i}"} for i in range(CATEGORIES)],
        "annotations": objects,
    }
    annotations.write_text(json.dumps(truth))
    results.write_text(json.dumps(detections))


def show(name: str, start: tuple[float, float]) -> None:
    wall, cpu = (after - before for before, after in zip(start, clocks(), strict=True))
    print(f"{name:<48}{wall:8.3f} s{cpu:8.2f} s of CPU")


def clocks() -> tuple[float, float]:
    return time.perf_counter(), sum(os.times()[:4])


def run(name: str, *command: str | Path) -> None:
    start = clocks()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    show(name, start)


def ask_pycocotools(annotations: Path, results: Path, kinds: list[str]) -> dict[str, list[float]]:
    statistics = {}
    start = clocks()
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        found = truth.loadRes(str(results))
        for kind in kinds:
            evaluation = COCOeval(truth, found, kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            statistics[kind] = evaluation.stats.tolist()
    show("pycocotools, without starting Python", start)
    return statistics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="val2017 has 5000")
    parser.add_argument("--annotations", type=Path)
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    if (options.annotations is None) != (options.results is None):
        parser.error("--annotations and --results go together")
    with tempfile.TemporaryDirectory() as folder:
        annotations = options.annotations or Path(folder, "annotations.json")
        results = options.results or Path(folder, "results.json")
        if not options.annotations:
            generate(annotations, results, options.images)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

        files = "--annotations", annotations, "--results", results, "--output-dir", folder
        run("worker_detection", BUILD / "bin" / "worker_detection", "evaluate", *files)
        if (probe := BUILD / "tests" / "coco_probe").exists():
            run(
                "its evaluation, without loading LibTorch",
                probe,
                "score",
                annotations,
                results,
                "1",
            )
        scores = json.loads(Path(folder, "scores.json").read_text())
        kinds = [kind for kind in ("bbox", "segm") if scores[kind]]
        for kind, expected in ask_pycocotools(annotations, results, kinds).items():
            gap = max(abs(a - b) for a, b in zip(scores[kind]["stats"], expected, strict=True))
            print(f"{kind}: AP {expected[0]:.3f}; the 12 statistics differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
