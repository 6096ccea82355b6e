"""A rank of cifar10_speed.py's baseline: worker_cifar10's recipe under a well-tuned PyTorch DDP."""

import math
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

BATCH_SIZE = 16
UNTIMED_STEPS = 50


def read_training_set(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    files = sorted(folder.rglob("data_batch_?.bin"))
    raw = bytearray(b"".join(file.read_bytes() for file in files))
    records = torch.frombuffer(raw, dtype=torch.uint8).view(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).div(127.5).sub_(1), records[:, 0].long()


def main() -> None:
    dist.init_process_group("gloo")
    images, labels = read_training_set(Path(sys.argv[1]))
    steps = int(sys.argv[2])

    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    model = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    parameters = list(net.parameters())
    optimizer = torch.optim.AdamW(parameters, betas=(0.8, 0.999), weight_decay=3e-7, fused=True)
    batches = torch.randperm(len(images)).view(-1, BATCH_SIZE)
    shares = batches[:, dist.get_rank() :: dist.get_world_size()].contiguous()

    start = time.perf_counter()
    for step in range(UNTIMED_STEPS + steps):
        if step == UNTIMED_STEPS:
            start = time.perf_counter()
        share = shares[step % len(shares)]
        logits = model(images.index_select(0, share))
        nn.functional.cross_entropy(logits, labels[share]).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.param_groups[0]["lr"] = 1e-3 * min(1, math.log(max(1, step), 1000))
        optimizer.step()
        optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"Throughput: {steps * BATCH_SIZE / (time.perf_counter() - start):.0f} images/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
