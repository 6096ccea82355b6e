"""An ordinary DDP job that resumes from its checkpoint, and logs the time of each step.

Usage: recovering_job.py FOLDER. Rank N raises an exception when it finds FOLDER/raise-N.
"""

import argparse
import hashlib
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision


def raise_if_told(folder: Path, rank: int) -> None:
    order = folder / f"raise-{rank}"
    if order.exists():
        order.unlink()
        (folder / "raised-at").write_text(str(time.monotonic()))
        raise RuntimeError("a planned fault")


def make_batch(step: int, rank: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(step * 1000 + rank)
    images = torch.rand(size, 3, 32, 32, generator=generator)
    normalize = torchvision.transforms.Normalize([0.5] * 3, [0.25] * 3)
    return normalize(images), torch.randint(10, (size,), generator=generator)


def digest(model: torch.nn.Module) -> str:
    values = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(values.numpy().tobytes()).hexdigest()


def report_progress(step: int) -> None:
    import dslaunch

    dslaunch.report_progress(step)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=10**9)
    parser.add_argument("--checkpoint-every", type=int, default=10)
    parser.add_argument("--pause-at", type=int, help="a step at which to wait for FOLDER/go-on")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--device-wait", type=float, default=0, help="seconds that a step sleeps")
    parser.add_argument("--report-progress", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    folder: Path = options.folder
    folder.mkdir(exist_ok=True)

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torchvision.ops.Conv2dNormActivation(3, 32, stride=2, norm_layer=None),
        torchvision.ops.Conv2dNormActivation(32, 64, stride=2, norm_layer=None),
        torch.nn.Flatten(),
        torch.nn.Linear(64 * 8 * 8, 10),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    checkpoint = folder / "checkpoint.pt"
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    with (folder / f"steps-{rank}").open("a", buffering=1) as log:
        for step in range(done + 1, options.steps + 1):
            raise_if_told(folder, rank)
            while step == options.pause_at and not (folder / "go-on").exists():
                raise_if_told(folder, rank)
                time.sleep(0.01)
            images, labels = make_batch(step, rank, options.batch)
            time.sleep(options.device_wait)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(images), labels).backward()
            optimizer.step()
            log.write(f"{os.getpid()} {step} {time.monotonic()}\n")
            if options.report_progress:
                report_progress(step)
            if rank == 0 and (step % options.checkpoint_every == 0 or step == options.steps):
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(state | {"step": step}, folder / "draft.pt")
                (folder / f"weights-{step}").write_text(digest(model))
                (folder / "draft.pt").replace(checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
