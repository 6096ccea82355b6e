"""Reads what worker_ddp writes."""

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

# Leaves out the held-out loss and the pictures.
BRIEFLY = ("--eval-images", 0, "--grid-side", 0)


def snapshot_path(folder, step):
    return folder / f"{folder.name}_cifar10_weights_step_{step}.safetensors"


def read_snapshot(folder, step):
    """Returns the raw and the averaged weights."""
    tensors = load_file(snapshot_path(folder, step))
    return [
        {name.removeprefix(part): tensors[name] for name in tensors if name.startswith(part)}
        for part in ("net_model.", "ema_model.")
    ]


def read_pixels(path):
    return np.asarray(Image.open(path)).transpose(2, 0, 1).astype(int)


def read_images(folder):
    return np.stack([read_pixels(path) for path in sorted((folder / "images").iterdir())])


def assert_same_pixels(actual, expected):
    """Rounding may tip a few values."""
    difference = np.abs(actual - np.asarray(expected, int))
    assert difference.max() <= 1
    assert difference.mean() < 0.01
