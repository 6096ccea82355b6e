"""Brings jobs of many nodes together on this machine, with real agents and with simulated ones."""

import argparse
import contextlib
import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from contenders import free_port
from launch import BUILD

DSLAUNCH = BUILD / "bin/dslaunch"
MEETING_RANK = BUILD / "bench/meeting_rank"
SIMULATED_NODES = BUILD / "bench/simulated_nodes"
NCCL_ID_SIZE = 128
RANKS_PER_SIMULATED_NODE = 8
JOINED_NODES_PER_PROCESS = 250


class Run(NamedTuple):
    met_seconds: float
    ended_seconds: float
    cpu_seconds: float
    megabytes: float
    open_files: int
    parent_megabytes: float = 0
    children: int = 0
    simulators_megabytes: float = 0


def make_nccl_id() -> bytes:
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    unique_id = ctypes.create_string_buffer(NCCL_ID_SIZE)
    if ctypes.CDLL(str(Path(sys.prefix, "lib/libnccl.so.2"))).ncclGetUniqueId(unique_id) != 0:
        sys.exit("NCCL could not make a unique ID")
    return unique_id.raw


@contextlib.contextmanager
def running(folder: Path, *command: object) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=folder,
        env={"PATH": "/usr/bin:/bin", "HOME": str(folder), "CUDA_VISIBLE_DEVICES": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        except SystemExit:
            process.terminate()
            print(process.communicate()[0][-4000:], end="", file=sys.stderr)
            raise
        finally:
            process.terminate()


def await_line(process: "subprocess.Popen[str]", text: str) -> None:
    assert process.stdout is not None
    said = []
    for line in process.stdout:
        if text in line:
            return
        if "warning" in line:
            sys.exit(line)
        said.append(line)
    sys.exit(f"{process.args!r} ended without saying {text!r}:\n{''.join(said[-20:])}")


def count_open_files(pid: int, counts: list[int]) -> None:
    """Looks 20 times a second, until the process has been reaped."""
    with contextlib.suppress(OSError):
        while True:
            counts.append(len(os.listdir(f"/proc/{pid}/fd")))
            time.sleep(0.05)


def measure(folder: Path, world_size: int, *flags: object) -> Run:
    """Runs a job. The figures are the coordinator's, with the processes that it has forked."""
    started_at = time.monotonic()
    with running(folder, DSLAUNCH, "--quiet", *flags, MEETING_RANK, "id") as coordinator:
        counts = [0]
        threading.Thread(target=count_open_files, args=(coordinator.pid, counts)).start()
        await_line(coordinator, f"{world_size} ranks have met")
        met_at = time.monotonic()
        _, status, usage = os.wait4(coordinator.pid, 0)
        coordinator.returncode = os.waitstatus_to_exitcode(status)
    if coordinator.returncode != 0:
        sys.exit(f"the job failed with status {coordinator.returncode}")
    return Run(
        met_at - started_at,
        time.monotonic() - started_at,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024 / 1e6,
        max(counts),
    )


def measure_simulation(folder: Path, nodes: int, *flags: object) -> Run:
    """The first node is real, and has rank 0. The barrier is passed when the last rank is told."""
    (folder / "results").write_text("")
    started_at = time.monotonic()
    run = measure(folder, nodes * RANKS_PER_SIMULATED_NODE, "--key-file", "key", *flags)
    deadline = time.monotonic() + 60
    while True:
        lines = (folder / "results").read_text().splitlines()
        rows = [[float(word) for word in line.split()] for line in lines]
        if sum(row[1] for row in rows) == (nodes - 1) * RANKS_PER_SIMULATED_NODE:
            break
        if time.monotonic() > deadline:
            sys.exit("not all simulated ranks passed the barrier")
        time.sleep(0.05)
    most_nodes, _, last_met_at, kibibytes = map(max, zip(*rows, strict=True))
    return run._replace(
        met_seconds=max(run.met_seconds, last_met_at - started_at),
        parent_megabytes=kibibytes * 1024 / 1e6,
        children=int(most_nodes) - 1,
        simulators_megabytes=sum(row[3] for row in rows) * 1024 / 1e6,
    )


def run_real(folder: Path, nodes: int) -> Run:
    (folder / "hosts").write_text("".join(f"node-{n} slots=4\n" for n in range(nodes)))
    return measure(folder, nodes * 4, "--standalone", "--launcher", "local", "--hostfile", "hosts")


def run_joined(folder: Path, nodes: int) -> Run:
    port = free_port()
    with contextlib.ExitStack() as stack:
        for first in range(1, nodes, JOINED_NODES_PER_PROCESS):
            last = min(first + JOINED_NODES_PER_PROCESS, nodes) - 1
            stack.enter_context(running(folder, SIMULATED_NODES, "join", port, first, last))
        size = ("--nproc-per-node", RANKS_PER_SIMULATED_NODE, "--nnodes", nodes)
        place = ("--node-rank", 0, "--master-addr", "127.0.0.1", "--master-port", port)
        run = measure_simulation(folder, nodes, *size, *place)
    return run._replace(parent_megabytes=0, children=0)  # No process was one parent.


def run_simulated(folder: Path, nodes: int) -> Run:
    """Each node has a loopback address of its own, and one daemon answers at all but the first."""
    with contextlib.ExitStack() as stack:
        ports = []
        for daemon in (
            (DSLAUNCH, "daemon", "--key-file", "key", "--listen", "127.0.0.1", "--port"),
            (SIMULATED_NODES, "daemon"),
        ):
            ports.append(free_port())
            await_line(stack.enter_context(running(folder, *daemon, ports[-1])), "listening")
        (folder / "hosts").write_text(
            "".join(
                f"{IPv4Address('127.0.0.1') + n} port={ports[n > 0]} "
                f"slots={RANKS_PER_SIMULATED_NODE}\n"
                for n in range(nodes)
            )
        )
        flags = ("--launcher", "daemon", "--hostfile", "hosts", "--master-addr", "127.0.0.1")
        return measure_simulation(folder, nodes, *flags)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_row(kind: str, nodes: int, ranks: int, runs: list[Run], all_cpu: list[float]) -> None:
    met, ended, cpu, memory, files, parent, children, others = (
        statistics.median(column) for column in zip(*runs, strict=True)
    )
    largest = f"{parent:.0f} MB, {children:.0f} children" if children else "-"
    print(
        f"| {nodes:,} {kind} | {ranks:,} | {met:.2f} s | {met / ranks * 1e6:.0f} µs "
        f"| {ended:.2f} s | {statistics.median(all_cpu):.1f} s, {memory + others:.0f} MB "
        f"| {cpu:.1f} s, {memory:.0f} MB, {files:.0f} files | {largest} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    for kind, sizes in (
        ("real", [26, 256]),
        ("joined", [1250]),
        ("simulated", [1250, 3125, 6250, 12500]),
    ):
        parser.add_argument(f"--{kind}", type=int, nargs="*", default=sizes, metavar="NODES")
    options = parser.parse_args()

    jobs = [("real", run_real, nodes, 4) for nodes in options.real]
    jobs += [("joined", run_joined, n, RANKS_PER_SIMULATED_NODE) for n in options.joined]
    jobs += [("simulated", run_simulated, n, RANKS_PER_SIMULATED_NODE) for n in options.simulated]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Not in this process, whose own peak memory would count as each child's.
        with ProcessPoolExecutor(1) as other_process:
            (folder / "id").write_bytes(other_process.submit(make_nccl_id).result())
        subprocess.run(
            [DSLAUNCH, "keygen", "--key-file", folder / "key"], check=True, capture_output=True
        )
        print(
            "| Nodes | Ranks | Through the barrier | For each rank | Ended "
            "| CPU time and peaks, summed "
            "| Coordinator's CPU time and peaks | Largest parent |"
        )
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        for kind, run, nodes, ranks in jobs:
            runs, all_cpu = [], []
            for _ in range(options.rounds):
                before = cpu_seconds_of_children()
                runs.append(run(folder, nodes))
                all_cpu.append(cpu_seconds_of_children() - before)
            print_row(kind, nodes, nodes * ranks, runs, all_cpu)


if __name__ == "__main__":
    main()
