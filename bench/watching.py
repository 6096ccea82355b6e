"""What watching for hangs costs a PyTorch job: the Flight Recorder, and dslaunch's own processes.

Steps of two runs differ by more than the cost. So it times a collective that does next to nothing,
with and without dslaunch, and sets the difference against a real DDP step and its collectives.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from contenders import free_port
from findings import Finding, conclude
from launch import BUILD
from processes import cpu_seconds, family

JOB = Path(__file__).with_name("watched_job.py")
VARIABLES = {"PYTHON_EXEC": sys.executable, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def launch(ranks: int, task: str) -> list[str]:
    return [str(BUILD / "bin/dslaunch"), "--no-tag", f"--nproc-per-node={ranks}", str(JOB), task]


def time_a_call(is_watched: bool) -> float:
    alone = {"RANK": "0", "WORLD_SIZE": "1", "TORCH_FR_BUFFER_SIZE": "0"}
    alone |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = launch(1, "calls") if is_watched else [sys.executable, str(JOB), "calls"]
    variables = {**os.environ, **VARIABLES, **({} if is_watched else alone)}
    output = subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL)
    return float(output.split()[-1])


def time_steps() -> dict[str, float]:
    with subprocess.Popen(
        launch(2, "steps"), env=os.environ | VARIABLES, stdout=subprocess.PIPE, text=True
    ) as job:
        assert job.stdout is not None
        lines = (line for line in job.stdout if line.startswith(("warm", "{")))
        next(lines)
        program = Path(f"/proc/{job.pid}/exe").resolve()
        ours = [pid for pid in family(job.pid) if Path(f"/proc/{pid}/exe").resolve() == program]
        before = cpu_seconds(ours)
        found: dict[str, float] = json.loads(next(lines))
        found["launcher_seconds"] = (cpu_seconds(ours) - before) / found["steps"]
        job.communicate()
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="a file for the findings")
    options = parser.parse_args()

    pairs = [(time_a_call(True), time_a_call(False)) for _ in range(options.rounds)]
    watched, bare = map(statistics.median, zip(*pairs, strict=True))
    step = time_steps()
    print(f"A collective: {watched * 1e6:.1f} us watched, {bare * 1e6:.1f} us bare.")
    print(
        f"A step: {step['seconds'] * 1e3:.1f} ms with {step['calls']:.1f} collectives, and "
        f"{step['launcher_seconds'] * 1e6:.0f} us of CPU in dslaunch's processes."
    )
    share = ((watched - bare) * step["calls"] + step["launcher_seconds"]) / step["seconds"]
    conclude([Finding("Share of a step", f"{share:.2%}", "under 1%", share < 0.01)], options)


if __name__ == "__main__":
    main()
