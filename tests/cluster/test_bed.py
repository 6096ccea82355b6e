"""The other tests prove something only if the bed is as hostile and as closed as it claims."""

import os
import subprocess
import sys

from support.jobs import BUILD, ROOT, marked_processes, wait_until

from cluster.bed import DECOY_ADDRESS


def ssh(node, target, command):
    return node.run("-o", "ConnectTimeout=2", target, command, command=["ssh"])


def test_nodes_have_the_traps_of_a_real_cluster(cluster):
    for node in cluster.nodes:
        seen = cluster.login.run(node.name, "hostname; hostname -i; hostname -I", command=["ssh"])
        assert seen.stdout.split() == [node.name, "127.0.1.1", DECOY_ADDRESS, node.address]
        assert node.run("hosts", "login", command=["getent"]).code != 0
        assert "default" not in node.shell("ip route")
    cluster.wait_until_idle()


def test_nodes_share_the_tests_folder_and_not_their_homes(cluster):
    first, second, _ = cluster.nodes
    first.run("-c", "touch shared ~/own /tmp/own", command=["sh"])

    assert (first.home / "own").exists()
    found = second.run("-c", "ls shared ~/own /tmp/own", command=["sh"])
    assert found.stdout == "shared\n"


def test_a_node_can_be_without_dslaunch(cluster):
    bare, equipped, _ = cluster.nodes
    bare.remove_dslaunch()

    assert list(bare.path(BUILD).iterdir()) == list(bare.path(sys.prefix).iterdir()) == []
    assert equipped.path(sys.executable).exists()


def test_a_cut_drops_packets_until_it_is_healed(cluster):
    cluster.cut(cluster.nodes[0])
    assert "timed out" in ssh(cluster.login, "node1", "true").stderr

    cluster.heal()
    assert cluster.login.run("node1", "true", command=["ssh"]).code == 0


def test_a_machine_that_refuses_connections_can_still_open_them(cluster):
    cluster.login.refuse_incoming_connections()

    back = cluster.login.run("node1", "ssh -o ConnectTimeout=2 login true", command=["ssh"])

    assert f"{cluster.login.address} port 22: Connection timed out" in back.stderr


def test_nothing_outlives_a_test_run_that_is_killed(cluster, tmp_path):
    script = """
import pathlib, sys
from cluster.bed import Cluster
bed = Cluster(pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[1]), node_count=1)
job = bed.nodes[0].start("-c", "setsid sleep 600 & echo up; wait", command=["sh"])
job.wait_for_stdout("up")
print(job.marker, *[pid for node in bed.machines for pid in node.pids()], flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path],
        cwd=ROOT / "tests",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as run:
        marker, *pids = run.stdout.readline().split()
        assert marked_processes(marker)
        run.kill()

    wait_until(lambda: not marked_processes(marker), "the job is gone")
    wait_until(lambda: not any(os.path.exists(f"/proc/{p}/exe") for p in pids), "sshd is gone")
