"""The engine and the real DeepSpeed, given the same config, weights and batches."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from workers import cifar
from workers.conftest import Worker
from workers.runs import assert_same_weights, train

STEPS = 20

# torch_adam spares DeepSpeed from compiling a kernel.
ADAM = {"lr": 1e-3, "betas": [0.8, 0.99], "weight_decay": 0.1, "torch_adam": True}
WARMUP = {"warmup_num_steps": 6, "total_num_steps": 17}
CONFIGS = {
    "adamw": {
        "optimizer": {"type": "Adam", "params": ADAM},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 10}},
        "gradient_accumulation_steps": 2,
    },
    "adam": {
        "optimizer": {"type": "Adam", "params": ADAM | {"adam_w_mode": False}},
        "scheduler": {"type": "WarmupCosineLR", "params": WARMUP | {"warmup_min_ratio": 0.1}},
        "gradient_clipping": 0,
    },
    "nesterov": {
        "optimizer": {"type": "SGD", "params": {"lr": 1, "momentum": 0.9, "nesterov": True}},
        "scheduler": {
            "type": "WarmupDecayLR",
            "params": WARMUP
            | {"warmup_type": "linear", "warmup_min_lr": 0.01, "warmup_max_lr": 0.1},
        },
        "gradient_clipping": 0.3,
    },
    "sgd": {
        "optimizer": {
            "type": "SGD",
            "params": {"lr": 0.05, "momentum": 0.5, "dampening": 0.2, "weight_decay": 0.01},
        },
    },
}


def test_each_step_has_deepspeeds_rate_and_loss(dslaunch, peers, port, tmp_path):
    data = tmp_path / cifar.FOLDER
    cifar.write_batch_files(data)
    paths = [
        dslaunch.write(f"{name}.json", json.dumps(config | {"train_batch_size": 16}))
        for name, config in CONFIGS.items()
    ]
    worker = Worker(dslaunch)
    script = Path(__file__).with_name("scripts") / "step_deepspeed.py"
    result = dslaunch.run("--master_port", port, script, data, STEPS, *paths, deadline=300)
    for buffer in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{port}_?"):
        buffer.unlink()
    assert result.code == 0, result.stderr

    start = cifar.read_weights(train(worker, "--max-steps", 0)[0])
    for path in paths:
        flags = ("--data", data, "--max-steps", STEPS, "--log-interval", 1)
        output, _ = train(worker, *flags, "--deepspeed_config", path, ranks=2)
        theirs = json.loads(path.with_suffix(".steps").read_text())
        for ours, expected in zip(cifar.read_metrics(output)[:-1], theirs, strict=True):
            assert ours["learning_rate"] == pytest.approx(expected["learning_rate"]), path.name
            assert ours["loss"] == pytest.approx(expected["loss"], rel=1e-4), path.name
        weights = dict(np.load(path.with_suffix(".npz")))
        assert_same_weights(cifar.read_weights(output), weights, start)
    shutil.rmtree(data)
