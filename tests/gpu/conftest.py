"""scripts/check-gpu runs these, and says whether on GPUs or as a rehearsal on CPUs."""

import os
import subprocess
from dataclasses import dataclass

import pytest
from support.gpus import gpus
from workers.conftest import Worker

# How a machine's driver and network are set up, which the other tests keep away from their jobs.
CARRIED = ("CUDA_", "NVIDIA_", "NCCL_", "LD_LIBRARY_PATH")

# NCCL refuses two ranks on one GPU of one host. With these, each seems to have a host of its own.
AS_ITS_OWN_HOST = (
    "export NCCL_HOSTID=rank-$RANK NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 GLOO_SOCKET_IFNAME=lo; "
    'exec "$@"'
)


@dataclass
class Machine:
    device: str
    gpus: list[str]  # As CUDA_VISIBLE_DEVICES may name them.
    variables: dict[str, str]
    has_bf16: bool = False

    @property
    def used_gpus(self):
        return min(len(self.gpus), 8)

    @property
    def ranks(self):
        return max(self.used_gpus, 2)

    def launch_words(self, launcher, ranks, flags=(), on_one_gpu=False):
        """What goes before a program. With too few GPUs, all ranks share the first."""
        if ranks <= len(self.gpus) and not on_one_gpu:
            return ("--num_gpus", ranks, *flags)
        hosts = launcher.write("rehearsed-hosts", f"node[1-{ranks}] slots=1\n")
        rehearsal = ("--launcher", "local", "--hostfile", hosts)
        return (*rehearsal, *flags, "sh", "-c", AS_ITS_OWN_HOST, "sh")

    def need_gpus(self, count):
        if len(self.gpus) < count:
            pytest.skip(f"needs {count} GPUs, and has {len(self.gpus)}")

    def need_real_gpu(self):
        if self.device != "cuda":
            pytest.skip("cannot be rehearsed on CPUs")


@pytest.fixture(scope="session", autouse=True)
def machine():
    device = os.environ.get("DSLAUNCH_CHECK_DEVICE")
    if not device:
        pytest.skip("no GPU in this run: scripts/check-gpu runs these")
    if device == "cpu":
        letters = os.environ.get("STAND_IN_GPUS", "gg")
        return Machine(device, [str(gpu) for gpu in range(len(letters))], gpus(letters))
    variables = {name: value for name, value in os.environ.items() if name.startswith(CARRIED)}
    query = ["nvidia-smi", "--query-gpu=index,compute_cap", "--format=csv,noheader"]
    rows = [row.split(",") for row in subprocess.check_output(query, text=True).splitlines()]
    listed = variables.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else [index for index, _ in rows]
    return Machine(device, names, variables, has_bf16=all(float(each) >= 8 for _, each in rows))


@pytest.fixture
def dslaunch(dslaunch, machine):
    dslaunch.environment |= machine.variables
    return dslaunch


class DeviceWorker(Worker):
    """A worker on the device under test. A run fails if it trained elsewhere, or lost its graph."""

    def __init__(self, launcher, machine, name):
        super().__init__(launcher, name)
        del launcher.environment["CUDA_VISIBLE_DEVICES"]
        launcher.environment |= machine.variables
        self.machine = machine
        self.device = machine.device

    def start(self, *args, ranks=None, flags=(), on_one_gpu=False, **options):
        args += () if "--device" in args else ("--device", self.device)
        if not ranks:
            return super().start(*args, **options)
        words = self.machine.launch_words(self.launcher, ranks, flags, on_one_gpu)
        return self.launcher.start(*words, self.path, *args, **options)

    def succeed(self, *args, **options):
        result = super().succeed(*args, **options)
        assert "goes on eagerly" not in result.stderr, result.stderr
        if "--device" not in args and "Training:" in result.stdout:
            where = result.stdout.partition("Training:")[2].partition(";")[0]
            kind, backend = ("GPU", "nccl") if self.device == "cuda" else ("CPU", "gloo")
            assert kind in where and (backend in where or " 1 rank " in where), where
        return result


@pytest.fixture
def make_worker(dslaunch, machine):
    return lambda name: DeviceWorker(dslaunch, machine, name)


@pytest.fixture
def worker(make_worker):
    return make_worker("worker_cifar10")
