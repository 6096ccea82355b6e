"""Makes the dumps in this folder. See README.md."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json


def save(name):
    if dist.get_rank() == 0:
        stem = "gloo-{}.{}-{}".format(*torch.__version__.split(".")[:2], name)
        Path(stem + ".pickle").write_bytes(_dump_fr_trace(True, True, False))
        Path(stem + ".json").write_bytes(_dump_fr_trace_json(True, False))


def step(group):
    # Without dist.all_reduce, whose frames would hold the path of this installation.
    return group.allreduce([torch.ones(4, 128)])


dist.init_process_group("gloo")
world, pair = dist.group.WORLD, dist.new_group([0, 1], group_desc="pair")
for _ in range(9):
    step(world).wait()
world.broadcast(torch.ones(3, dtype=torch.long), 0).wait()
step(pair).wait()
unanswered = step(pair) if dist.get_rank() == 0 else None
dist.monitored_barrier()
save("waiting")
dist.monitored_barrier()
(unanswered or step(pair)).wait()

dist.destroy_process_group()
os.environ["MASTER_PORT"] = str(int(os.environ["MASTER_PORT"]) + 1)
dist.init_process_group("gloo")
step(dist.group.WORLD).wait()
dist.monitored_barrier()
save("second-init")
