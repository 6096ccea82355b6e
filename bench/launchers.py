"""Runs dslaunch beside torchrun, deepspeed, Open MPI and MPICH's Hydra, and prints the table."""

import argparse
import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import trials
from contenders import CONTENDERS, Contender

Trial = Callable[[Contender, Path], trials.Figures]
Samples = dict[tuple[str, str], list[float]]  # By row and launcher.

TRIALS: dict[str, Trial] = {
    "start": partial(trials.start_and_reap, ranks=8),
    "many": partial(trials.start_and_reap, ranks=256),
    "fail": trials.fail,
    "restart": trials.restart,
    "lines": trials.print_to_file,
    "piped": trials.print_to_pipe,
    "idle": trials.idle,
}

# A launcher that is quick is measured again and again for this long in each round.
TURN_SECONDS = 1
# A run of these fills a turn, and their times scatter, so they get more turns.
TURNS = {"lines": 2, "piped": 2}

ROWS = {
    "start 8": ("Start and reap 8 no-op ranks", " ms"),
    "start 256": ("The same, 256 ranks", " ms"),
    "fail": ("One of 8 ranks fails, until the job is gone", " ms"),
    "restart": ("The same, until all 8 run again", " ms"),
    "lines": ("2,000,000 tagged lines from 8 ranks, to a file", " ms"),
    "piped": ("The same, to a pipe", " ms"),
    "torn": ("Lines torn or lost, in the worst run", ""),
    "rss": ("Memory of all its processes, 8 ranks (RSS)", " MB"),
    "pss": ("The same, shared pages divided (PSS)", " MB"),
    "idle": ("Share of a core when idle", "%"),
}

# dslaunch's row, the peer and its row, and the largest ratio that we aim for.
AIMS = (
    ("start 8", "Open MPI", "start 8", 1 / 2),
    ("start 256", "Hydra", "start 256", 1),
    ("fail", "Open MPI", "fail", 1 / 10),
    ("restart", "torchrun", "restart", 1 / 5),
    ("lines", "Hydra", "lines", 1 / 6),
    ("piped", "Hydra", "piped", 1 / 3),
    ("rss", "torchrun", "rss", 1 / 4),
)
CEILINGS = {"torn": 0, "idle": 0.5}


def take_turn(trial: Trial, who: Contender, samples: Samples) -> None:
    ends_at = time.monotonic() + TURN_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        while figures := trial(who, Path(folder)):
            for row, figure in figures.items():
                samples[row, who.name].append(figure)
            if time.monotonic() > ends_at:
                return


def summarise(row: str, figures: list[float]) -> float:
    """Of the runs that ended."""
    ended = [figure for figure in figures if figure != math.inf] or [math.nan]
    return max(ended) if row == "torn" else statistics.median(ended)


def format_cell(row: str, figures: list[float]) -> str:
    if not figures:
        return ""
    hangs = figures.count(math.inf)
    if hangs == len(figures):
        return "does not end"
    figure = summarise(row, figures)
    digits = 2 if row == "idle" else 1 if figure < 10 and row != "torn" else 0
    note = f" ({hangs} of {len(figures)} hung)" if hangs else ""
    return f"{figure:,.{digits}f}{ROWS[row][1]}{note}"


def print_table(contenders: list[Contender], samples: Samples) -> None:
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{who.name} {who.version(Path(folder))}" for who in contenders]
    print(f"| | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for row, (title, _) in ROWS.items():
        cells = [format_cell(row, samples[row, who.name]) for who in contenders]
        if any(cells):
            print(f"| {title} | {' | '.join(cells)} |")


def describe_spread(figures: list[float]) -> str:
    return f"{len(figures)} runs, {min(figures):,.1f} to {max(figures):,.1f}"


def print_aims(samples: Samples) -> None:
    print()
    for row, peer, peer_row, aim in AIMS:
        ours, theirs = samples[row, "dslaunch"], samples[peer_row, peer]
        if ours and theirs:
            ratio = summarise(row, ours) / summarise(row, theirs)
            verdict = "met" if ratio <= aim and math.inf not in ours else "MISSED"
            print(
                f"{row}: {ratio:.3f} of {peer}'s, for an aim of {aim:.3f}: {verdict} "
                f"({describe_spread(ours)}; its {describe_spread(theirs)})"
            )
    for row, ceiling in CEILINGS.items():
        if ours := samples[row, "dslaunch"]:
            verdict = "met" if max(ours) <= ceiling else "MISSED"
            print(f"{row}: {max(ours):.2f} at worst, for an aim of {ceiling}: {verdict}")


def main() -> None:
    names = [who.name for who in CONTENDERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--launchers", nargs="+", choices=names, default=names)
    parser.add_argument("--dslaunch", type=Path, help="an installed command, in place of the build")
    options = parser.parse_args()

    contenders = [who for who in CONTENDERS if who.name in options.launchers]
    if options.dslaunch:
        installed = options.dslaunch.absolute()
        if not installed.is_file():
            parser.error(f"--dslaunch: there is no {installed}")
        contenders = [
            replace(who, program=installed) if who.name == "dslaunch" else who for who in contenders
        ]
    print(f"load average {os.getloadavg()[0]:.2f}, {os.cpu_count()} cores", file=sys.stderr)
    for who in contenders:  # So that none is timed while it is read from disk.
        take_turn(TRIALS["start"], who, defaultdict(list))
    samples: Samples = defaultdict(list)
    for number in range(1, options.rounds + 1):
        for name in options.trials:
            print(f"round {number}: {name}", file=sys.stderr, flush=True)
            for _ in range(TURNS.get(name, 1)):
                for who in random.sample(contenders, len(contenders)):
                    take_turn(TRIALS[name], who, samples)
    print_table(contenders, samples)
    print_aims(samples)


if __name__ == "__main__":
    main()
