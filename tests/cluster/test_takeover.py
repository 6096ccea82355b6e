"""Jobs on several nodes whose coordinator is killed, lost or cut off."""

import json
import re
import signal

import pytest
from support.jobs import wait_until

from cluster.ways import share_key

# Long enough that a busy machine is not taken for a dead one.
SHORT_TIMEOUT = ["--heartbeat-timeout", "9"]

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


def test_a_killed_coordinator_is_replaced_on_its_machine(cluster, way):
    if way.name == "ssh":
        cluster.login.refuse_incoming_connections()
    job = detach(way, *SHORT_TIMEOUT)

    cluster.login.processes("dslaunch")[0].kill()

    wait_until(lambda: status_on(cluster.login, job)["takeovers"], "another has taken over")
    assert assert_ends_undisturbed(cluster, job) == ["login"]


@pytest.mark.parametrize("way", ["ssh"], indirect=True)
def test_a_node_takes_over_and_the_launching_machine_finds_it_after_a_crash(cluster, way):
    job = detach(way, *SHORT_TIMEOUT)

    cluster.unplug(cluster.login)
    cluster.login.crash()
    successor = await_coordinator_on_a_node(cluster)
    cluster.plug_in(cluster.login)

    wait_until(lambda: status_on(cluster.login, job)["state"] == "running", "login has found it")
    assert status_on(cluster.login, job)["launcher"]["host"] == successor.name
    assert assert_ends_undisturbed(cluster, job) == [successor.name]


@pytest.mark.parametrize("way", ["daemon"], indirect=True)
def test_a_coordinator_that_was_cut_off_gives_way_and_waits(cluster, way):
    command = way.start("--max-restarts", "1", *SHORT_TIMEOUT, *COUNT)
    command.wait_for_stdout(" 1\n", 3)

    cluster.unplug(cluster.login)
    await_coordinator_on_a_node(cluster)
    cluster.plug_in(cluster.login)

    wait_until(lambda: "has taken over" in command.stderr, "it shows the successor's output")
    command.send_signal(signal.SIGTERM)
    assert command.wait().code == 143
    assert_idle(cluster)


@pytest.mark.parametrize("way", ["daemon"], indirect=True)
def test_a_frozen_coordinator_that_wakes_after_the_end_changes_nothing(cluster, way):
    cluster.login.environment["DSLAUNCH_JOBS_DIR"] = str(cluster.shared / "jobs")
    job = detach(way, "--log-dir", "logs", *SHORT_TIMEOUT)
    (first,) = cluster.login.processes("dslaunch")

    first.kill(signal.SIGSTOP)
    await_coordinator_on_a_node(cluster)
    cluster.write("stop", "")
    wait_until((cluster.shared / "report.json").exists, "the successor has ended the job")
    first.kill(signal.SIGCONT)

    assert len(assert_ends_undisturbed(cluster, job)) == 1
    lines = (cluster.shared / f"logs/{job}/attempt-1/rank-0.stdout.log").read_text().splitlines()
    count = int((cluster.shared / "count0").read_text())
    assert lines == [f"0 {n}" for n in range(1, count + 1)]


@pytest.mark.nodes(5)
@pytest.mark.parametrize("way", ["daemon"], indirect=True)
def test_the_nodes_of_a_tree_find_the_successor(cluster, way):
    job = detach(way, "--fan-out", "3", *SHORT_TIMEOUT)

    cluster.login.processes("dslaunch")[0].kill()

    wait_until(lambda: status_on(cluster.login, job)["takeovers"], "another has taken over")
    assert assert_ends_undisturbed(cluster, job) == ["login"]


@pytest.mark.parametrize("way", ["daemon"], indirect=True)
def test_a_foreground_job_whose_nodes_all_die_ends_with_a_report(cluster, way):
    flags = ("--max-restarts", "1", "--heartbeat-timeout", "4", "--report", "report.json")
    command = way.start(*flags, *COUNT)
    command.wait_for_stdout(" 1\n", 3)

    for node in cluster.nodes:
        cluster.power_off(node)

    assert command.wait().code == 125
    assert json.loads((cluster.shared / "report.json").read_text())["cause"]["kind"] == "node_lost"


@pytest.mark.parametrize("way", ["daemon"], indirect=True)
def test_signalled_deputies_stay_to_commit_the_stop(cluster, way):
    command = way.start("--max-restarts", "1", *COUNT)
    command.wait_for_stdout(" 1\n", 3)

    for machine in cluster.machines:
        for deputy in machine.processes("dslaunch-deputy"):
            deputy.kill(signal.SIGTERM)
    command.send_signal(signal.SIGTERM)

    assert command.wait().code == 143
    assert "lost touch" not in command.stderr
    assert_idle(cluster)


def test_joined_nodes_go_on_without_the_first(cluster):
    share_key(cluster)
    first = cluster.nodes[0]
    flags = ["--nnodes", "2:3", "--rdzv-backend", "c10d", "--rdzv-endpoint", first.address]
    flags += ["--max-restarts", "1", *SHORT_TIMEOUT]
    commands = [node.start(*flags, *COUNT) for node in cluster.nodes]
    for command in commands:
        command.wait_for_stdout(" 1\n")

    cluster.power_off(first)

    for command in commands[1:]:
        command.wait_for_stdout(" 1\n", 2)
    cluster.write("stop", "")
    assert [command.wait().code for command in commands[1:]] == [0, 0]
    cluster.wait_until_idle()


def test_the_only_other_node_of_two_may_be_lost(cluster):
    first, second, _ = cluster.nodes
    hosts = cluster.hostfile(first.name, second.name)
    job = detach(first, "--hostfile", hosts, "--nnodes", "1:2", "--heartbeat-timeout", "4")

    cluster.power_off(second)

    wait_until(lambda: status_on(first, job)["attempts"] == 2, "it goes on alone")
    cluster.write("stop", "")
    assert first.run("wait", job).code == 0
    cluster.wait_until_idle()
