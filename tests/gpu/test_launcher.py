"""Finding GPUs, handing them to ranks, and the examples that use NCCL."""

import sys
from pathlib import Path

import pytest
from support.jobs import BUILD, ROOT, wait_until

SHOW = ("sh", "-c", 'echo "$RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES"')
SHOW_UUID = """
import os, torch
print(torch.cuda.get_device_properties(int(os.environ["LOCAL_RANK"])).uuid)
"""
RESTARTED = """
import os, time, torch, torch.distributed as dist
device = os.environ["DEVICE"]
dist.init_process_group("nccl" if device == "cuda" else "gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device))
for step in range(3):
    model(torch.ones(2, 4, device=device)).sum().backward()
print("stepped")
while os.environ["DSLAUNCH_ATTEMPT"] == "1":
    assert not os.path.exists("fail")
    time.sleep(0.01)
dist.destroy_process_group()
"""


def lines(dslaunch, *words, **options):
    result = dslaunch.run("--no-tag", *words, **options)
    assert result.code == 0, result.stderr
    return sorted(result.stdout.splitlines())


def test_by_default_each_gpu_gets_a_rank(dslaunch, machine):
    everything = ",".join(machine.gpus)
    assert lines(dslaunch, "--standalone", *SHOW) == sorted(
        f"{rank} {rank} {everything}" for rank in range(len(machine.gpus))
    )


def test_num_gpus_takes_the_first_and_refuses_too_many(dslaunch, machine):
    assert lines(dslaunch, "--num_gpus", 1, *SHOW) == [f"0 0 {machine.gpus[0]}"]
    assert dslaunch.run("--num_gpus", len(machine.gpus) + 1, "true").code == 2


def test_filters_and_virtual_local_ranks_choose_gpus(dslaunch, machine):
    machine.need_gpus(2)
    first, second = machine.gpus[:2]
    assert lines(dslaunch, "--include", "localhost:1", *SHOW) == [f"0 0 {second}"]
    assert lines(dslaunch, "--num_gpus", 2, "--virtual-local-rank", *SHOW) == [
        f"0 0 {first}",
        f"1 0 {second}",
    ]


def test_ranks_can_be_bound_near_their_gpus(dslaunch, machine):
    shown = lines(dslaunch, "--num_gpus", machine.used_gpus, "--numa-binding", "node", *SHOW)
    assert len(shown) == machine.used_gpus


@pytest.mark.parametrize("flags", [(), ("--virtual-local-rank",)], ids=["shared", "virtual"])
def test_cuda_gives_each_rank_a_gpu_of_its_own(dslaunch, machine, flags):
    machine.need_real_gpu()
    script = dslaunch.write("show.py", SHOW_UUID)
    assert (
        len(set(lines(dslaunch, "--num_gpus", machine.used_gpus, *flags, script)))
        == machine.used_gpus
    )


def test_nccl_sums_with_an_id_that_dslaunch_carried(dslaunch, machine):
    machine.need_real_gpu()
    total = machine.ranks * (machine.ranks + 1) // 2
    shown = lines(
        dslaunch, *machine.launch_words(dslaunch, machine.ranks), BUILD / "examples/nccl_all_reduce"
    )
    assert shown.count(f"sum {total}, expected {total}") == machine.ranks


def test_a_standby_leaves_the_gpu_alone_until_it_is_promoted(dslaunch, machine):
    flags = ("--num_gpus", 1, "--max-restarts", 1, "--report", "report.json")
    environment = {"PYTHON_EXEC": sys.executable, "DEVICE": machine.device}
    job = dslaunch.start(*flags, dslaunch.write("train.py", RESTARTED), env=environment)
    job.wait_for_stdout("stepped")
    (standby,) = wait_until(lambda: job.processes("dsl-standby"), "the standby is ready")
    process = Path(f"/proc/{standby}")
    held = (process / "maps").read_text() + str([fd.resolve() for fd in process.glob("fd/*")])
    assert "libtorch" in held and "/dev/nvidia" not in held, job.stderr
    dslaunch.write("fail", "")
    assert job.wait().code == 0, job.stderr
    second = dslaunch.read_json("report.json")["history"][1]
    assert second["warm_ranks"] == 1 and second["training_seconds"] > 0, job.stderr


def test_pytorch_ddp_trains(dslaunch, machine):
    script = ROOT / "examples/pytorch_ddp.py"
    words = (*machine.launch_words(dslaunch, machine.ranks), sys.executable, script)
    # PyTorch would believe a rehearsal's stand-in for NVML.
    env = {"NCCL_DEBUG": "INFO"} if machine.device == "cuda" else {"STAND_IN_GPUS": ""}
    result = dslaunch.run(*words, env=env)
    assert result.code == 0, result.stderr
    assert result.stdout.count("y = 3.00 x + 2.00") == machine.ranks
    # The script falls back on CPUs without a word.
    assert ("NCCL INFO" in result.stdout) == (machine.device == "cuda")
