"""The same command on every node, across a real network."""

import pytest

from cluster.ranks import MEET, STAY, lines_by_rank, shell
from cluster.ways import share_key


def static(cluster, rank):
    master = cluster.nodes[0].address
    return ["--nnodes", "3", "--node-rank", rank, "--master-addr", master, "--master-port", "29500"]


def dynamic(cluster, _):
    endpoint = f"{cluster.nodes[0].address}:29400"
    return ["--nnodes=3", "--rdzv-backend=c10d", "--rdzv-id=7", "--rdzv-endpoint", endpoint]


def deepspeed(cluster, rank):
    master = cluster.nodes[0].address
    return ["--hostfile=hosts", "--no_ssh", "--node_rank", rank, "--master_addr", master]


def join(cluster, style, *args):
    """Starts the nodes last first, and returns their jobs in node order."""
    share_key(cluster)
    cluster.hostfile()
    numbered = reversed(list(enumerate(cluster.nodes)))
    return [node.start(*style(cluster, rank), *args) for rank, node in numbered][::-1]


@pytest.mark.parametrize("style", [static, dynamic, deepspeed])
def test_nodes_join_and_each_shows_its_own_ranks(cluster, style):
    results = [job.wait() for job in join(cluster, style, *MEET)]

    assert [result.code for result in results] == [0] * 3, [r.stderr for r in results]
    shown = [lines_by_rank(result.stdout) for result in results]
    assert sorted(rank for lines in shown for rank in lines) == [0, 1, 2]
    met = [f"node1 {cluster.nodes[0].address} eth0"]
    assert [list(lines.values()) for lines in shown] == [[met]] * 3
    cluster.wait_until_idle()


def test_the_meeting_place_may_be_a_name_that_its_owner_takes_for_loopback(cluster):
    first = cluster.nodes[0]
    for node in cluster.nodes[1:]:
        node.shell(f"echo {first.address} node1 >>/etc/hosts")

    jobs = join(cluster, lambda *_: ["--nnodes=3", "--rdzv-endpoint=node1:29400"], *MEET)

    for job in jobs:
        assert job.wait().code == 0, job.stderr
        assert "] node1 " in job.stdout


def test_every_node_exits_with_the_status_of_the_job(cluster):
    jobs = join(cluster, static, *shell('[ "$RANK" != 1 ] || exit 9; exec sleep 3000'))

    assert [job.wait().code for job in jobs] == [9] * 3
    cluster.wait_until_idle()


@pytest.mark.parametrize("lost", [0, 2])
def test_both_sides_of_a_partition_end(cluster, lost):
    jobs = join(cluster, static, "--heartbeat-timeout", "4", *STAY)
    for job in jobs:
        job.wait_for_stdout("up")

    cluster.cut(cluster.nodes[lost])

    assert [job.wait().code for job in jobs] == [125] * 3
    cluster.wait_until_idle()
