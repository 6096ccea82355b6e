"""Steps/s of worker_ddp and of the same training step under PyTorch DDP, taking turns on CPUs."""

import argparse
import re
import statistics
import sys
import tempfile

from launch import HERE, KEEP_FREED_MEMORY, launch

TARGET = 1.15


def measure(program: list[str], ranks: int) -> list[float]:
    """The rate of each logged stretch but the first, which warms up."""
    with tempfile.TemporaryDirectory() as folder:
        saving = ["--output-dir", folder] if program[0] == "worker_ddp" else []
        output = launch(ranks, *program, *saving, variables=KEEP_FREED_MEMORY)
    return [float(rate) for rate in re.findall(r"\] step .* ([\d.]+) steps/s", output)[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=["small", "full"], default="small")
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--batch-size", type=int, default=32, help="over all ranks")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stretch", type=int, default=5, help="steps timed at once, 3 a round")
    options = parser.parse_args()
    if options.batch_size % options.ranks:
        parser.error("--ranks must divide --batch-size")

    flags = [
        f"--preset={options.preset}",
        f"--dtype={options.dtype}",
        f"--batch-size={options.batch_size}",
        f"--total-steps={4 * options.stretch}",
        f"--log-interval={options.stretch}",
    ]
    pytorch = [str(HERE / "flow_matching_pytorch.py"), *flags]
    programs = {
        "worker_ddp": ["worker_ddp", "--demo", "--eval-images=0", "--grid-side=0", *flags],
        "PyTorch DDP": pytorch,
        "PyTorch DDP, channels-last": [*pytorch, "--channels-last"],
    }
    rates: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(options.rounds):
        for name, program in programs.items():
            rates[name] += measure(program, options.ranks)

    for name, values in rates.items():
        spread = f"{min(values):.3f} to {max(values):.3f}"
        print(f"{name:28}{statistics.median(values):.3f} steps/s ({spread})")
    ours, *theirs = map(statistics.median, rates.values())
    ratio = ours / max(theirs)
    print(f"worker_ddp is {ratio:.2f} times the faster PyTorch; the target is {TARGET}")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
