"""Small programs for tests to run as ranks."""

import textwrap

from support.jobs import BUILD, ROOT

CLIENT_ENVIRONMENT = {
    "LIBDSLAUNCH": str(BUILD / "lib" / "libdslaunch.so"),
    "PYTHONPATH": str(ROOT / "tests"),
}

MODULE_ENVIRONMENT = {"PYTHONPATH": str(ROOT / "python"), "PYTHONWARNINGS": "error"}

PRELUDE = """\
import os, signal, subprocess, sys, time
from pathlib import Path
rank = int(os.environ["RANK"])

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.005)

def linger():
    while True:
        time.sleep(1000)
"""


def python_rank(dslaunch, body, name="rank.py"):
    """Writes a script that starts with `rank`, `wait_for(file)` and `linger()` defined."""
    return dslaunch.write(name, PRELUDE + textwrap.dedent(body))


def client_rank(dslaunch, body):
    """The same, with `client` connected. Run it with CLIENT_ENVIRONMENT."""
    connect = "from support.libdslaunch import *\nclient = Client()\n"
    return python_rank(dslaunch, connect + textwrap.dedent(body))


def write_program(dslaunch, name, says):
    path = dslaunch.write(name, f"#!/bin/sh\necho {says}\n")
    path.chmod(0o755)
    return path
