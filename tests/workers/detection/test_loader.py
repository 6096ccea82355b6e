"""What the model is fed: which images, at what size, with which boxes and masks."""

import numpy as np
import pytest
from PIL import Image

from workers.detection import scenes

IMAGES = 14  # 10 landscapes and 4 portraits: four whole batches of 3, and one of the 2 left over


@pytest.fixture
def load(probe, tmp_path):
    """Returns the samples of each step, in the order that they were dealt to the ranks."""
    annotations = scenes.write(tmp_path, "train2017", scenes.invent(IMAGES, seed=0))

    def run(first=0, end=10, ranks=1, min_size=48, max_size=64):
        settings = {"min_size": min_size, "max_size": max_size, "batch_size": 3, "ranks": ranks}
        fields = probe("loader", {}, annotations=annotations, first=first, end=end, **settings)
        steps = {step: {} for step in range(first, end)}
        for name, tensor in fields.items():
            step, rank, index, field = name.split(".")
            steps[int(step)].setdefault((index, rank), {})[field] = tensor.numpy()
        return [[samples[key] for key in sorted(samples)] for samples in steps.values()]

    return run


def index_of(sample):
    return int(sample["pixels"][0, 0, 2])


def as_bytes(steps):
    return [[sample["pixels"].tobytes() for sample in step] for step in steps]


def test_an_epoch_shows_each_image_once_in_batches_of_one_orientation(load):
    steps = load()

    epochs = [[index_of(s) for step in part for s in step] for part in (steps[:5], steps[5:])]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(IMAGES))
    assert epochs[0] != epochs[1]
    assert [len(step) for step in steps] == [3, 3, 3, 3, 2] * 2
    assert [len({s["pixels"].shape for s in step}) for step in steps] == [1, 1, 1, 1, 2] * 2


def test_a_step_is_the_same_for_any_ranks_and_wherever_the_run_began(load):
    assert as_bytes(load(first=3, ranks=4)) == as_bytes(load()[3:])


def test_boxes_labels_and_masks_follow_the_scaled_and_mirrored_pixels(load):
    mirrored = set()
    for sample in (sample for step in load(min_size=96, max_size=200) for sample in step):
        (label,), (box,), (mask,) = sample["labels"], sample["boxes"], sample["masks"]
        painted = sample["pixels"][:, :, label - 1] > 127
        rows, columns = painted.nonzero()
        assert sorted(painted.shape) == [96, 128]
        assert box == pytest.approx([columns.min(), rows.min(), columns.max(), rows.max()], abs=1.5)
        seen = Image.fromarray(painted).resize((28, 28), box=tuple(box))
        assert (np.asarray(seen) == mask).mean() > 0.9
        mirrored.add(bool(mask[:, 14:].sum() > mask[:, :14].sum()))
    assert mirrored == {False, True}


def test_scaling_is_pillows_and_keeps_the_long_side_within_its_limit(load, tmp_path):
    for sample in load(end=1, min_size=40, max_size=42)[0]:
        height, width, _ = sample["pixels"].shape
        assert sorted([height, width]) == [32, 42]
        original = Image.open(tmp_path / "train2017" / f"{index_of(sample)}.png")
        expected = np.asarray(original.resize((width, height), Image.Resampling.BILINEAR), int)
        errors = [abs(sample["pixels"] - view).max() for view in (expected, expected[:, ::-1])]
        assert min(errors) <= 1
