"""How soon a DDP job trains again after a fault, under dslaunch and under torchrun.

Three jobs run for the same time: an undisturbed one, and one under each launcher that gets a fault
at fixed intervals, a killed rank and an exception in turn. By default each step mostly waits, as
for a GPU, and the three run at once. With --device-wait 0 they compute, and run one after another.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from findings import Finding, conclude
from processes import kill_family

HERE = Path(__file__).resolve().parent
DSLAUNCH = Path(os.environ.get("DSLAUNCH_BUILD_DIR", HERE.parent / "build")) / "bin" / "dslaunch"
LAUNCHERS = {
    "dslaunch": [str(DSLAUNCH)],
    "torchrun": [sys.executable, "-m", "torch.distributed.run", "--standalone"],
}
FAULTS = ("killed rank", "exception")
RANKS = 2
PATIENCE = 120


class Step(NamedTuple):
    pid: int
    number: int
    time: float


class Job:
    def __init__(self, launcher: str, folder: Path, options: argparse.Namespace) -> None:
        self.folder = folder
        self.recoveries: dict[str, list[float]] = {fault: [] for fault in FAULTS}
        self.steps_gained = 0
        self._steps: list[list[Step]] = [[] for _ in range(RANKS)]
        self._offsets = [0] * RANKS
        folder.mkdir()
        flags = ["--nproc-per-node", str(RANKS), "--max-restarts", "1000"]
        arguments = [str(folder), f"--checkpoint-every={options.checkpoint_every}"]
        if options.device_wait:
            arguments += [f"--device-wait={options.device_wait}", "--batch=4"]
        variables = {"PYTHON_EXEC": sys.executable, "OMP_NUM_THREADS": "1"}
        if launcher == "dslaunch":
            flags += ["--report", str(folder / "report.json")]
            variables["DSLAUNCH_JOBS_DIR"] = str(folder / "jobs")
        if options.report_progress:
            arguments.append("--report-progress")
            # As if it were installed, and not one of the user's own modules.
            (folder / "site-packages").symlink_to(HERE.parent / "python")
            variables["PYTHONPATH"] = str(folder / "site-packages")
        # With the store that it shares between attempts, Gloo's ranks can find the last attempt's
        # addresses there, and fail again.
        variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*LAUNCHERS[launcher], *flags, HERE / "recovering_job.py", *arguments],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def steps(self, rank: int) -> list[Step]:
        with contextlib.suppress(FileNotFoundError), (self.folder / f"steps-{rank}").open() as log:
            log.seek(self._offsets[rank])
            text = log.read()
            text = text[: text.rfind("\n") + 1]
            self._offsets[rank] += len(text)
            for pid, number, at in map(str.split, text.splitlines()):
                self._steps[rank].append(Step(int(pid), int(number), float(at)))
        return self._steps[rank]

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the job does not step:\n{(self.folder / 'output').read_text()[-4000:]}")
            time.sleep(0.1)

    def recover_from(self, fault: str, rank: int) -> float:
        """The seconds from the fault until every rank has finished a step in a new process."""
        old = [self.steps(each)[-1].pid for each in range(RANKS)]
        counts = [len(self.steps(each)) for each in range(RANKS)]
        began = time.monotonic()
        if fault == "exception":
            (self.folder / f"raise-{rank}").touch()
        else:
            os.kill(old[rank], signal.SIGKILL)
        self.wait_until(lambda: all(self.steps(each)[-1].pid != old[each] for each in range(RANKS)))
        if fault == "exception":
            began = float((self.folder / "raised-at").read_text())
        firsts = (
            next(step.time for step in self.steps(each)[counts[each] :] if step.pid != old[each])
            for each in range(RANKS)
        )
        return max(firsts) - began

    def train(self, began: float, seconds: float, fault_times: list[float]) -> None:
        """The times of the faults count from `began`."""
        for number, offset in enumerate(fault_times):
            sleep_until(began + offset)
            fault = FAULTS[number % len(FAULTS)]
            self.recoveries[fault].append(self.recover_from(fault, number // len(FAULTS) % RANKS))
        sleep_until(began + seconds)
        self.steps_gained = self.reached_by(began + seconds) - self.reached_by(began)

    def reached_by(self, moment: float) -> int:
        return [step.number for step in self.steps(0) if step.time <= moment][-1]

    def await_first_steps(self) -> None:
        self.wait_until(lambda: all(self.steps(rank) for rank in range(RANKS)))

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            kill_family(self.process.pid)

    def weights(self) -> dict[int, str]:
        """The digests of its checkpoints' weights. The latest may have been cut short."""
        files = {int(file.name.partition("-")[2]): file for file in self.folder.glob("weights-*")}
        return {step: files[step].read_text() for step in sorted(files)[:-1]}


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def run_jobs(names: list[str], folder: Path, options: argparse.Namespace) -> dict[str, Job]:
    """All at once. The launchers' faults alternate, so that neither recovers during the other's."""
    seconds = options.minutes * 60
    numbers = range(int(seconds / options.interval))
    fault_times = {
        "undisturbed": [],
        "dslaunch": [(number + 0.75) * options.interval for number in numbers],
        "torchrun": [(number + 0.25) * options.interval for number in numbers],
    }
    jobs = {}
    with ThreadPoolExecutor(len(names)) as pool, contextlib.ExitStack() as running:
        for name in names:
            jobs[name] = Job(name if name in LAUNCHERS else "dslaunch", folder / name, options)
            running.callback(jobs[name].stop)
        for job in jobs.values():
            job.await_first_steps()
        began = time.monotonic()
        list(pool.map(lambda name: jobs[name].train(began, seconds, fault_times[name]), names))
    return jobs


def compare_recoveries(jobs: dict[str, Job]) -> Iterator[Finding]:
    print(f"\n| Seconds to step again: median (range) | {' | '.join(LAUNCHERS)} |\n|---|---|---|")
    for fault in FAULTS:
        ours, theirs = (jobs[launcher].recoveries[fault] for launcher in LAUNCHERS)
        cells = (
            f"{statistics.median(s):.2f} ({min(s):.2f} to {max(s):.2f})" for s in (ours, theirs)
        )
        print(f"| {fault}, {len(ours)} times | {' | '.join(cells)} |")
        ratio = statistics.median(ours) / statistics.median(theirs)
        yield Finding(f"Recovery over torchrun's: {fault}", f"{ratio:.3f}", "0.1", ratio <= 0.1)


def compare_steps(jobs: dict[str, Job], options: argparse.Namespace) -> Iterator[Finding]:
    shares = {name: jobs[name].steps_gained / jobs["undisturbed"].steps_gained for name in jobs}
    print(f"\n| {options.minutes:g} minutes | Steps | Share |\n|---|---|---|")
    for name, job in jobs.items():
        print(f"| {name} | {job.steps_gained} | {shares[name]:.1%} |")
    is_as_stated = options.minutes >= 10 and options.interval == 30
    met = shares["dslaunch"] >= 0.97 if is_as_stated else None
    yield Finding("Share of an undisturbed job's steps", f"{shares['dslaunch']:.1%}", "97%", met)
    ours, calm = jobs["dslaunch"].weights(), jobs["undisturbed"].weights()
    last = max(ours.keys() & calm.keys())
    equal = ours[last] == calm[last]
    yield Finding(f"Weights at step {last}", "equal" if equal else "different", "equal", equal)


def compare_report(job: Job) -> None:
    """Sets what dslaunch reports beside rank 0's own log of its steps."""
    report = json.loads((job.folder / "report.json").read_text())
    attempts = [list(steps) for _, steps in itertools.groupby(job.steps(0), lambda step: step.pid)]
    stopped = lost = 0.0
    repeated = 0
    for before, after in itertools.pairwise(attempts):
        kept = [step for step in before if step.number < after[0].number]
        stopped += after[0].time - before[-1].time
        lost += after[0].time - (kept[-1] if kept else before[0]).time
        repeated += len(before) - len(kept)
    trained = attempts[-1][-1].time - attempts[0][0].time - lost
    history, training = report["history"], report["training"]
    counts = [attempt["repeated_steps"] for attempt in history[:-1]]
    bound = "at most " if training["is_upper_bound"] else ""
    print("\n| dslaunch's accounting | Its report | The step log |\n|---|---|---|")
    print(
        f"| Seconds lost | {sum(attempt['lost_seconds'] for attempt in history):.2f} "
        f"| {lost:.2f}, or {stopped:.2f} without the repeated steps |\n"
        f"| Repeated steps | {'unknown' if None in counts else sum(counts)} | {repeated} |\n"
        f"| Share spent training | {bound}{training['share']:.1%} "
        f"| {trained / report['seconds']:.1%} |"
    )
    warm = sum(attempt["warm_ranks"] for attempt in history)
    print(f"\n{warm} of {RANKS * (len(history) - 1)} restarted ranks were standbys.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="of each job")
    parser.add_argument("--interval", type=float, default=30, help="seconds between faults")
    parser.add_argument("--device-wait", type=float, default=0.05, help="seconds in each step")
    parser.add_argument("--checkpoint-every", type=int, default=10, metavar="STEPS")
    parser.add_argument("--report-progress", action="store_true", help="the job tells its steps")
    parser.add_argument("--json", type=Path, help="a file for the findings")
    options = parser.parse_args()
    if options.minutes * 60 < len(FAULTS) * options.interval:
        parser.error("--minutes must leave time for two faults")
    names = ["undisturbed", *LAUNCHERS]
    if options.device_wait:
        groups = [names]
        print(f"Each step waits {options.device_wait:g} s as for a device; the jobs run at once.")
    else:
        groups = [[name] for name in names]
        print("The steps only compute; the jobs run one after another.")
    print(f"Each saves every {options.checkpoint_every} steps.", end=" ")
    print(f"A fault comes every {options.interval:g} s.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        jobs: dict[str, Job] = {}
        for group in groups:
            jobs |= run_jobs(group, Path(folder), options)
        findings = [*compare_recoveries(jobs), *compare_steps(jobs, options)]
        compare_report(jobs["dslaunch"])
    conclude(findings, options)


if __name__ == "__main__":
    main()
