"""Standing daemons, on nodes that ssh cannot reach."""

import pytest

from cluster.ranks import SAY_HOSTNAME, said, shell
from cluster.ways import KEY, address_file, share_key, start_daemon


@pytest.fixture
def flags(cluster):
    share_key(cluster)
    cluster.login.refuse_incoming_connections()
    for node in cluster.nodes:
        node.drop("tcp dport 22")
    return ["--launcher", "daemon", "--hostfile", address_file(cluster)]


def test_daemons_serve_jobs_at_once_and_in_turn(cluster, flags):
    for node in cluster.nodes:
        start_daemon(node)
    patient = cluster.login.start(*flags, *shell("echo up; until [ -e go ]; do sleep 0.1; done"))
    patient.wait_for_stdout("up", 3)

    assert cluster.login.run(*flags, *shell("exit 3")).code == 3
    assert said(cluster.login.run(*flags, *SAY_HOSTNAME)) == ["node1", "node2", "node3"]

    cluster.write("go", "")
    assert said(patient.wait()) == ["up"] * 3
    cluster.wait_until_idle()


def test_a_missing_daemon_and_one_with_another_key_are_both_listed(cluster, flags):
    good, missing, stranger = cluster.nodes
    (stranger.home / KEY).unlink()
    assert stranger.run("keygen").code == 0
    start_daemon(good)
    start_daemon(stranger)

    result = cluster.login.run(*flags, "--start-timeout", "8", "true")

    assert result.code == 125, result.stderr
    lines = result.stderr.splitlines()
    assert any(missing.address in line and "refuses" in line for line in lines)
    assert any(stranger.address in line and "key" in line for line in lines)
    cluster.wait_until_idle()
