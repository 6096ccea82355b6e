"""Injects faults into real PyTorch jobs, and counts how often each launcher names the right rank.

With --healthy the jobs only pause, and it counts dslaunch's false alarms. It fails on a false alarm
or a wrong name of dslaunch's.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
DSLAUNCH = Path(os.environ.get("DSLAUNCH_BUILD_DIR", HERE.parent / "build")) / "bin" / "dslaunch"
CRASHES = ("exception", "exception-in-finally", "exception-then-stuck", "abort", "segfault")
DEPARTURES = ("sigkill", "early-exit")
MISMATCHES = ("skipped-collective", "other-collective", "other-size", "other-type")
HANGS = ("stuck-loader", "deadlock", "chatty-polling", "endless-loop", "sigstop")
FAULTS = (*CRASHES, *DEPARTURES, *MISMATCHES, *HANGS, "stuck-in-subgroup", "stuck-before-init")
PAUSES = (
    *("evaluation", "evaluation-on-all", "computing", "writing", "subprocess"),
    *("sleep", "slow-first-step", "others-finish", "sends-only"),
)
# Without a timeout of PyTorch's own, torchrun would never end a hung job.
GROUP_TIMEOUT = 35
# DistributedDataParallel doubles a job's imports, so the rest average their gradients by hand.
DDP_SHARE = 0.25
ALARM = re.compile(r"dslaunch: (warning: )?(the job has stood still|ranks have waited).*")
NAMED_IN_ALARM = re.compile(r"\brank (\d+) (?:never called|is |has |disagrees|exited)")
LONGEST_RUN_SECONDS = 600


@dataclass
class Trial:
    kind: str
    culprit: int
    step: int
    has_ddp: bool


@dataclass
class Outcome:
    code: int
    log: str
    named: int | None = None
    alarms: str = ""
    seconds_to_alarm: float | None = None

    @property
    def names(self) -> set[int]:
        """The verdict's, and those of the alarms before it."""
        names = (self.named, *NAMED_IN_ALARM.findall(self.alarms))
        return {int(name) for name in names if name is not None}


def run(launcher: list[str], trial: Trial, ranks: int, **variables: str) -> Outcome:
    job = [str(HERE / "faulty_job.py"), trial.kind, str(trial.culprit), str(trial.step)]
    variables |= {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    variables["USE_DDP"] = str(int(trial.has_ddp))
    if trial.kind in FAULTS:
        variables["GROUP_TIMEOUT"] = str(GROUP_TIMEOUT)
    outcome, struck_at = Outcome(0, ""), None
    with subprocess.Popen(
        ["timeout", str(LONGEST_RUN_SECONDS), *launcher, "--nproc-per-node", str(ranks), *job],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            outcome.log += line
            if not struck_at and (struck := re.search(rf"{trial.kind} at ([\d.]+)", line)):
                struck_at = float(struck[1])
            if ALARM.match(line):
                if struck_at and not outcome.alarms:
                    outcome.seconds_to_alarm = time.time() - struck_at
                outcome.alarms += line
    outcome.code = process.returncode
    return outcome


def ask_dslaunch(trial: Trial, ranks: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        launcher = [str(DSLAUNCH), "--report", str(report)]
        outcome = run(launcher, trial, ranks, DSLAUNCH_JOBS_DIR=f"{folder}/jobs")
        outcome.named = (json.loads(report.read_text())["cause"] or {}).get("rank")
        return outcome


def ask_torchrun(trial: Trial, ranks: int) -> Outcome:
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    outcome = run([*torchrun, "--standalone", "--local-addr", "127.0.0.1"], trial, ranks)
    named = re.search(r"Root Cause.*?rank +: (\d+)", outcome.log, re.DOTALL)
    outcome.named = int(named[1]) if named else None
    return outcome


LAUNCHERS: dict[str, Callable[[Trial, int], Outcome]] = {
    "dslaunch": ask_dslaunch,
    "torchrun": ask_torchrun,
}


def score(results: list[tuple[Trial, Outcome]]) -> str:
    wrong = sum(bool(outcome.names - {trial.culprit}) for trial, outcome in results)
    right = sum(o.named == t.culprit and o.names == {t.culprit} for t, o in results)
    return f"{right} | {wrong} | {len(results) - right - wrong}"


def print_faults(results: dict[str, list[tuple[Trial, Outcome]]]) -> None:
    columns = [f"{name}: {column}" for name in results for column in ("right", "wrong", "none")]
    print(f"| Fault | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    for kind in (*FAULTS, "all"):
        rows = ([r for r in each if kind in (r[0].kind, "all")] for each in results.values())
        print(f"| {kind} | {' | '.join(map(score, rows))} |")
    stuck = [o for t, o in results.get("dslaunch", []) if t.kind in (*HANGS, "stuck-in-subgroup")]
    if delays := [o.seconds_to_alarm for o in stuck if o.seconds_to_alarm]:
        print(
            f"\n{len(delays)} of {len(stuck)} stuck ranks were announced with no flag, after "
            f"{statistics.median(delays):.1f} s (median), {max(delays):.1f} s at most."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--healthy", action="store_true")
    parser.add_argument("--trials", type=int, help="default: 200, or 100 if healthy")
    parser.add_argument("--kinds", nargs="+", choices=(*FAULTS, *PAUSES))
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS, default=list(LAUNCHERS))
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=4, help="how many jobs share the machine")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    kinds = options.kinds or (PAUSES if options.healthy else FAULTS)
    chance = random.Random(options.seed)
    trials = [
        Trial(
            kind=kinds[number % len(kinds)],
            culprit=chance.randrange(options.ranks),
            step=chance.randrange(1, 60),
            has_ddp=chance.random() < DDP_SHARE,
        )
        for number in range(options.trials or (100 if options.healthy else 200))
    ]

    def conduct(launcher: str, trial: Trial) -> tuple[Trial, Outcome]:
        outcome = LAUNCHERS[launcher](trial, options.ranks)
        print(f"{launcher}: {trial}: {outcome.names or 'no name'}", file=sys.stderr, flush=True)
        is_right = outcome.named == trial.culprit and len(outcome.names) == 1
        is_quiet = outcome.code == 0 and not outcome.alarms
        if launcher == "dslaunch" and not (is_quiet if options.healthy else is_right):
            print(outcome.log[outcome.log.find("dslaunch: ") :], file=sys.stderr, flush=True)
        return trial, outcome

    with ThreadPoolExecutor(options.at_once) as pool:
        results = {
            launcher: list(pool.map(conduct, [launcher] * len(trials), trials))
            for launcher in (["dslaunch"] if options.healthy else options.launchers)
        }
    if not options.healthy:
        print_faults(results)
        sys.exit(any(o.names - {t.culprit} for t, o in results.get("dslaunch", [])))
    outcomes = [outcome for _, outcome in results["dslaunch"]]
    alarms, failures = sum(bool(o.alarms) for o in outcomes), sum(o.code != 0 for o in outcomes)
    print(f"{len(outcomes)} healthy jobs: {alarms} false alarms, {failures} did not succeed.")
    sys.exit(alarms + failures > 0)


if __name__ == "__main__":
    main()
