"""The ranks of watching.py. The argument is `calls` or `steps`."""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torchvision


def median_seconds(work: Callable[[], object], times: int) -> float:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def time_calls(depth: int) -> float:
    """The recorder notes every frame, and a training framework has a few dozen."""
    if depth > 0:
        return time_calls(depth - 1)
    value = torch.ones(1)
    return median_seconds(lambda: dist.all_reduce(value), 20_000)


def count_calls() -> int:
    dump = vars(torch._C._distributed_c10d)["_dump_fr_trace_json"]()
    return int(json.loads(dump)["entries"][-1]["record_id"])


def time_steps(steps: int) -> None:
    model = torch.nn.parallel.DistributedDataParallel(torchvision.models.resnet18(num_classes=10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images, labels = torch.rand(8, 3, 32, 32), torch.randint(10, (8,))

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    median_seconds(step, 5)
    before = count_calls()
    if dist.get_rank() == 0:
        print("warm")
    seconds = median_seconds(step, steps)
    calls = (count_calls() - before) / steps
    if dist.get_rank() == 0:
        print(json.dumps({"steps": steps, "seconds": seconds, "calls": calls}))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    if sys.argv[1] == "calls":
        print(time_calls(depth=30))
    else:
        time_steps(100)
    dist.destroy_process_group()
