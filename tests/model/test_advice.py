"""What dslaunch says about why a rank failed."""

import mmap
import os
import pwd
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from support.gpus import gpus
from support.jobs import DSLAUNCH, wait_until
from support.ranks import python_rank

GREEDY = "hoard = [b'x' * 2**20 for _ in range(1024)]"
BLAMES_MEMORY = "out of memory"


@pytest.fixture
def small_cgroup(dslaunch):
    """A command that runs dslaunch with 128 MiB, in a cgroup below or beside the test's own."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in paths:
        parent = Path("/sys/fs/cgroup/memory" + paths["memory"])
        limits = {"memory.limit_in_bytes": 128 << 20, "memory.swappiness": 0}
    else:
        # In version 2, only the root may have both processes and children with limits.
        parent = Path("/sys/fs/cgroup", Path(paths.get("", "/")).parent.relative_to("/"))
        limits = {"memory.max": 128 << 20, "memory.swap.max": 0}
    cgroup = parent / f"dslaunch-test-{uuid.uuid4().hex}"
    try:
        cgroup.mkdir()
        for name, value in limits.items():
            (cgroup / name).write_text(str(value))
    except OSError as error:
        if cgroup.exists():
            cgroup.rmdir()
        pytest.skip(f"cannot make a memory cgroup: {error}")
    yield ("/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs")
    for job in dslaunch.jobs:
        job.destroy()
    wait_until(lambda: not (cgroup / "cgroup.procs").read_text(), "the cgroup is empty")
    cgroup.rmdir()


def unshared(*flags):
    command = ("unshare", *flags)
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"{' '.join(command)} is not allowed here")
    return command


def needs_kernel_log():
    try:
        os.close(os.open("/dev/kmsg", os.O_RDONLY))
    except OSError as error:
        pytest.skip(f"cannot read the kernel log: {error}")
    if os.readlink("/proc/self/ns/pid") != "pid:[4026531836]":
        pytest.skip("the kernel log's pids are of another namespace")


@pytest.mark.full_build
def test_the_kernel_log_proves_an_out_of_memory_kill(dslaunch, small_cgroup):
    needs_kernel_log()
    script = python_rank(dslaunch, f"if rank == 1: {GREEDY}\nlinger()")
    flags = ("--nproc-per-node", 2, "--report", "report.json")
    result = dslaunch.run(*flags, script, command=(*small_cgroup, DSLAUNCH))
    assert result.code == 137
    evidence = "The kernel killed it because its cgroup (limit 128 MiB) ran out of memory."
    assert result.stderr.count(evidence) == 1
    cause = dslaunch.read_json("report.json")["cause"]
    assert cause["rank"] == 1 and evidence in cause["message"]


@pytest.mark.full_build
def test_in_a_container_the_cgroups_counter_is_the_evidence(dslaunch, small_cgroup):
    container = unshared("--pid", "--fork", "--kill-child", "--mount-proc")
    script = python_rank(dslaunch, GREEDY)
    result = dslaunch.run(script, command=(*small_cgroup, *container, DSLAUNCH))
    assert result.code == 137
    assert "(limit 128 MiB) for being out of memory, probably this one" in result.stderr


@pytest.mark.full_build
def test_another_process_running_out_of_memory_is_not_pinned_on_a_rank(dslaunch, small_cgroup):
    needs_kernel_log()
    script = python_rank(
        dslaunch,
        f"""
        assert subprocess.run([sys.executable, "-c", "{GREEDY}"]).returncode == -9
        os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    result = dslaunch.run(script, command=(*small_cgroup, DSLAUNCH))
    assert result.code == 137
    assert "dslaunch did not send this SIGKILL" in result.stderr
    assert BLAMES_MEMORY not in result.stderr


@pytest.mark.parametrize(
    ("name", "advice"),
    [("KILL", "dslaunch did not send this SIGKILL"), ("SEGV", "an invalid memory access")],
)
def test_a_signal_is_explained(dslaunch, name, advice):
    result = dslaunch.run("sh", "-c", f"ulimit -c 0; kill -{name} $$")
    assert advice in result.stderr and BLAMES_MEMORY not in result.stderr


def test_a_full_dev_shm_is_recognised(dslaunch):
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && ulimit -c 0 && exec "$@"'
    container = (*unshared("--mount", "--map-root-user"), "sh", "-c", mount, "sh")
    script = python_rank(
        dslaunch,
        """
        import mmap
        with open("/dev/shm/batch", "w+b") as file:
            file.truncate(2**21)
            mmap.mmap(file.fileno(), 0).write(b"x" * 2**21)
        """,
    )
    result = dslaunch.run(script, command=(*container, DSLAUNCH))
    assert result.code == 135
    assert "/dev/shm is full (0 KiB free of 1 MiB)" in result.stderr


@pytest.mark.full_build
def test_pytorchs_port_in_use_is_recognised(dslaunch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        script = python_rank(
            dslaunch,
            f"""
            import torch.distributed as dist
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="{taken.getsockname()[1]}")
            dist.init_process_group("gloo")
            """,
        )
        result = dslaunch.run(script)
    assert result.code == 1
    assert "A port that it tried to listen on is in use" in result.stderr


def fail(dslaunch, body, *flags, **options):
    """Runs a script that fails, and returns its exit code and the report's cause."""
    script = python_rank(dslaunch, body)
    result = dslaunch.run("--report", "report.json", *flags, script, **options)
    return result.code, dslaunch.read_json("report.json")["cause"]


def test_a_gpu_out_of_memory_is_told_with_who_else_holds_it(dslaunch):
    body = """
        import mmap
        if rank == 1:
            # In a container, this is how a pid of NVML's is known to be the same process.
            with open("libcuda.so.1", "rb") as file:
                driver = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            with open("holders", "a") as file:
                print(os.getpid(), file=file)
            Path("held").touch()
            linger()
        wait_for("held")
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total")
    """
    holders = dslaunch.write("holders", f"{os.getpid()}\n")
    env = gpus("ggg") | {"STAND_IN_GPU_USER": str(holders), "CUDA_VISIBLE_DEVICES": "2,1"}
    with (
        dslaunch.write("libcuda.so.1", "stand-in").open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ),
    ):
        _, cause = fail(dslaunch, body, env=env)
    name = Path("/proc/self/comm").read_text().strip()
    stranger = f"pid {os.getpid()} ({name}, user {pwd.getpwuid(os.getuid()).pw_name}) with 512 MiB"
    assert cause["rank"] == 0
    assert f"GPU 2 is also held by {stranger}, rank 1 of this job" in cause["message"]


def test_a_driver_that_never_answers_does_not_hold_up_the_verdict(dslaunch):
    body = "raise RuntimeError('CUDA out of memory. Tried to allocate')"
    code, cause = fail(dslaunch, body, "--nproc-per-node", 1, env=gpus("g", status=-1))
    assert (code, cause["rank"]) == (1, 0)
    assert "The GPU ran out of memory. Try a smaller batch" in cause["message"]


def test_a_kernels_assertion_is_quoted_from_above_the_last_lines(dslaunch):
    assertion = "Loss.cu:250: block: [0,0,0], thread: [3,0,0] Assertion `t < n_classes` failed."
    body = f"""
        print({assertion!r}, *range(200), sep="\\n", file=sys.stderr)
        raise RuntimeError("CUDA error: device-side assert triggered")
    """
    assert f"The kernel said: {assertion}" in fail(dslaunch, body)[1]["message"]


@pytest.mark.full_build
def test_gloo_is_told_the_interface_that_works(dslaunch):
    body = "import torch.distributed as dist; dist.init_process_group('gloo')"
    _, cause = fail(dslaunch, body, env={"GLOO_SOCKET_IFNAME": "nosuch0"})
    assert "(GLOO_SOCKET_IFNAME is nosuch0)" in cause["message"]
    assert "set GLOO_SOCKET_IFNAME=lo." in cause["message"]


@pytest.mark.parametrize(("visible", "rank"), [("0,1", None), ("0", 0)])
def test_a_lost_gpu_that_the_rank_could_use_is_the_nodes_fault(dslaunch, visible, rank):
    env = gpus("gl") | {"CUDA_VISIBLE_DEVICES": visible}
    body = "raise RuntimeError('CUDA error: unknown error')"
    code, cause = fail(dslaunch, body, "--nproc-per-node", 1, env=env)
    assert (code, cause["kind"], cause["rank"]) == (1, "exit", rank)
    lead = f"node {cause['host']} is at fault: its driver cannot reach GPU 1"
    assert cause["message"].startswith(lead) == (rank is None)
    assert cause["last_lines"][-1].endswith("unknown error")


def test_in_a_container_an_xid_names_the_node_of_a_rank_that_hangs(dslaunch):
    dslaunch.write("kmsg", "")
    namespaces = unshared("--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")
    container = (*namespaces, "sh", "-c", 'mount --bind kmsg /dev/kmsg && exec "$@"', "sh")
    body = """
        xid = "NVRM: Xid (PCI:f00d:a1:00): 79, pid='<unknown>', GPU has fallen off the bus."
        Path("kmsg").write_text(f"4,90,{time.monotonic_ns() // 1000},-;{xid}\\n")
        print("logged")
        linger()
    """
    flags = ("--nproc-per-node", 1, "--hang-timeout", "2s")
    code, cause = fail(dslaunch, body, *flags, env=gpus("gg"), command=(*container, DSLAUNCH))
    assert (code, cause["kind"], cause["rank"]) == (124, "hang", None)
    assert "is at fault: GPU 1 fell off the bus (Xid 79)\nIt showed when rank 0" in cause["message"]
