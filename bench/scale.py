"""Brings jobs of many nodes together on this machine: real agents, then simulated ones over TLS."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from contenders import free_port
from launch import BUILD

DSLAUNCH = BUILD / "bin/dslaunch"
MEETING_RANK = BUILD / "bench/meeting_rank"
NCCL_ID_SIZE = 128


class Run(NamedTuple):
    met_seconds: float
    ended_seconds: float
    megabytes: float


def make_nccl_id() -> bytes:
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    unique_id = ctypes.create_string_buffer(NCCL_ID_SIZE)
    if ctypes.CDLL(str(Path(sys.prefix, "lib/libnccl.so.2"))).ncclGetUniqueId(unique_id) != 0:
        sys.exit("NCCL could not make a unique ID")
    return unique_id.raw


def start(folder: Path, *command: object) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [str(word) for word in command],
        cwd=folder,
        env={"PATH": "/usr/bin:/bin", "HOME": str(folder), "CUDA_VISIBLE_DEVICES": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )


def await_line(process: "subprocess.Popen[str]", text: str) -> None:
    assert process.stdout is not None
    if not any(text in line for line in process.stdout):
        sys.exit(f"{process.args!r} ended without saying that {text}")


def measure(coordinator: "subprocess.Popen[str]", started_at: float, world_size: int) -> Run:
    """Call it once all simulated ranks have met. The memory is the largest process's peak."""
    await_line(coordinator, f"{world_size} ranks have met")
    met_at = time.perf_counter()
    _, status, usage = os.wait4(coordinator.pid, 0)
    coordinator.returncode = os.waitstatus_to_exitcode(status)
    if coordinator.returncode != 0:
        sys.exit(f"the job failed with status {coordinator.returncode}")
    return Run(met_at - started_at, time.perf_counter() - started_at, usage.ru_maxrss * 1024 / 1e6)


def run_real(folder: Path, nodes: int, ranks: int) -> Run:
    (folder / "hosts").write_text("".join(f"node-{n} slots={ranks}\n" for n in range(nodes)))
    flags = ("--quiet", "--standalone", "--launcher", "local", "--hostfile", "hosts")
    started_at = time.perf_counter()
    with start(folder, DSLAUNCH, *flags, MEETING_RANK, "id") as coordinator:
        return measure(coordinator, started_at, nodes * ranks)


def run_simulated(folder: Path, nodes: int, ranks: int) -> Run:
    """The first node is one more, and real: it has the coordinator and rank 0."""
    port = free_port()
    flags = ("--quiet", "--key-file", "key", "--nproc-per-node", ranks, "--nnodes", nodes + 1)
    place = ("--node-rank", 0, "--master-addr", "127.0.0.1", "--master-port", port)
    started_at = time.perf_counter()
    with (
        start(folder, DSLAUNCH, *flags, *place, MEETING_RANK, "id") as coordinator,
        start(folder, BUILD / "bench/simulated_nodes", port, "key", "id", nodes, ranks) as others,
    ):
        try:
            await_line(others, f"{nodes * ranks} ranks have met")
            run = measure(coordinator, started_at, (nodes + 1) * ranks)
            await_line(others, f"{nodes} nodes were dismissed")
        finally:
            coordinator.kill()
            others.kill()
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--real", type=int, nargs="*", default=[26, 256], metavar="NODES")
    parser.add_argument("--simulated", type=int, nargs="*", default=[205, 2048], metavar="NODES")
    options = parser.parse_args()

    jobs = [("real", run_real, nodes, 4) for nodes in options.real]
    jobs += [("simulated", run_simulated, nodes, 8) for nodes in options.simulated]
    runs: list[list[Run]] = [[] for _ in jobs]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Not in this process, whose own peak memory would count as each child's.
        with ProcessPoolExecutor(1) as other_process:
            (folder / "id").write_bytes(other_process.submit(make_nccl_id).result())
        subprocess.run(
            [DSLAUNCH, "keygen", "--key-file", folder / "key"], check=True, capture_output=True
        )
        for _ in range(options.rounds):
            for (_, run, nodes, ranks), done in zip(jobs, runs, strict=True):
                done.append(run(folder, nodes, ranks))

    print("| Agents | Ranks | Through the barrier | Ended | Coordinator's peak memory |")
    print("|---|--:|--:|--:|--:|")
    for (kind, _, nodes, ranks), done in zip(jobs, runs, strict=True):
        met, ended, memory = map(statistics.median, zip(*done, strict=True))
        print(
            f"| {nodes:,} {kind} | {nodes * ranks:,} | {met:.2f} s | {ended:.2f} s "
            f"| {memory:.0f} MB |"
        )


if __name__ == "__main__":
    main()
