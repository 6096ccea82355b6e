"""scripts/check-gpu runs these, and says whether on GPUs or as a rehearsal on CPUs."""

import os
import subprocess
from dataclasses import dataclass

import pytest
from support.jobs import BUILD
from workers.conftest import Worker

# How a machine's driver and network are set up, which the other tests keep away from their jobs.
CARRIED = ("CUDA_", "NVIDIA_", "NCCL_", "LD_LIBRARY_PATH")


@dataclass
class Machine:
    device: str
    gpus: list[str]  # As CUDA_VISIBLE_DEVICES may name them.
    variables: dict[str, str]

    @property
    def ranks(self):
        return min(len(self.gpus), 8)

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
        pytest.skip("scripts/check-gpu runs these")
    if device == "cpu":
        stand_in = {"LD_LIBRARY_PATH": str(BUILD / "tests/nvml"), "STAND_IN_GPUS": "gg"}
        return Machine(device, ["0", "1"], stand_in)
    variables = {name: value for name, value in os.environ.items() if name.startswith(CARRIED)}
    if listed := variables.get("CUDA_VISIBLE_DEVICES"):
        return Machine(device, listed.split(","), variables)
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    return Machine(device, subprocess.check_output(query, text=True).split(), variables)


@pytest.fixture
def dslaunch(dslaunch, machine):
    dslaunch.environment |= machine.variables
    return dslaunch


class DeviceWorker(Worker):
    """A worker on the device under test. A run fails if it trained anywhere else."""

    def __init__(self, launcher, machine, name):
        super().__init__(launcher, name)
        del launcher.environment["CUDA_VISIBLE_DEVICES"]
        launcher.environment |= machine.variables
        self.device = machine.device

    def start(self, *args, **options):
        device = () if "--device" in args else ("--device", self.device)
        return super().start(*args, *device, **options)

    def succeed(self, *args, **options):
        result = super().succeed(*args, **options)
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
