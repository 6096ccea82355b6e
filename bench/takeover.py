"""Kills a job's coordinator, loses its machine or cuts it off, each at a random moment.

The jobs run over ssh or daemons on the tests' cluster of namespaces, with or without a shared home
folder, and with or without ranks beside the coordinator. Each restarts once by itself, and some
must end in failure. It needs root.
"""

import argparse
import json
import queue
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))
from cluster.bed import Cluster  # noqa: E402
from cluster.ways import share_key, start_daemon  # noqa: E402

FAULTS = ("coordinator killed", "its machine lost", "its machine cut off")
FLAWS = ("wrong ending", "hang", "orphan", "split job", "lost or doubled line")
HEARTBEAT_TIMEOUT = 4
PATIENCE = 60
LAST_LINE = 40

# Each line also goes to a file that all ranks share, which says what really ran, and in what order.
RANK = f"""
exec 3<> <(:) 4>>"$1/witness"
for ((n = 1; n <= {LAST_LINE}; n++)); do
  echo "line $DSLAUNCH_ATTEMPT $RANK $n"
  echo "line $DSLAUNCH_ATTEMPT $RANK $n $HOSTNAME" >&4
  [[ "$DSLAUNCH_ATTEMPT $RANK $n" == "1 1 20" ]] && exit 3
  read -rt 0.04 -u 3
done
exit $((RANK == 1 ? $2 : 0))
"""
RUNNING_SECONDS = 2.7

Lines = dict[tuple[int, int], list[int]]


class Flaw(Exception):
    """Its arguments are one of FLAWS, and the details."""


def require(holds: object, flaw: str, details: object) -> None:
    if not holds:
        raise Flaw(flaw, details)


def numbered_lines(text: str) -> Lines:
    lines: Lines = defaultdict(list)
    for attempt, rank, number in re.findall(r"line (\d+) (\d+) (\d+)", text):
        lines[int(attempt), int(rank)].append(int(number))
    return lines


@dataclass
class Outcome:
    fault: str
    flaw: str = ""
    had_begun: bool = False
    was_taken_over: bool = False


class Trial:
    def __init__(self, cluster: Any, seed: int, chance: random.Random) -> None:
        self.cluster = cluster
        self.chance = chance
        self.outcome = Outcome(FAULTS[seed % len(FAULTS)])
        self.folder: Path = Path(tempfile.mkdtemp(dir=cluster.shared))
        self.status = chance.choice((0, 0, 0, 7))
        self.has_own_ranks = chance.random() < 0.4
        self.home = cluster.nodes[0] if self.has_own_ranks else cluster.login
        shares_home = chance.random() < 0.5
        self.jobs = self.folder / "jobs" if shares_home else Path(f"/tmp/jobs-{self.folder.name}")
        self.uses_ssh = chance.random() < 0.3

    def __str__(self) -> str:
        return f"from {self.home.name}, {'ssh' if self.uses_ssh else 'daemons'}, in {self.jobs}"

    def start(self, *args: object) -> Any:
        return self.home.start(*args, env={"DSLAUNCH_JOBS_DIR": str(self.jobs)})

    def launch(self) -> Any:
        hosts = self.folder / "hosts"
        names = [node.name if self.uses_ssh else node.address for node in self.cluster.nodes]
        hosts.write_text("".join(f"{name} slots=1\n" for name in names))
        return self.start(
            *("--detach", "--hostfile", hosts, "--launcher", "ssh" if self.uses_ssh else "daemon"),
            *("--spares", int(self.has_own_ranks), "--max-restarts", 1, "--no-restart-on", 7),
            *("--heartbeat-timeout", HEARTBEAT_TIMEOUT, "--start-timeout", 3 * HEARTBEAT_TIMEOUT),
            *("--report", self.folder / "report.json", "--log-dir", self.folder / "logs"),
            *("bash", "-c", RANK, "rank", self.folder, self.status),
        )

    def inject(self, caller: Any) -> bool:
        """Returns False if there was no coordinator at that moment."""
        if self.chance.random() < 0.12:
            time.sleep(self.chance.random() * 0.6)
        else:
            caller.wait(PATIENCE)
            time.sleep(self.chance.random() * RUNNING_SECONDS)
        self.outcome.had_begun = bool(caller.stdout)
        coordinators = [
            process
            for process in self.home.processes("dslaunch")
            if "--detach" in process.argv and process.parent != caller.process.pid
        ]
        if not coordinators:
            return False
        if self.outcome.fault == "coordinator killed":
            coordinators[0].kill()
            return True
        self.cluster.unplug(self.home)
        if self.outcome.fault == "its machine lost":
            self.home.crash()
        time.sleep(self.chance.uniform(0.1, 1.5) * HEARTBEAT_TIMEOUT)
        self.cluster.plug_in(self.home)
        return True

    def judge(self, caller: Any) -> None:
        caller.wait(PATIENCE)
        records = list(self.home.path(self.jobs).glob("*/record"))
        require(records or not self.outcome.had_begun, "wrong ending", "the job has no record")
        logs = ""
        if records:
            job = records[0].parent.name
            ending = self.start("wait", job).wait(PATIENCE)
            shown = self.start("logs", job).wait(PATIENCE)
            logs = shown.stdout
            has_gap = "some output was not kept" in shown.stderr
            require(not has_gap, "lost or doubled line", shown.stderr)
            # Until it has printed the id, dslaunch may fail as any other command.
            if self.outcome.had_begun or (caller.stdout and self.outcome.fault == FAULTS[0]):
                self.judge_ending(ending.code, shown.stderr + ending.stderr)
        self.await_idle()
        self.judge_lines(logs)

    def judge_ending(self, status: int, words: str) -> None:
        path = self.folder / "report.json"
        require(status == self.status and path.exists(), "wrong ending", f"{status}\n{words}")
        report = json.loads(path.read_text())
        self.outcome.was_taken_over = bool(report["takeovers"])
        # Only ranks on the machine that went away may be disturbed.
        causes = [attempt["cause"] for attempt in report["history"][:-1]]
        if self.loses_ranks():
            own = (self.home.name, self.home.address)
            causes = [c for c in causes if c["kind"] != "node_lost" or c["host"] not in own]
        kinds = [cause["kind"] for cause in causes]
        is_right = kinds == ["exit"] or (self.loses_ranks() and not kinds)
        require(is_right and report["exit_code"] == status, "wrong ending", words)

    def loses_ranks(self) -> bool:
        return self.has_own_ranks and self.outcome.fault != "coordinator killed"

    def await_idle(self) -> None:
        deadline = time.monotonic() + PATIENCE / 2
        while True:
            # sshd's own session ends only when TCP tells it to.
            found = [p for node in self.cluster.machines for p in node.processes()]
            left = [process for process in found if not process.name.startswith("sshd")]
            if not left:
                break
            require(time.monotonic() < deadline, "orphan", left)
            time.sleep(0.7)
        for session in found:
            session.kill()

    def judge_lines(self, logs: str) -> None:
        path = self.folder / "witness"
        witness = path.read_text() if path.exists() else ""
        rows = [row.split() for row in witness.splitlines()]
        attempts = [int(row[1]) for row in rows]
        ran = numbered_lines(witness)
        is_one_job = all(numbers == list(range(1, len(numbers) + 1)) for numbers in ran.values())
        require(is_one_job and attempts == sorted(attempts), "split job", witness)

        # What a rank prints on a machine that is gone cannot arrive.
        was_safe = self.outcome.had_begun or self.outcome.fault == FAULTS[0]
        gone = {(int(row[1]), int(row[2])) for row in rows if row[4] == self.home.name}
        files = "".join(file.read_text() for file in self.folder.glob("logs/*/*/*.stdout.log"))
        for place, text in (("dslaunch logs", logs), ("--log-dir", files)):
            kept = numbered_lines(text)
            for key in ran.keys() | kept.keys():
                is_whole = was_safe and not (self.loses_ranks() and key in gone)
                count = max(len(kept[key]), len(ran[key]) if is_whole else 0)
                details = f"{place} has {kept[key]} of {len(ran[key])} for {key}"
                require(kept[key] == list(range(1, count + 1)), "lost or doubled line", details)


def run_trial(clusters: "queue.Queue[Any]", seed: int) -> Outcome:
    cluster = clusters.get()
    chance = random.Random(seed)
    was_injected = False
    try:
        while not was_injected:
            trial = Trial(cluster, seed, chance)
            try:
                caller = trial.launch()
                was_injected = trial.inject(caller)
                trial.judge(caller)
            except (Flaw, subprocess.TimeoutExpired) as error:
                trial.outcome.flaw, details = (
                    error.args if isinstance(error, Flaw) else ("hang", error)
                )
                print(f"{seed}: {trial.outcome}, {trial}\n{details}", file=sys.stderr, flush=True)
                for machine in cluster.machines:
                    machine.crash()
                break
            shutil.rmtree(trial.folder)
    finally:
        clusters.put(cluster)
    return trial.outcome


def make_cluster(folder: Path) -> Any:
    for name in ("shared", "private"):
        (folder / name).mkdir(parents=True)
    cluster = Cluster(folder / "shared", folder / "private")
    share_key(cluster)
    for node in cluster.nodes:
        start_daemon(node)
    return cluster


def print_table(outcomes: list[Outcome]) -> None:
    columns = ("trials", "during start-up", "taken over", "right", *FLAWS)
    print(f"| Fault | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for fault in FAULTS:
        mine = [outcome for outcome in outcomes if outcome.fault == fault]
        counts = Counter(outcome.flaw or "right" for outcome in mine)
        counts["trials"] = len(mine)
        counts["during start-up"] = sum(not outcome.had_begun for outcome in mine)
        counts["taken over"] = sum(outcome.was_taken_over for outcome in mine)
        print(f"| {fault} | {' | '.join(str(counts[column]) for column in columns)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=10)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.trials)
    clusters: queue.Queue[Any] = queue.Queue()
    with tempfile.TemporaryDirectory() as folder:
        try:
            for number in range(min(options.at_once, options.trials)):
                clusters.put(make_cluster(Path(folder) / str(number)))
            with ThreadPoolExecutor(options.at_once) as pool:
                outcomes = list(pool.map(lambda seed: run_trial(clusters, seed), seeds))
        finally:
            while not clusters.empty():
                clusters.get().destroy()
    print_table(outcomes)
    return int(any(outcome.flaw for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
