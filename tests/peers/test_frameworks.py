"""Scripts that know nothing of dslaunch train under it."""

import json
import re
from pathlib import Path

import pytest
from support.watching import ask

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.mark.parametrize("framework", ["ddp", "deepspeed", "accelerate", "lightning"])
def test_two_ranks_learn_what_neither_could_alone(dslaunch, peers, port, framework):
    script = SCRIPTS / f"train_{framework}.py"
    result = dslaunch.run("--num_gpus", 2, "--master_port", port, script, deadline=300)
    # DeepSpeed's CPU collectives leave 66 MiB a rank behind, under any launcher.
    for buffer in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{port}_?"):
        buffer.unlink()

    assert result.code == 0, result.stderr
    reports = re.findall(r"^\[rank (\d+)\] result (.*)$", result.stdout, re.MULTILINE)
    assert [(int(tag), json.loads(report)) for tag, report in sorted(reports)] == [
        (rank, {"rank": rank, "world_size": 2, "weights": pytest.approx([2, -3], abs=1e-3)})
        for rank in range(2)
    ]
    if framework == "deepspeed":
        assert ask(dslaunch, "status", "last")["progress"]["step"] == 60
