"""Jobs on several nodes whose coordinator is killed, lost or cut off."""

import signal
import subprocess

import pytest
from support.jobs import state_of, wait_until
from support.ranks import CLIENT_ENVIRONMENT

from cluster.ranks import shell
from cluster.takeovers import (
    BY_DAEMONS,
    BY_SSH,
    COUNT,
    SHORT_TIMEOUT,
    agents_connected_to,
    assert_ends_undisturbed,
    assert_idle,
    await_coordinator_on_a_node,
    councillors,
    detach,
    status_on,
)
from cluster.ways import share_key


def test_a_killed_coordinator_is_replaced_on_its_machine(cluster, way):
    if way.name == "ssh":
        cluster.login.refuse_incoming_connections()
    job = detach(way, *SHORT_TIMEOUT)

    cluster.login.processes("dslaunch")[0].kill()

    wait_until(lambda: status_on(cluster.login, job)["takeovers"], "another has taken over")
    assert assert_ends_undisturbed(cluster, job) == ["login"]


@BY_SSH
def test_a_node_takes_over_and_the_launching_machine_finds_it_after_a_crash(cluster, way):
    job = detach(way, *SHORT_TIMEOUT)

    cluster.unplug(cluster.login)
    cluster.login.crash()
    successor = await_coordinator_on_a_node(cluster)
    cluster.plug_in(cluster.login)

    wait_until(lambda: status_on(cluster.login, job)["state"] == "running", "login has found it")
    assert status_on(cluster.login, job)["launcher"]["host"] == successor.name
    assert assert_ends_undisturbed(cluster, job) == [successor.name]


@BY_DAEMONS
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


@BY_DAEMONS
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
@BY_DAEMONS
def test_the_nodes_of_a_tree_find_the_successor(cluster, way):
    job = detach(way, "--fan-out", "3", *SHORT_TIMEOUT)

    cluster.login.processes("dslaunch")[0].kill()

    wait_until(lambda: status_on(cluster.login, job)["takeovers"], "another has taken over")
    _, *branches = cluster.nodes
    for one, other in (branches[:2], branches[2:]):
        wait_until(lambda a=one, b=other: b in agents_connected_to(cluster, a), "a child has moved")
    wait_until(lambda: len(agents_connected_to(cluster, cluster.login)) == 3, "the children left")
    assert assert_ends_undisturbed(cluster, job) == ["login"]


@pytest.mark.nodes(5)
@BY_DAEMONS
def test_a_successor_with_a_tree_starts_a_lost_child_again(cluster, way):
    job = detach(way, "--fan-out", "3", "--max-restarts", "1", "--heartbeat-timeout", "6")
    cluster.login.processes("dslaunch")[0].kill()
    wait_until(lambda: status_on(cluster.login, job)["takeovers"], "another has taken over")

    cluster.nodes[1].processes("dslaunch-agent")[0].kill()

    wait_until(lambda: status_on(cluster.login, job)["attempts"] == 2, "the node is back")
    cluster.write("stop", "")
    assert cluster.login.run("wait", job).code == 0
    assert_idle(cluster)


@pytest.mark.nodes(5)
@BY_SSH
def test_the_parents_of_a_lost_machines_tree_let_their_children_go(cluster, way):
    def start_with_a_child():
        """On a busy machine, the launcher may reach both nodes of a branch by itself."""
        job = detach(way, "--fan-out", "3", "--nnodes", "4:5", *SHORT_TIMEOUT)
        for child, parent in (cluster.nodes[1:3], cluster.nodes[3:5]):
            if parent.processes("dslaunch-guard"):
                return job, child
        assert cluster.login.run("stop", job).code == 0
        return None

    job, only_child = wait_until(start_with_a_child, "a parent has started its child")

    cluster.power_off(only_child)
    cluster.unplug(cluster.login)
    cluster.login.crash()
    successor = await_coordinator_on_a_node(cluster)
    cluster.plug_in(cluster.login)

    wait_until(lambda: status_on(cluster.login, job)["attempts"] == 2, "the job has shrunk")
    (absent,) = status_on(cluster.login, job)["absent_nodes"]
    assert absent["host"] == only_child.name
    others = [node for node in cluster.machines[1:] if node is not successor]
    assert not any(node.processes("dslaunch-guard") for node in others)
    cluster.write("stop", "")
    assert cluster.login.run("wait", job).code == 0


@BY_SSH
def test_a_replaced_coordinator_whose_ssh_still_works_wins_no_node_back(cluster, way):
    cluster.login.environment["DSLAUNCH_JOBS_DIR"] = str(cluster.shared / "jobs")
    job = detach(way, *SHORT_TIMEOUT)
    (first,) = cluster.login.processes("dslaunch")

    cluster.login.drop("tcp sport != 22")
    successor = await_coordinator_on_a_node(cluster)

    others = [node for node in cluster.nodes if node is not successor]
    wait_until(lambda: agents_connected_to(cluster, successor) == others, "they have found it")
    wait_until(lambda: first not in cluster.login.processes(), "the first has given up")
    assert agents_connected_to(cluster, successor) == others
    cluster.heal()
    assert assert_ends_undisturbed(cluster, job) == [successor.name]


@pytest.mark.parametrize("way", ["ssh", "daemon"], indirect=True)
def test_a_successor_on_a_node_starts_a_lost_node_again(cluster, way):
    job = detach(way, "--max-restarts", "1", "--heartbeat-timeout", "6")
    cluster.unplug(cluster.login)
    cluster.login.crash()
    successor = await_coordinator_on_a_node(cluster)
    cluster.plug_in(cluster.login)
    lost = next(node for node in cluster.nodes if node is not successor)

    lost.processes("dslaunch-agent")[0].kill()

    wait_until(lambda: status_on(cluster.login, job)["attempts"] == 2, "the node is back")
    cluster.write("stop", "")
    assert cluster.login.run("wait", job).code == 0
    assert_idle(cluster)


@BY_SSH
def test_a_deputy_behind_nat_finds_a_node_that_had_come_back(cluster, way):
    cluster.login.refuse_incoming_connections()
    job = detach(way, "--spares", "1", *SHORT_TIMEOUT)
    spare = cluster.nodes[2]
    wait_until(lambda: status_on(cluster.login, job)["spares"], "the spare is ready")
    spare.processes("dslaunch-agent")[0].kill()
    wait_until(lambda: "is back" in cluster.login.run("logs", job).stderr, "it has returned")
    agents, tunnels = spare.processes("dslaunch-agent"), spare.processes("dslaunch-tunnel")

    cluster.login.processes("dslaunch")[0].kill()

    wait_until(lambda: set(spare.processes("dslaunch-tunnel")) - set(tunnels), "a new tunnel")
    assert [each.pid for each in spare.processes("dslaunch-agent")] == [agents[0].pid]
    cluster.write("stop", "")
    assert cluster.login.run("wait", job).code == 0
    assert cluster.login.run("logs", job).stderr.count("was lost") == 1


@BY_DAEMONS
def test_a_store_of_many_megabytes_reaches_a_successor_on_another_machine(cluster, way):
    script = """
import os, time
from support.libdslaunch import Client
client, rank = Client(), int(os.environ["RANK"])
def value(owner, number):
    return bytes([owner, number]) * 250_000
for number in range(12):
    client.set(b"%d %d" % (rank, number), value(rank, number))
client.barrier(b"stored")
print("stored", flush=True)
while not os.path.exists("stop"):
    time.sleep(0.05)
other = (rank + 1) % 3
assert all(client.get(b"%d %d" % (other, n), 0) == value(other, n) for n in range(12))
"""
    variables = [f"{name}={value}" for name, value in CLIENT_ENVIRONMENT.items()]
    started = way.run("--detach", *SHORT_TIMEOUT, "env", *variables, "python3", "-c", script)
    job = started.stdout.strip()
    wait_until(lambda: "stored" in cluster.login.run("logs", job).stdout, "the store is full")

    cluster.unplug(cluster.login)
    cluster.login.crash()
    await_coordinator_on_a_node(cluster)
    cluster.plug_in(cluster.login)
    cluster.write("stop", "")

    result = cluster.login.run("wait", job)
    assert result.code == 0, result.stderr


@BY_DAEMONS
def test_no_node_may_take_over_a_job_that_reads_a_pipe(cluster, way):
    command = way.start("--max-restarts", "1", *shell("echo up; cat"), stdin=subprocess.PIPE)
    with command.process.stdin:
        command.wait_for_stdout("up", 3)
        assert councillors(cluster) == []
    assert command.wait().code == 0


@BY_SSH
def test_a_late_order_to_resume_wakes_no_rank_that_has_been_replaced(cluster, way):
    rank = shell("""
    exec 3>>"steps$DSLAUNCH_ATTEMPT"; echo "up $DSLAUNCH_ATTEMPT"
    while sleep 0.1; do echo >&3; done
    """)
    command = way.start("--spares", "1", "--heartbeat-timeout", "4", *rank)
    command.wait_for_stdout("up 1", 2)
    node = cluster.nodes[1]
    (launcher,) = cluster.login.processes("dslaunch")
    (tunnel,) = node.processes("dslaunch-tunnel")
    launcher.kill(signal.SIGTSTP)
    wait_until(lambda: state_of(launcher.pid) == "T", "the job is paused")

    # The order waits in the tunnel, and no other can be opened.
    tunnel.kill(signal.SIGSTOP)
    node.refuse_incoming_connections()
    launcher.kill(signal.SIGCONT)
    command.wait_for_stdout("up 2", 2)
    before = (cluster.shared / "steps1").read_text()
    tunnel.kill(signal.SIGCONT)

    wait_until(lambda: not node.processes("dslaunch-agent"), "the node has given up")
    assert (cluster.shared / "steps1").read_text() == before


@BY_SSH
def test_a_successor_resumes_ranks_that_missed_the_end_of_a_pause(cluster, way):
    command = way.start("--max-restarts", "1", *SHORT_TIMEOUT, "sleep", "3000")
    wait_until(lambda: all(node.processes("sleep") for node in cluster.nodes), "the ranks run")
    heard, deaf = (node.processes("sleep")[0].pid for node in cluster.nodes[:2])
    (launcher,) = cluster.login.processes("dslaunch")
    launcher.kill(signal.SIGTSTP)
    wait_until(lambda: {state_of(pid) for pid in (launcher.pid, heard, deaf)} == {"T"}, "a pause")

    cluster.nodes[1].processes("dslaunch-tunnel")[0].kill(signal.SIGSTOP)
    launcher.kill(signal.SIGCONT)
    command.process.send_signal(signal.SIGCONT)  # nsenter stops when its child does.
    wait_until(lambda: state_of(heard) == "S", "the pause is over")
    launcher.kill()

    wait_until(lambda: state_of(deaf) == "S", "the other rank goes on too")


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
