"""An all-reduce loop in which one rank fails. Arguments: FAULT RANK STEP."""

import os
import signal
import sys

import torch
import torch.distributed as dist


def train(fault: str, culprit: int, last_step: int) -> None:
    gradients = torch.ones(10_000)
    for step in range(sys.maxsize):
        dist.all_reduce(gradients, dist.ReduceOp.MAX)
        if (dist.get_rank(), step) != (culprit, last_step):
            continue
        if fault == "abort":
            os.abort()
        if fault == "sigkill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise ValueError("a bad sample")


def main() -> None:
    fault, culprit, last_step = sys.argv[1:]
    dist.init_process_group("gloo")
    try:
        train(fault, int(culprit), int(last_step))
    finally:
        if fault == "finally":
            dist.destroy_process_group()


if __name__ == "__main__":
    main()
