"""Converts Detectron's ImageNet ResNet (R-50.pkl) to safetensors, for --backbone-weights.

Needs NumPy and safetensors. The pickle may hold nothing but NumPy arrays, so it cannot run code.
"""

import argparse
import codecs
import collections
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

# NumPy's rebuilding functions, reached without naming its private modules, which have moved.
REBUILDERS = {
    "_reconstruct": np.empty(0).__reduce__()[0],
    "_frombuffer": np.empty(0).__reduce_ex__(5)[0],
    "scalar": np.float32(0).__reduce__()[0],
    "ndarray": np.ndarray,
    "dtype": np.dtype,
}
HELPERS = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("_codecs", "encode"): codecs.encode,  # how Python 3 writes bytes for Python 2
}

BLOCK_TENSOR = re.compile(r"res([2-5])_(\d+)_branch(1|2a|2b|2c)_(w|b|bn_s|bn_b)")
# A branch's convolution and its batch norm. Branch 1 is the shortcut.
BRANCHES = {
    "1": ("downsample.0", "downsample.1"),
    "2a": ("conv1", "bn1"),
    "2b": ("conv2", "bn2"),
    "2c": ("conv3", "bn3"),
}


class ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in REBUILDERS:
            return REBUILDERS[name]
        if (module, name) in HELPERS:
            return HELPERS[module, name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not a NumPy array")


def read_blobs(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            contents = ArrayUnpickler(file, encoding="latin1").load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ValueError(f"{path} is not a pickle of arrays: {error}") from error
    blobs = contents.get("blobs", contents) if isinstance(contents, dict) else None
    if not isinstance(blobs, dict):
        raise ValueError(f"{path} does not hold arrays by name")
    return {str(name): array for name, array in blobs.items()}


def rename(blobs: dict[str, Any]) -> dict[str, Any]:
    """The backbone under torchvision's names, without the classifier and the momenta."""
    convolutions = {"conv1": ("conv1", "res_conv1_bn", "bn1")}
    for match in filter(None, map(BLOCK_TENSOR.fullmatch, blobs)):
        stage, block, branch, _ = match.groups()
        old, new = f"res{stage}_{block}_branch{branch}", f"layer{int(stage) - 1}.{block}"
        convolution, norm = BRANCHES[branch]
        convolutions[old] = (f"{new}.{convolution}", f"{old}_bn", f"{new}.{norm}")

    def take(name: str) -> Any:
        if not isinstance(blobs.get(name), np.ndarray):
            raise ValueError(f"there is no array {name}, so this is not Detectron's ResNet")
        return np.ascontiguousarray(blobs[name], dtype=np.float32)

    tensors = {}
    for old, (convolution, old_norm, norm) in convolutions.items():
        tensors[f"{convolution}.weight"] = take(f"{old}_w")
        scale, shift = take(f"{old_norm}_s"), take(f"{old_norm}_b")
        if f"{old}_b" in blobs:  # the model's convolutions have no bias of their own
            shift = shift + scale * take(f"{old}_b")
        tensors[f"{norm}.weight"], tensors[f"{norm}.bias"] = scale, shift
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pickle", type=Path)
    parser.add_argument("output", type=Path, help="such as R-50.safetensors")
    options = parser.parse_args()
    if options.output.resolve() == options.pickle.resolve():
        parser.error("the output would replace the pickle")
    try:
        tensors = rename(read_blobs(options.pickle))
        # "caffe2" means BGR input from 0 to 255, and the stride on a block's first convolution.
        options.output.write_bytes(save(tensors, metadata={"variant": "caffe2", "version": "1"}))
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(f"Wrote {len(tensors)} tensors to {options.output}")


if __name__ == "__main__":
    main()
