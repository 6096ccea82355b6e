"""Injects real faults into jobs that run over ssh on the tests' cluster of namespaces.

Every other job has a spare and a restart, and must then succeed. It needs root.
"""

import argparse
import json
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))
from cluster.bed import Cluster  # noqa: E402

FAULTS = ("kill a rank", "kill an agent", "stop a rank", "partition a node", "cut ranks' traffic")
OUTCOMES = ("right", "wrong status", "hang", "orphan")
TIMEOUTS = ("--heartbeat-timeout", "6", "--hang-timeout", "5")


def inject(cluster: Any, fault: str, victim: int, port: str) -> tuple[int, dict[str, object]]:
    """Returns the exit status and the cause that the fault should lead to."""
    node = cluster.nodes[victim]
    (rank,) = [process for process in node.processes() if "lockstep" in " ".join(process.argv)]
    if fault == "kill a rank":
        rank.kill()
        return 137, {"kind": "signal", "rank": victim}
    if fault == "stop a rank":
        rank.kill(signal.SIGSTOP)
        return 124, {"kind": "hang", "rank": victim}
    if fault == "cut ranks' traffic":
        node.drop(f"tcp sport {port}")
        node.drop(f"tcp dport {port}")
        return 124, {"kind": "hang"}
    if fault == "kill an agent":
        node.processes("dslaunch-agent")[0].kill()
    else:
        cluster.cut(node)
    return 125, {"kind": "node_lost", "host": node.name}


def judge(cluster: Any, fault: str, recovers: bool, chance: random.Random) -> tuple[str, str]:
    working = 2 if recovers else 3
    flags = ["--hostfile", cluster.hostfile(), "--report", "report.json", *TIMEOUTS]
    flags += ["--spares", "1", "--max-restarts", "1"] if recovers else []
    job = cluster.login.start(*flags, HERE / "lockstep_job.py")
    job.wait_for_stdout("step 0\n", working)
    time.sleep(chance.random())
    port = re.findall(r"port (\d+)", job.stdout)[0]
    status, cause = inject(cluster, fault, chance.randrange(working), port)
    try:
        result = job.wait()
    except subprocess.TimeoutExpired:
        return "hang", job.stderr

    report = json.loads((cluster.shared / "report.json").read_text())
    first = report["history"][0]
    seen = (result.code, report["attempts"], first["exit_code"])
    expected = (0, 2, status) if recovers else (status, 1, status)
    if seen != expected or not cause.items() <= first["cause"].items():
        return "wrong status", result.stderr

    # sshd's own session ends only when TCP tells it to, so the network comes back first.
    cluster.heal()
    try:
        cluster.wait_until_idle(deadline=60)
    except AssertionError as left:
        return "orphan", str(left)
    return "right", ""


def run_trial(seed: int) -> tuple[str, str]:
    fault = FAULTS[seed % len(FAULTS)]
    with tempfile.TemporaryDirectory() as shared, tempfile.TemporaryDirectory() as private:
        cluster = Cluster(Path(shared), Path(private))
        try:
            outcome, details = judge(cluster, fault, seed % 2 == 1, random.Random(seed))
        finally:
            cluster.destroy()
    print(f"{seed}: {fault}: {outcome}\n{details}".strip(), file=sys.stderr, flush=True)
    return fault, outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--at-once", type=int, default=8)
    options = parser.parse_args()
    with ThreadPoolExecutor(options.at_once) as pool:
        counts = Counter(pool.map(run_trial, range(options.trials)))

    print(f"| Fault | {' | '.join(OUTCOMES)} |\n|---|{'---|' * len(OUTCOMES)}")
    for fault in FAULTS:
        print(f"| {fault} | {' | '.join(str(counts[fault, outcome]) for outcome in OUTCOMES)} |")
    return 0 if all(outcome == "right" for _, outcome in counts) else 1


if __name__ == "__main__":
    sys.exit(main())
