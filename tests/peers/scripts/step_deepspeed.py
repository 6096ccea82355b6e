"""Trains worker_cifar10's net with the real DeepSpeed, on the worker's first weights and batches.

Arguments: the data folder, the number of steps, and config files. Each config's steps and last
weights are written beside it.
"""

import json
import sys
from itertools import islice
from pathlib import Path

import deepspeed
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[2]))
from workers import cifar, reference

records = cifar.read_records(Path(sys.argv[1]), cifar.TRAIN_FILES)
for path in map(Path, sys.argv[3:]):
    torch.manual_seed(0)
    net = reference.Net()
    engine, optimizer, _, _ = deepspeed.initialize(
        model=net, model_parameters=net.parameters(), config=str(path)
    )
    steps = []
    batches = reference.endless_batches(len(records), engine.train_batch_size(), seed=0)
    for batch in islice(batches, int(sys.argv[2])):
        rate = optimizer.param_groups[0]["lr"]
        losses = []
        for part in np.array_split(batch, engine.gradient_accumulation_steps()):
            images, labels = reference.split(records[part])
            loss = torch.nn.functional.cross_entropy(engine(images), labels)
            losses.append(loss.item())
            engine.backward(loss)
            engine.step()
        steps.append({"loss": np.mean(losses), "learning_rate": rate})
    path.with_suffix(".steps").write_text(json.dumps(steps))
    np.savez(path.with_suffix(".npz"), **net.state_dict())
