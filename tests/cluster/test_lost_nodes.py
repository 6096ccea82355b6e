"""Killed agents, dead nodes, partitions and a killed launcher."""

import signal

import pytest
from support.jobs import wait_until

from cluster.ranks import STAY, cause, lines_by_rank, said, shell

# Long enough that a busy machine is not taken for a dead one.
SHORT_TIMEOUT = ["--heartbeat-timeout", "4"]
# Longer than any test waits: what is noticed under it was noticed without it.
LONG_TIMEOUT = ["--heartbeat-timeout", "600"]

# Counts until told to stop, and keeps the last number where the test can see it.
COUNT = shell("""
n=0
until [ -e stop ]; do n=$((n + 1)); echo $n >>"count$RANK"; echo $n; sleep 0.02; done
""")


def start_staying(way, *flags):
    job = way.start("--report", "report.json", *flags, *STAY)
    job.wait_for_stdout("up", 3)
    return job


def assert_lost(cluster, job, host):
    result = job.wait()
    assert result.code == 125, result.stderr
    assert host in result.stderr
    assert (cause(cluster)["kind"], cause(cluster)["host"]) == ("node_lost", host)


def counted(cluster, rank):
    return (cluster.shared / f"count{rank}").read_text().split()


def assert_every_line_came_once(cluster, job):
    """Holds once the broken link carries lines again."""
    target = len(counted(cluster, 1)) + 5
    job.wait_for_stdout(f"] {target}\n", 3)
    cluster.write("stop", "")
    assert said(job.wait()) == ["\n".join(counted(cluster, rank)) for rank in range(3)]
    # An sshd that was never told of a reset waits for TCP's keep-alive, which takes hours.
    for node in cluster.nodes:
        for session in node.processes("sshd"):
            session.kill()
    cluster.wait_until_idle()


def test_a_killed_agent_is_named_and_its_ranks_end(cluster, way):
    job = start_staying(way, *SHORT_TIMEOUT)

    (agent,) = cluster.nodes[1].processes("dslaunch-agent")
    agent.kill()

    assert_lost(cluster, job, way.hosts[1])
    cluster.wait_until_idle()


def test_a_node_that_dies_silently_is_named(cluster, way):
    job = start_staying(way, *SHORT_TIMEOUT)

    cluster.power_off(cluster.nodes[0])

    assert_lost(cluster, job, way.hosts[0])
    cluster.wait_until_idle()


def test_a_cut_off_node_is_named_and_ends_its_own_ranks(cluster, way):
    job = start_staying(way, *SHORT_TIMEOUT)
    lost = cluster.nodes[2]

    cluster.cut(lost)

    assert_lost(cluster, job, way.hosts[2])
    wait_until(lambda: not lost.processes("sleep"), "the cut-off node has ended its ranks")
    wait_until(lambda: not [p for p in lost.processes() if "dsl" in p.name], "its agent has gone")
    if way.name == "srun":
        wait_until(lambda: not cluster.login.processes("srun"), "srun's helper has ended the step")
    assert cluster.login.processes() == []


def test_a_short_break_loses_and_repeats_no_line(cluster, way):
    job = way.start(*LONG_TIMEOUT, *COUNT)
    job.wait_for_stdout("] 1\n", 3)

    cluster.cut(cluster.nodes[1])
    target = len(counted(cluster, 1)) + 30
    wait_until(lambda: len(counted(cluster, 1)) > target, "the rank has printed into the break")
    assert len(lines_by_rank(job.stdout)[1]) < target
    cluster.heal()

    assert_every_line_came_once(cluster, job)


def test_a_reset_connection_loses_and_repeats_no_line(cluster, way):
    job = way.start("--heartbeat-timeout", "60", *COUNT)
    job.wait_for_stdout("] 1\n", 3)
    node = cluster.nodes[1]
    # Slurm's own connections must stay: srun takes their end for the task's.
    owner = "sshd" if way.name == "ssh" else "dslaunch"

    def connections():
        table = node.shell(f"ss -Htnp state established dst {cluster.login.address}")
        return {tuple(row.split()[2:4]) for row in table.splitlines() if f'"{owner}' in row}

    before = connections()
    assert before
    for ends in before:
        here, there = (end.rpartition(":")[2] for end in ends)
        node.reset(f"tcp sport {there} tcp dport {here}")
        cluster.login.reset(f"tcp sport {here} tcp dport {there}")
    wait_until(lambda: connections() - before, "there is a new connection")

    assert_every_line_came_once(cluster, job)


@pytest.mark.parametrize("way", ["ssh"], indirect=True)
def test_a_killed_ssh_loses_and_repeats_no_line(cluster, way):
    job = way.start("--heartbeat-timeout", "60", *COUNT)
    job.wait_for_stdout("] 1\n", 3)

    clients = cluster.login.processes("ssh")
    assert len(clients) == 3
    for client in clients:
        client.kill()

    assert_every_line_came_once(cluster, job)


def test_nothing_outlives_a_killed_launcher(cluster, way):
    # A daemon cannot always tell a killed launcher from a broken network.
    job = start_staying(way, *(SHORT_TIMEOUT if way.name == "daemon" else LONG_TIMEOUT))

    job.send_signal(signal.SIGKILL)

    cluster.wait_until_idle()


def test_ctrl_c_lets_every_rank_save(cluster, way):
    job = way.start(*shell("trap 'echo saved; exit' INT TERM; echo up; sleep 3000 & wait"))
    job.wait_for_stdout("up", 3)

    job.send_signal(signal.SIGINT)

    result = job.wait()
    assert result.code == 130, result.stderr
    assert result.stdout.count("saved") == 3
    cluster.wait_until_idle()
