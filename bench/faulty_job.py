"""A data-parallel job in which one rank goes wrong, or only pauses.

Arguments: KIND RANK STEP [BACKEND]. Variables: GROUP_TIMEOUT in seconds, and USE_DDP.
"""

import atexit
import contextlib
import ctypes
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset

kind, culprit, bad_step = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
backend = sys.argv[4] if len(sys.argv) > 4 else "gloo"
timeout = timedelta(seconds=float(os.environ.get("GROUP_TIMEOUT", 600)))
rank = int(os.environ["RANK"])
pause_seconds = 70 if bad_step % 5 == 0 else 25
uses_ddp = os.environ.get("USE_DDP") == "1"


def strikes(step: int, *kinds: str) -> bool:
    if (rank, step) != (culprit, bad_step) or kind not in kinds:
        return False
    print(f"{kind} at {time.time()}", flush=True)
    return True


class Samples(IterableDataset[torch.Tensor]):
    def __iter__(self) -> Iterator[torch.Tensor]:
        for step in itertools.count():
            if strikes(step, "stuck-loader"):
                threading.Event().wait()
            yield torch.randn(16, 64)


def go_wrong(step: int) -> None:
    if strikes(step, "exception", "exception-in-finally", "exception-then-stuck"):
        if kind == "exception-then-stuck":
            atexit.register(threading.Event().wait)
            atexit.register(dist.destroy_process_group)
        raise ValueError("a bad sample")
    if strikes(step, "abort"):
        os.abort()
    if strikes(step, "segfault"):
        ctypes.string_at(0)
    if strikes(step, "sigkill", "sigstop"):
        os.kill(os.getpid(), signal.Signals[kind.upper()])
    if strikes(step, "early-exit"):
        sys.exit(0)
    if strikes(step, "deadlock", "stuck-in-subgroup"):
        with (lock := threading.Lock()), lock:
            pass
    if strikes(step, "chatty-polling"):
        while True:
            print("waiting for the next shard", flush=True)
            time.sleep(0.5)
    if strikes(step, "endless-loop"):
        os.nice(10)  # Many jobs share the machine.
        while True:
            pass


def evaluate(model: torch.nn.Module, batch: torch.Tensor, end: float) -> None:
    with torch.no_grad():
        while time.monotonic() < end:
            model(batch)
            time.sleep(0.002)  # As for a GPU.


def pause(step: int, model: torch.nn.Module, batch: torch.Tensor) -> None:
    """Only the first says by its name what it does."""
    end = time.monotonic() + pause_seconds
    if strikes(step, "evaluation") or (kind, step) == ("evaluation-on-all", bad_step):
        evaluate(model, batch, end)
    if strikes(step, "computing", "others-finish"):
        os.nice(10)
        square = torch.ones(300, 300)
        while time.monotonic() < end:
            torch.mm(square, square)
    if strikes(step, "writing"):
        with tempfile.TemporaryFile() as file:
            while time.monotonic() < end:
                os.pwrite(file.fileno(), bytes(1 << 20), 0)
                time.sleep(0.1)
    if strikes(step, "subprocess"):
        feed = "while :; do head -c 1000000 /dev/zero; sleep 0.1; done"
        subprocess.run(["sh", "-c", f"timeout {pause_seconds} sh -c '{feed}' | cksum"], check=True)
    if strikes(step, "sleep") or (kind, step) == ("slow-first-step", 0):
        time.sleep(pause_seconds * (rank == culprit))


def pass_messages() -> None:
    """The culprit feeds the others, with no collective."""
    message = torch.ones(1)
    for _ in range(pause_seconds * 2):
        if rank != culprit:
            dist.recv(message, culprit)
            continue
        time.sleep(0.5)
        for peer in set(range(dist.get_world_size())) - {rank}:
            dist.send(message, peer)


def reduce_metrics(step: int, metrics: torch.Tensor) -> None:
    if strikes(step, "skipped-collective"):
        return
    if strikes(step, "other-collective"):
        dist.barrier()
    elif strikes(step, "other-size"):
        dist.all_reduce(metrics.repeat(2))
    elif strikes(step, "other-type"):
        dist.all_reduce(metrics.double())
    else:
        dist.all_reduce(metrics)


def descend(model: torch.nn.Module) -> None:
    for weight in model.parameters():
        assert weight.grad is not None
        if not uses_ddp:
            dist.all_reduce(weight.grad.div_(dist.get_world_size()))
        weight.data -= 0.01 * weight.grad
    model.zero_grad()


def train(device: torch.device) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8))
    model.to(device)
    forward = DistributedDataParallel(model) if uses_ddp else model
    torch.manual_seed(rank)
    # The culprit's partner waits for it here, and the rest for both in the next collective.
    pair = sorted({culprit, (culprit + 1) % dist.get_world_size()})
    subgroup = dist.new_group(pair, timeout) if kind == "stuck-in-subgroup" else None
    workers = int(kind == "stuck-loader" and rank == culprit)
    loader = iter(DataLoader(Samples(), batch_size=None, num_workers=workers))
    for step in range(bad_step + 10):
        batch = next(loader).to(device)
        go_wrong(step)
        pause(step, model, batch)
        if (kind, step) == ("others-finish", bad_step):
            return
        if (kind, step) == ("sends-only", bad_step):
            pass_messages()
        if subgroup is not None and rank in pair:
            dist.all_reduce(batch, group=subgroup)
        loss = forward(batch).square().mean()
        loss.backward()
        descend(model)
        reduce_metrics(step, loss.detach().repeat(64))
        print(f"step {step} loss {loss.item():.4f}", flush=True)
        time.sleep(0.05)


def main() -> None:
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if strikes(bad_step, "stuck-before-init"):
        threading.Event().wait()
    dist.init_process_group(backend, timeout=timeout)
    with contextlib.ExitStack() as clean_up:
        if kind == "exception-in-finally":
            clean_up.callback(dist.destroy_process_group)
        train(device)
        clean_up.pop_all()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
