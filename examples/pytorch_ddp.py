"""Fits a line with PyTorch DDP. It is written for torchrun, and knows nothing of dslaunch.

dslaunch --nproc-per-node 2 examples/pytorch_ddp.py
"""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")
    torch.manual_seed(dist.get_rank())

    line = torch.nn.Linear(1, 1).to(device)
    model = DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(100):
        x = torch.randn(16, 1, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), 3 * x + 2).backward()
        optimizer.step()

    print(
        f"rank {dist.get_rank()} of {dist.get_world_size()}: "
        f"y = {line.weight.item():.2f} x + {line.bias.item():.2f}"
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
