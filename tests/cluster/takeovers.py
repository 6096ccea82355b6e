"""Jobs that outlive their coordinator, and ways to look at them."""

import json
import re

import pytest
from support.jobs import wait_until

# Long enough that a busy machine is not taken for a dead one.
SHORT_TIMEOUT = ["--heartbeat-timeout", "9"]
BY_SSH = pytest.mark.parametrize("way", ["ssh"], indirect=True)
BY_DAEMONS = pytest.mark.parametrize("way", ["daemon"], indirect=True)

COUNT = [
    "bash",
    "-c",
    """
exec 3<> <(:)
n=0
until [ -e stop ]; do echo "$RANK $((++n))"; read -t 0.05 -u 3; done
echo $n >"count$RANK"
""",
]


def detach(starter, *flags):
    result = starter.run("--detach", "--no-tag", "--report", "report.json", *flags, *COUNT)
    assert result.code == 0, result.stderr
    return result.stdout.strip()


def status_on(machine, job):
    return json.loads(machine.run("status", job, "--json").stdout)


def await_coordinator_on_a_node(cluster):
    def coordinators():
        return [node for node in cluster.nodes if node.processes("dslaunch")]

    return wait_until(coordinators, "a node has taken over")[0]


def councillors(cluster):
    return [node for node in cluster.nodes if node.processes("dslaunch-deputy")]


def agents_connected_to(cluster, machine):
    def is_connected(node):
        lines = node.shell(f"ss -Htnp state established dst {machine.address}")
        return '"dslaunch-agent"' in lines

    return [node for node in cluster.nodes if is_connected(node)]


def assert_idle(cluster):
    # An sshd that was never told of a reset waits for TCP's keep-alive, which takes hours.
    for node in cluster.machines:
        for session in node.processes("sshd"):
            session.kill()
    cluster.wait_until_idle()


def assert_ends_undisturbed(cluster, job):
    cluster.write("stop", "")
    result = cluster.login.run("wait", job)
    assert result.code == 0, result.stderr
    report = json.loads((cluster.shared / "report.json").read_text())
    assert report["attempts"] == 1
    logs = cluster.login.run("logs", job).stdout
    for rank in range(len(cluster.nodes)):
        count = int((cluster.shared / f"count{rank}").read_text())
        numbers = re.findall(rf"^{rank} (\d+)$", logs, re.MULTILINE)
        assert numbers == [str(n) for n in range(1, count + 1)]
    assert_idle(cluster)
    return [takeover["host"] for takeover in report["takeovers"]]
