"""dslaunch.run on nodes that share no files with the caller, and cannot connect to it."""

import sys

import pytest
from support.jobs import DSLAUNCH, ROOT

CALLER = """
import os, socket, dslaunch

def work(data, bad_host):
    print("here")
    if socket.gethostname() == bad_host:
        raise KeyError(bad_host)
    return socket.gethostname(), os.environ["MODE"], data

data = os.urandom(1 << 20)
options = {"hostfile": os.environ["HOSTS"], "env": {"MODE": "fast"}}
values = dslaunch.run(work, (data, None), **options)
assert values == [(host, "fast", data) for host in ("node1", "node2")]
try:
    dslaunch.run(work, (b"", "node2"), **options)
except KeyError as error:
    print("blamed", error.__cause__.report.cause.host, error)
"""


@pytest.mark.nodes(2)
def test_a_function_runs_over_ssh_with_no_shared_folder(cluster):
    cluster.login.refuse_incoming_connections()
    variables = {
        "PATH": f"{DSLAUNCH.parent}:{cluster.login.environment['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "HOSTS": str(cluster.hostfile()),
    }

    # Each machine has a /tmp of its own.
    result = cluster.login.run("-c", CALLER, command=[sys.executable], env=variables, cwd="/tmp")

    assert result.code == 0, result.stderr
    assert "[rank 1 node2] here\n" in result.stdout
    assert result.stdout.endswith("blamed node2 'node2'\n")
    cluster.wait_until_idle()
