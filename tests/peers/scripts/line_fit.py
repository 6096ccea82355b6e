"""The problem that every framework's script trains on.

Each rank sees one input only, so its weights are right only if gradients crossed the ranks.
"""

import json

import torch

STEPS = 60
LEARNING_RATE = 0.2
WEIGHTS = torch.tensor([[2.0], [-3.0]])


def make_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Linear(2, 1, bias=False)


def batch(rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.eye(2)[rank : rank + 1]
    return inputs, inputs @ WEIGHTS


def report(rank: int, world_size: int, model: torch.nn.Module) -> None:
    weights = next(model.parameters()).flatten().tolist()
    print("result", json.dumps({"rank": rank, "world_size": world_size, "weights": weights}))
