"""Times worker_detection on a generated annotation file of the size of COCO's train2017."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from launch import BUILD

IMAGES, OBJECTS, CATEGORIES = 118_287, 860_001, 80


def outline(chance: random.Random) -> str:
    """The members of an annotation that make up its bulk. One in a hundred is a crowd."""
    if chance.random() < 0.01:
        runs = [chance.randint(1, 300) for _ in range(900)]
        crowd = {"counts": [*runs, 640 * 480 - sum(runs)], "size": [480, 640]}
        return f'"segmentation": {json.dumps(crowd, separators=(",", ":"))},"iscrowd": 1'
    corners = 3 + int(chance.expovariate(1 / 22))
    numbers = ",".join(f"{chance.uniform(0, 480):.2f}" for _ in range(2 * corners))
    return f'"segmentation": [[{numbers}]],"iscrowd": 0'


def generate(path: Path) -> None:
    chance = random.Random(0)
    outlines = [outline(chance) for _ in range(20_000)]
    images = (
        f'{{"license": 1,"file_name": "{5 * i:012}.jpg","coco_url": "{"u" * 56}","height": 480,'
        f'"width": 640,"date_captured": "2013-11-14 11:18:45","flickr_url": "{"u" * 62}",'
        f'"id": {5 * i}}}'
        for i in range(IMAGES)
    )
    categories = [{"id": i + 1, "name": f"category {i + 1}"} for i in range(CATEGORIES)]
    with path.open("w") as file:
        file.write(f'{{"images": [{",".join(images)}],"annotations": [')
        for i in range(OBJECTS):
            file.write(
                f'{"," if i else ""}{{{chance.choice(outlines)},"area": {chance.uniform(9, 9e4)},'
                f'"image_id": {5 * chance.randrange(IMAGES)},"bbox": [199.84,200.46,77.71,70.88],'
                f'"category_id": {1 + i % CATEGORIES},"id": {i + 1}}}'
            )
        file.write(f'],"categories": {json.dumps(categories)}}}')


def measure(name: str, command: list[str | Path]) -> None:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{name} failed")
    print(
        f"{name:<18}{seconds:6.1f} s{usage.ru_utime + usage.ru_stime:6.1f} s of CPU"
        f"{usage.ru_maxrss * 1024 / 1e9:6.2f} GB at the peak"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--pycocotools", action="store_true", help="time its loading too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        annotations, results = Path(folder, "annotations.json"), Path(folder, "results.json")
        generate(annotations)
        results.write_text("[]")
        print(f"{annotations.stat().st_size / 1e6:.0f} MB: {IMAGES} images, {OBJECTS} objects")
        files: list[str | Path] = ["--annotations", annotations, "--results", results]
        for _ in range(options.runs):
            measure("worker_detection", [BUILD / "bin/worker_detection", "evaluate", *files])
        if options.pycocotools:
            load = "import sys; from pycocotools.coco import COCO; COCO(sys.argv[1])"
            measure("pycocotools", [sys.executable, "-c", load, annotations])


if __name__ == "__main__":
    main()
