"""Injects failures into real Gloo jobs, and counts how often each launcher names the right rank."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
DSLAUNCH = Path(os.environ.get("DSLAUNCH_BUILD_DIR", HERE.parent / "build")) / "bin" / "dslaunch"
FAULTS = ("exception", "finally", "abort", "sigkill")


def run(command: list[str]) -> str:
    environment = os.environ | {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    ).stderr


def ask_dslaunch(job: list[str]) -> int | None:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        run(
            [
                "env",
                f"DSLAUNCH_JOBS_DIR={folder}/jobs",
                str(DSLAUNCH),
                "--report",
                str(report),
                *job,
            ]
        )
        rank: int | None = json.loads(report.read_text())["cause"]["rank"]
        return rank


def ask_torchrun(job: list[str]) -> int | None:
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    summary = run([*torchrun, "--standalone", "--local-addr", "127.0.0.1", *job])
    named = re.search(r"Root Cause.*?rank +: (\d+)", summary, re.DOTALL)
    return int(named[1]) if named else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    launchers = {"dslaunch": ask_dslaunch, "torchrun": ask_torchrun}
    chance = random.Random(options.seed)
    tried: Counter[str] = Counter()
    right: Counter[tuple[str, str]] = Counter()
    for trial in range(options.trials):
        fault = FAULTS[trial % len(FAULTS)]
        culprit = chance.randrange(options.ranks)
        job = ["--nproc-per-node", str(options.ranks), str(HERE / "failing_gloo_job.py")]
        job += [fault, str(culprit), str(chance.randrange(50))]
        named = {launcher: ask(job) for launcher, ask in launchers.items()}
        print(f"{trial + 1}: {fault} on rank {culprit}: {named}", file=sys.stderr, flush=True)
        for row in (fault, "all"):
            tried[row] += 1
            right.update((row, launcher) for launcher in launchers if named[launcher] == culprit)

    print(f"| Fault | {' | '.join(launchers)} |\n|---|---|---|")
    for row in (*FAULTS, "all"):
        scores = (f"{right[row, launcher]} of {tried[row]}" for launcher in launchers)
        print(f"| {row} | {' | '.join(scores)} |")


if __name__ == "__main__":
    main()
