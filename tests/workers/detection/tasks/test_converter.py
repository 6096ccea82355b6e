"""scripts/convert_r50.py, on made-up weights under Detectron's names."""

import pickle
import sys
from fractions import Fraction

import numpy as np
import pytest
from safetensors import safe_open
from support.jobs import ROOT

from workers.detection.tasks.archives import write_tiny_coco


def thin_resnet(width=8):
    random = np.random.default_rng(0)
    blobs = {"fc1000_w": np.zeros((10, 32 * width), np.float32)}

    def add(name, inputs, outputs, side, norm=None):
        filters = random.normal(0, 0.02, (outputs, inputs, side, side))
        blobs[f"{name}_w"] = blobs[f"{name}_w_momentum"] = filters.astype(np.float32)
        for part in "sb":
            blobs[f"{norm or name}_bn_{part}"] = random.random(outputs, np.float32)

    add("conv1", 3, width, 7, "res_conv1")
    inputs = width
    for stage, blocks in zip((2, 3, 4, 5), (3, 4, 6, 3), strict=True):
        inner = width << (stage - 2)
        add(f"res{stage}_0_branch1", inputs, 4 * inner, 1)
        for block in range(blocks):
            add(f"res{stage}_{block}_branch2a", inputs, inner, 1)
            add(f"res{stage}_{block}_branch2b", inner, inner, 3)
            add(f"res{stage}_{block}_branch2c", inner, 4 * inner, 1)
            inputs = 4 * inner
    return blobs


def convert(dslaunch, pickled):
    (dslaunch.folder / "R-50.pkl").write_bytes(pickled)
    script = [sys.executable, "-I", ROOT / "scripts" / "convert_r50.py"]
    return dslaunch.run("R-50.pkl", "R-50.safetensors", command=script)


def test_the_worker_trains_from_converted_weights(worker, dslaunch, tmp_path):
    blobs = thin_resnet()
    blobs["conv1_b"] = np.ones(8, np.float32)
    assert convert(dslaunch, pickle.dumps({"blobs": blobs}, protocol=2)).code == 0

    with safe_open(tmp_path / "R-50.safetensors", "np") as file:
        assert file.metadata()["variant"] == "caffe2"
        assert len(file.keys()) == 3 * 53
        for name, expected in {
            "conv1.weight": blobs["conv1_w"],
            "bn1.bias": blobs["res_conv1_bn_b"] + blobs["res_conv1_bn_s"],
            "layer1.0.downsample.0.weight": blobs["res2_0_branch1_w"],
            "layer2.0.downsample.1.weight": blobs["res3_0_branch1_bn_s"],
            "layer3.5.conv2.weight": blobs["res4_5_branch2b_w"],
            "layer4.2.bn3.bias": blobs["res5_2_branch2c_bn_b"],
        }.items():
            assert np.array_equal(file.get_tensor(name), expected)

    write_tiny_coco(tmp_path / "data")
    result = worker.succeed(
        *("--data", "data", "--backbone-weights", "R-50.safetensors", "--preset", "small"),
        *("--min-size", 64, "--max-size", 64, "--max-iter", 1),
    )
    assert "ResNet-50" in result.stdout


@pytest.mark.parametrize(
    ("pickled", "words"),
    [
        (pickle.dumps({"conv1_w": Fraction(1, 2)}), "asks for fractions.Fraction"),
        (pickle.dumps({"conv1_w": np.zeros(1)}, protocol=5), "no array res_conv1_bn_s"),
        (b"<html>", "R-50.pkl is not a pickle of arrays"),
    ],
    ids=["an object", "incomplete", "a web page"],
)
def test_other_files_are_refused(dslaunch, tmp_path, pickled, words):
    result = convert(dslaunch, pickled)
    assert (result.code, words in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "R-50.safetensors").exists()
