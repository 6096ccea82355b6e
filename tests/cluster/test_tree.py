"""Jobs of more nodes than --fan-out.

node1 has rank 0 and stands alone. Started one by one, node4 is the parent of node2 and node3, and
node7 of node5 and node6.
"""

import signal

import pytest
from support.jobs import DSLAUNCH, wait_until

from cluster.ranks import MEET, STAY, cause, said, shell
from cluster.ways import share_key

pytestmark = pytest.mark.nodes(7)

TREE = ["--fan-out", "3"]
BY_SSH = pytest.mark.parametrize("way", ["ssh"], indirect=True)

COUNT = shell("""
n=0
until [ -e stop ]; do n=$((n + 1)); echo $n >>"count$RANK"; echo $n; sleep 0.1; done
""")


def peers(cluster, node):
    """The machines to which dslaunch or its ssh has a connection from this one."""
    lines = node.shell("ss -Htnp state established").splitlines()
    ours = [line.split()[3] for line in lines if '"dslaunch' in line or '"ssh' in line]
    return {n.name for n in cluster.machines if any(n.address in peer for peer in ours)}


def counted(cluster, rank):
    return (cluster.shared / f"count{rank}").read_text().split()


def test_the_coordinator_talks_to_three_nodes_and_the_job_is_the_same(cluster, way):
    job = way.start(*TREE, *shell('"$@"; until [ -e stop ]; do sleep 0.1; done'), "sh", *MEET)
    job.wait_for_stdout("eth0", 7)

    if way.name != "srun":
        assert peers(cluster, cluster.login) == {"node1", "node4", "node7"}
        assert peers(cluster, cluster.nodes[3]) == {"login", "node2", "node3"}
    wait_until(lambda: len(peers(cluster, cluster.login)) == 3, "all have moved to a parent")
    cluster.write("stop", "")
    assert said(job.wait()) == [f"node1 {cluster.nodes[0].address} eth0"] * 7
    cluster.wait_until_idle()


def kill_agent(_, node):
    (agent,) = node.processes("dslaunch-agent")
    agent.kill()


def power_off(cluster, node):
    cluster.power_off(node)


@pytest.mark.parametrize(
    ("way", "lose"),
    [("ssh", kill_agent), ("daemon", kill_agent), ("ssh", power_off)],
    indirect=["way"],
)
def test_children_outlive_their_parent_and_lose_no_line(cluster, way, lose):
    job = way.start(*TREE, "--spares", "1", "--heartbeat-timeout", "10", *COUNT)
    job.wait_for_stdout("] 2\n", 6)
    wait_until(lambda: "node7" in peers(cluster, cluster.nodes[4]), "the spare is a parent")

    lose(cluster, cluster.nodes[6])

    wait_until(lambda: way.hosts[6] in job.stderr, "the spare is given up")
    job.wait_for_stdout(f"] {len(counted(cluster, 4)) + 10}\n", 6)
    assert "node5" in peers(cluster, cluster.nodes[5])
    cluster.write("stop", "")
    assert said(job.wait()) == ["\n".join(counted(cluster, rank)) for rank in range(6)]


@BY_SSH
def test_children_outlive_a_parent_that_dies_with_its_neighbours(cluster, way):
    job = way.start("--fan-out", "6", "--spares", "4", "--heartbeat-timeout", "10", *COUNT)
    job.wait_for_stdout("] 2\n", 3)
    wait_until(lambda: len(peers(cluster, cluster.nodes[6])) == 6, "the last spare is a parent")

    for node in reversed(cluster.nodes[3:]):
        cluster.power_off(node)

    wait_until(lambda: "node7 was lost" in job.stderr, "the parent is given up")
    job.wait_for_stdout(f"] {len(counted(cluster, 1)) + 10}\n", 3)
    cluster.write("stop", "")
    assert said(job.wait()) == ["\n".join(counted(cluster, rank)) for rank in range(3)]


@BY_SSH
@pytest.mark.parametrize("lost", [2, 3], ids=["child", "parent"])
def test_only_the_node_that_was_lost_is_named(cluster, way, lost):
    job = way.start(*TREE, "--report", "report.json", "--heartbeat-timeout", "600", *STAY)
    job.wait_for_stdout("up", 7)

    kill_agent(cluster, cluster.nodes[lost])

    assert job.wait().code == 125
    assert (cause(cluster)["kind"], cause(cluster)["host"]) == ("node_lost", way.hosts[lost])
    cluster.wait_until_idle()


@BY_SSH
def test_a_lost_child_and_a_lost_parent_come_back_as_spares(cluster, way):
    job = way.start(
        *TREE, "--spares", "1", "--max-restarts", "2", "--heartbeat-timeout", "6", *STAY
    )
    job.wait_for_stdout("up", 6)

    for attempt, lost in enumerate([1, 3], 2):
        kill_agent(cluster, cluster.nodes[lost])
        job.wait_for_stdout("up", 6 * attempt)
        wait_until(lambda n=cluster.nodes[lost]: n.processes("dslaunch-agent"), "it is back")

    assert "node2 in place of node4" in job.stderr
    job.send_signal(signal.SIGTERM)
    assert job.wait().code == 143
    cluster.wait_until_idle()


@BY_SSH
def test_a_killed_launcher_leaves_nothing_long_before_the_lease_ends(cluster, way):
    job = way.start(*TREE, "--heartbeat-timeout", "600", *STAY)
    job.wait_for_stdout("up", 7)

    job.send_signal(signal.SIGKILL)

    cluster.wait_until_idle()


@BY_SSH
def test_nodes_that_cannot_log_in_to_each_other_are_started_by_the_launcher(cluster, way):
    config = cluster.nodes[3].home / ".ssh/config"
    config.write_text(f"PubkeyAuthentication no\n{config.read_text()}")
    # This parent would take a name for another machine than the launcher does.
    config = cluster.nodes[6].home / ".ssh/config"
    config.write_text(f"Host node*\n  HostName {cluster.nodes[0].address}\n")

    result = way.run(*TREE, *shell("cat /proc/sys/kernel/hostname"))

    assert said(result) == way.hosts
    assert result.stderr.count("could not take on other nodes") == 1
    cluster.wait_until_idle()


@BY_SSH
def test_branches_that_go_flat_name_the_limit_on_open_files(cluster, way):
    for node in cluster.nodes:
        (node.home / ".ssh/config").write_text(f"HostName {cluster.nodes[0].address}\n")

    result = way.run(*TREE, "true", command=("prlimit", "--nofile=164", DSLAUNCH))

    assert result.code == 125
    assert "Too many open files" not in result.stderr
    assert "open files for only 4 nodes; raise the hard limit" in result.stderr
    cluster.wait_until_idle()


@BY_SSH
def test_children_are_dismissed_though_their_parent_goes_as_the_job_ends(cluster, way):
    check = ("--health-check", 'touch "checking-$DSLAUNCH_HOST"; exec sleep 3000')
    job = way.start(*TREE, *check, "--heartbeat-timeout", "600", *STAY)
    wait_until(lambda: len(list(cluster.shared.glob("checking-*"))) == 7, "all have an agent")
    parent = cluster.nodes[3]

    job.send_signal(signal.SIGSTOP)
    kill_agent(cluster, parent)
    wait_until(lambda: not parent.processes("dslaunch-tunnel"), "the parent's tunnel has ended")
    job.send_signal(signal.SIGTERM)
    job.send_signal(signal.SIGCONT)
    job.process.send_signal(signal.SIGCONT)  # nsenter stops when its child does.

    assert job.wait().code == 143
    cluster.wait_until_idle()


@BY_SSH
def test_a_dead_first_choice_of_parent_does_not_hold_up_its_branch(cluster, way):
    cluster.power_off(cluster.nodes[6])

    result = way.run(*TREE, "--spares", "1", *shell("cat /proc/sys/kernel/hostname"))

    assert said(result) == way.hosts[:6]


@BY_SSH
def test_a_parent_hands_staged_files_on_as_the_hostfiles_user(cluster, way):
    cluster.hostfile(*(f"root@{name}" for name in way.hosts))
    cluster.add_ssh_config("User guest")
    (cluster.login.home / "note").write_text("staged\n")

    result = way.run(*TREE, "--stage", "/run/home/note", "cat", "/run/home/note")

    assert said(result) == ["staged"] * 7
    assert "could not take on" not in result.stderr


@pytest.mark.nodes(4)
def test_joined_nodes_that_are_cut_off_from_their_parent_lose_no_line(cluster):
    share_key(cluster)
    first = cluster.nodes[0]

    def join(node):
        meet = ("--rdzv-endpoint", first.address, "--rdzv-backend", "c10d")
        return node.start(*TREE, "--nnodes", 4, *meet, "--show-ranks", "all", *COUNT)

    jobs = {node.name: join(node) for node in cluster.nodes}
    jobs[first.name].wait_for_stdout("] 2\n", 4)
    wait_until(lambda: len(peers(cluster, first)) == 1, "all have moved to a parent")
    (name,) = peers(cluster, first)
    (parent,) = (node for node in cluster.nodes if node.name == name)

    parent.reset(f"ip saddr != {first.address} meta l4proto tcp")
    wait_until(lambda: len(peers(cluster, first)) == 3, "the children have come back")
    cluster.heal()

    jobs[first.name].wait_for_stdout(f"] {len(counted(cluster, 1)) + 5}\n", 4)
    cluster.write("stop", "")
    results = [job.wait() for job in jobs.values()]
    assert [result.code for result in results] == [0] * 4
    assert said(results[0]) == ["\n".join(counted(cluster, rank)) for rank in range(4)]


@pytest.mark.nodes(4)
def test_a_joined_job_restarts_without_its_parent(cluster):
    share_key(cluster)
    first = cluster.nodes[0]
    meet = ("--rdzv-endpoint", first.address, "--rdzv-backend", "c10d", "--nnodes", "3:4")
    flags = (*TREE, *meet, "--max-restarts", 1, "--heartbeat-timeout", 6, "--show-ranks", "all")
    rank = shell('echo "one of $WORLD_SIZE"; [ "$WORLD_SIZE" = 3 ] || exec sleep 3000')
    # With takeover, the nodes would have other connections than the tree's.
    jobs = {node.name: node.start(*flags, "--no-takeover", *rank) for node in cluster.nodes}
    jobs[first.name].wait_for_stdout("one of 4", 4)
    wait_until(lambda: len(peers(cluster, first)) == 1, "all have moved to a parent")
    (parent,) = peers(cluster, first)

    jobs.pop(parent).send_signal(signal.SIGKILL)

    assert [job.wait().code for job in jobs.values()] == [0] * 3
    assert jobs[first.name].stdout.count("one of 3") == 3
