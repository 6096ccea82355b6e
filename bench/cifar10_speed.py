"""Images a second of worker_cifar10 and of PyTorch DDP: the small net, batch 16, fp32, 2 ranks."""

import argparse
import re
import statistics
import sys
from pathlib import Path

from launch import HERE, launch

RANKS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data_batch_1.bin")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    worker = ["worker_cifar10", "--data", options.data, "--max-steps", options.steps]
    pytorch = [sys.executable, HERE / "cifar10_pytorch.py", options.data, options.steps]
    contenders: dict[str, tuple[list[object], dict[str, str]]] = {
        "worker_cifar10": (worker, {}),
        "worker_cifar10, Gloo alone": (worker, {"DSLAUNCH_SHARED_MEMORY": "0"}),
        "PyTorch DDP": (pytorch, {}),
        # The worker starts Gloo's threads so, which keeps them from preempting the training.
        "PyTorch DDP, SCHED_BATCH": (["chrt", "--batch", 0, *pytorch], {}),
    }
    rates: dict[str, list[int]] = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, (command, variables) in contenders.items():
            output = launch(RANKS, *command, variables=variables)
            rates[name] += map(int, re.findall(r"Throughput: (\d+)", output))

    medians = {name: statistics.median(rates[name]) for name in rates}
    best = max(median for name, median in medians.items() if name.startswith("PyTorch"))
    print("| | Images/s | Rounds | Against PyTorch's best |\n|---|---|---|---|")
    for name, median in medians.items():
        rounds = ", ".join(map(str, rates[name]))
        print(f"| {name} | {median:.0f} | {rounds} | {median / best:.2f} |")


if __name__ == "__main__":
    main()
