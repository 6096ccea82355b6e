"""Pretends to train, and goes wrong on request. docs/tutorial.md uses it; it needs only Python.

dslaunch --nproc-per-node 4 examples/tutorial.py [crash|hang]
"""

import os
import sys
import threading
import time

RANK = int(os.environ["RANK"])
FAULT = sys.argv[1] if len(sys.argv) > 1 else None


def load_batch(step: int) -> None:
    if step == 2 and RANK == 2:
        if FAULT == "crash":
            raise ValueError("a bad sample")
        if FAULT == "hang":
            time.sleep(3600)


def wait_for_peers(step: int) -> None:
    """Stands for an all-reduce, which never returns if one rank stays away."""
    if step == 2 and FAULT:
        threading.Event().wait()


for step in (1, 2):
    load_batch(step)
    wait_for_peers(step)
    print(f"step {step}")
