"""Compares the training speed of worker_detection with torchvision's Mask R-CNN under DDP.

Both get the same images in the same order, and the same sizes, weights and threads.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from launch import HERE, KEEP_FREED_MEMORY, launch

SIZES = {"r50": (800, 1333), "small": (256, 384)}


def write_subset(data: Path, count: int, file: Path) -> Path:
    """Landscapes alone, so that grouping by aspect does not change the order."""
    contents = json.loads((data / "annotations/instances_train2017.json").read_text())
    objects = [
        annotation
        for annotation in contents["annotations"]
        if not annotation["iscrowd"] and min(annotation["bbox"][2:]) > 2
    ]
    annotated = {annotation["image_id"] for annotation in objects}
    images = [i for i in contents["images"] if i["id"] in annotated and i["height"] < i["width"]]
    if len(images) < count:
        sys.exit(f"{data} has {len(images)} landscape images with objects; {count} are needed")
    chosen = {image["id"] for image in images[:count]}
    contents["images"] = images[:count]
    contents["annotations"] = [a for a in objects if a["image_id"] in chosen]
    file.write_text(json.dumps(contents))
    return file


def measure(program: str, options: argparse.Namespace, folder: Path) -> float:
    """Images a second, after the steps that warm up."""
    steps = options.warm_up + options.steps
    pictures = options.data / "train2017"
    min_size, max_size = options.sizes or SIZES[options.preset]
    flags = {
        "--annotations": write_subset(options.data, steps * options.batch_size, folder / "a.json"),
        "--images": pictures,
        "--preset": options.preset,
        "--min-size": min_size,
        "--max-size": max_size,
        "--batch-size": options.batch_size,
        "--max-iter": steps,
        "--device": options.device,
        "--output-dir": folder,
    }
    if options.backbone_weights:
        flags["--backbone-weights"] = options.backbone_weights
    environment = {"OMP_NUM_THREADS": str(options.threads)}
    if program == "worker_detection":
        command = [program, "--log-interval=1"]
        flags["--val-annotations"] = write_subset(options.data, 1, folder / "one.json")
        flags["--val-images"] = pictures
    else:
        command = [str(HERE / "torchvision_mask_rcnn_job.py")]
        if program == "torchvision-tuned":
            command.append("--tuned")
            environment |= KEEP_FREED_MEMORY
    command += [f"{name}={value}" for name, value in flags.items()]
    launch(options.ranks, *command, variables=environment, gpus=options.device == "cuda")
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    speeds = [record["images_per_second"] for record in records if "images_per_second" in record]
    return float(statistics.harmonic_mean(speeds[options.warm_up :]))


def main() -> None:
    programs = ["worker_detection", "torchvision", "torchvision-tuned"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder in COCO's layout")
    parser.add_argument("--backbone-weights", type=Path, help="a ResNet-50, for r50")
    parser.add_argument("--preset", choices=SIZES, default="r50")
    parser.add_argument("--sizes", type=int, nargs=2, metavar=("MIN", "MAX"))
    parser.add_argument("--programs", nargs="+", choices=programs, default=programs)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--warm-up", type=int, default=1)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if (options.preset == "r50") != bool(options.backbone_weights):
        parser.error("r50 needs --backbone-weights, and small takes none")

    speeds: dict[str, list[float]] = {program: [] for program in options.programs}
    for _ in range(options.rounds):
        for program, rounds in speeds.items():
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(measure(program, options, Path(folder)))

    print("| Program | Images/s (median) | Each round |\n|---|---|---|")
    for program, rounds in speeds.items():
        each = ", ".join(f"{speed:.3g}" for speed in rounds)
        print(f"| {program} | {statistics.median(rounds):.3g} | {each} |")


if __name__ == "__main__":
    main()
