"""Each rank's peak resident memory under each ZeRO stage, for examples/own_model.cc with AdamW."""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from launch import BUILD, launch

# Stands between the launcher and a rank, to ask the kernel for the rank's peak.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("peak", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def peaks_in_mib(ranks: int, stage: int, width: int, depth: int) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "ds_config.json")
        config.write_text(json.dumps({"zero_optimization": {"stage": stage}}))
        output = launch(
            ranks,
            *(sys.executable, "-c", METER, BUILD / "examples/own_model", "--steps", 3),
            *("--width", width, "--depth", depth, "--deepspeed_config", config),
        )
    return [int(peak) for _, peak in sorted(re.findall(r"rank +(\d+)\] peak (\d+)", output))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--depth", type=int, default=96)
    options = parser.parse_args()

    width, depth = options.width, options.depth
    print(f"{depth * (width + 1) * width + 4 * width + 1:,} parameters on {options.ranks} ranks")
    print("| Stage | Each rank's peak, MiB |\n|---|---|")
    print(f"| next to no model | {peaks_in_mib(options.ranks, 0, 1, 0)} |")
    for stage in range(4):
        print(f"| {stage} | {peaks_in_mib(options.ranks, stage, width, depth)} |", flush=True)


if __name__ == "__main__":
    main()
