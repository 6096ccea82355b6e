"""The examples that need PyTorch or NCCL."""

from pathlib import Path

import pytest
from support.jobs import BUILD, ROOT

pytestmark = pytest.mark.full_build

HAS_GPU = Path("/dev/nvidiactl").exists()


def test_an_unmodified_pytorch_ddp_script_trains(dslaunch):
    result = dslaunch.run("--nproc-per-node", 2, ROOT / "examples" / "pytorch_ddp.py")
    assert result.code == 0, result.stderr
    assert sorted(line for line in result.stdout.splitlines() if "y =" in line) == [
        f"[rank {rank}] rank {rank} of 2: y = 3.00 x + 2.00" for rank in range(2)
    ]


def test_the_nccl_example_runs_as_far_as_this_machine_allows(dslaunch):
    example = BUILD / "examples" / "nccl_all_reduce"
    result = dslaunch.run("--num_gpus", 1, example, env={"NCCL_SOCKET_IFNAME": "lo"})
    if HAS_GPU:
        assert (result.code, result.stdout) == (0, "[rank 0] sum 1, expected 1\n"), result.stderr
    else:
        # CUDA is first called once the ID has been shared.
        assert result.code == 1
        assert "[rank 0] nccl_all_reduce: CUDA: " in result.stderr
