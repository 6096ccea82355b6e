"""Lost nodes that are tried again, and nodes whose disks are full or read-only."""

import json
import signal

import pytest
from support.gpus import gpus
from support.jobs import wait_until

from cluster.ranks import said, shell
from cluster.ways import DAEMON_PORT, share_key, start_daemon

FLAGS = ["--heartbeat-timeout", "4", "--report", "report.json"]

# The lock, of which each node has its own, shows whether an earlier rank still runs there.
UNTIL_TOLD = shell("""
exec 9>/tmp/lock; flock -n 9 || exit 9
echo "$DSLAUNCH_JOB_ID attempt $DSLAUNCH_ATTEMPT of $WORLD_SIZE"
until [ -e stop ]; do sleep 0.2; done
""")


def status(cluster, job):
    name = job.stdout.partition(" attempt")[0].split()[-1]
    return json.loads(cluster.login.run("status", name, "--json").stdout)


def finish(cluster, job):
    cluster.write("stop", "")
    result = job.wait()
    assert result.code == 0, result.stderr
    assert cluster.login.processes() == []
    return json.loads((cluster.shared / "report.json").read_text())


@pytest.mark.parametrize("way", ["ssh", "daemon"], indirect=True)
def test_an_elastic_job_grows_again_when_a_cut_off_node_returns(cluster, way):
    job = way.start(*FLAGS, "--nnodes", "2:3", *UNTIL_TOLD)
    job.wait_for_stdout("attempt 1 of 3", 3)

    cluster.cut(cluster.nodes[1])
    job.wait_for_stdout("attempt 2 of 2", 2)
    (absent,) = status(cluster, job)["absent_nodes"]
    assert (absent["host"], absent["state"]) == (way.hosts[1], "retrying")
    cluster.heal()

    job.wait_for_stdout("attempt 3 of 3", 3)
    report = finish(cluster, job)
    assert [each["cause"]["kind"] for each in report["history"][:-1]] == ["node_lost", "resize"]
    assert report["absent_nodes"] == []
    assert job.stderr.count("was lost") == 1
    wait_until(
        lambda: not [p for n in cluster.nodes for p in n.processes() if "dsl" in p.name],
        "no agent is left",
    )


def test_a_node_returns_only_when_the_ranks_of_its_frozen_agent_are_gone(cluster):
    flags = ["--hostfile", cluster.hostfile("node1", "node2"), "--max-restarts", "1"]
    job = cluster.login.start(*flags, *FLAGS, *UNTIL_TOLD)
    job.wait_for_stdout("attempt 1 of 2", 2)
    node = cluster.nodes[1]
    (keeper,), (agent,) = node.processes("dsl-keeper"), node.processes("dslaunch-agent")

    keeper.kill(signal.SIGSTOP)
    agent.kill(signal.SIGSTOP)

    def obstacles():
        return "".join(each["reason"] for each in status(cluster, job)["absent_nodes"])

    wait_until(lambda: "if a lost node is back" in job.stderr, "the job waits for the node")
    wait_until(lambda: "of an earlier attempt still runs" in obstacles(), "a try has found it")
    keeper.kill(signal.SIGCONT)
    job.wait_for_stdout("attempt 2 of 2", 2)
    agent.kill(signal.SIGCONT)
    wait_until(lambda: len(node.processes("dslaunch-agent")) == 1, "the old agent has left")

    report = finish(cluster, job)
    assert [rank["host"] for rank in report["ranks"]] == ["node1", "node2"]
    assert report["attempts"] == 2
    cluster.wait_until_idle()


def test_a_node_that_was_down_at_the_start_becomes_a_spare_and_a_try_holds_up_no_end(cluster):
    for node in cluster.nodes[1:]:
        node.reset("tcp dport 22")
    flags = ["--hostfile", cluster.hostfile(), "--spares", "2", "--start-timeout", "600"]
    job = cluster.login.start(*flags, "--report", "report.json", *UNTIL_TOLD)
    job.wait_for_stdout("attempt 1 of 1")
    wait_until(lambda: len(status(cluster, job)["absent_nodes"]) == 2, "both have refused")

    cluster.nodes[2].shell(
        "nft 'flush chain inet faults input; add rule inet faults input tcp dport 22 drop'"
    )
    cluster.nodes[1].shell("nft flush ruleset")
    wait_until(lambda: "node node2 is back" in job.stderr, "node2 has returned")
    wait_until(lambda: [p for p in cluster.login.processes("ssh") if "node3" in p.argv], "a try")

    report = finish(cluster, job)
    assert (report["attempts"], report["spares"]) == (1, ["node2"])
    assert [(n["host"], n["state"]) for n in report["absent_nodes"]] == [("node3", "lost")]
    cluster.wait_until_idle()


def test_a_late_node_neither_undoes_the_jobs_files_nor_stops_it_for_an_edited_script(cluster):
    latest = cluster.shared / "saved" / "latest"
    latest.parent.mkdir()
    latest.symlink_to("step100")
    cluster.write("run.sh", UNTIL_TOLD[-1])
    cluster.nodes[1].reset("tcp dport 22")
    flags = ["--hostfile", cluster.hostfile("node1", "node2"), "--nnodes", "1:2"]
    job = cluster.login.start(*flags, *FLAGS, "--stage", "saved", "sh", "run.sh")
    job.wait_for_stdout("attempt 1 of 1")

    latest.unlink()
    latest.symlink_to("step200")
    (cluster.shared / "run.sh").unlink()
    cluster.write("run.sh", "echo edited")
    cluster.nodes[1].shell("nft flush ruleset")
    wait_until(lambda: "but stays a spare" in job.stderr, "node2 has returned")

    report = finish(cluster, job)
    assert (report["attempts"], report["spares"]) == (1, ["node2"])
    assert "run.sh has changed since the launch" in job.stderr
    assert latest.readlink().name == "step200"


def test_a_node_that_returns_with_fewer_gpus_gets_no_ranks(cluster):
    node = cluster.nodes[0]
    share_key(cluster)
    start_daemon(node, env=gpus("gg"))
    flags = ["--launcher", "daemon", "--hostfile", cluster.hostfile(node.address, slots=2)]
    stay = shell('echo "$DSLAUNCH_JOB_ID attempt $DSLAUNCH_ATTEMPT"; exec sleep 3000')
    job = cluster.login.start(*flags, *FLAGS, "--max-restarts", "1", *stay)
    job.wait_for_stdout("attempt 1", 2)

    listener = node.shell(f"ss -Hltnp sport = :{DAEMON_PORT}")
    node.shell("kill " + listener.partition("pid=")[2].partition(",")[0])
    wait_until(lambda: not node.shell(f"ss -Hltn sport = :{DAEMON_PORT}"), "the daemon has gone")
    start_daemon(node, env=gpus("g"))

    wait_until(
        lambda: "came back with 1 GPU, and had 2" in str(status(cluster, job)["absent_nodes"]),
        "a try has counted the GPUs",
    )
    assert "attempt 2" not in job.stdout


def test_a_full_disk_gives_the_seat_to_a_spare_and_a_read_only_one_is_no_fault(cluster):
    folder = cluster.shared / "work"
    folder.mkdir()
    full, read_only, _ = cluster.nodes
    full.shell(f"mount -t tmpfs -o size=4k tmpfs {folder}; head -c 4096 /dev/zero >{folder}/x")
    read_only.shell(f"mount -t tmpfs -o ro tmpfs {folder}")
    flags = ["--hostfile", cluster.hostfile()]
    say_host = shell("echo $DSLAUNCH_HOST")

    result = cluster.login.run(*flags, "--spares", "1", *say_host, cwd=folder)
    assert said(result) == ["node2", "node3"]
    assert "node node1 may be unwell: the disk of the working directory is full" in result.stderr
    assert result.stderr.count("unwell") == 1

    result = cluster.login.run(*flags, *say_host, cwd=folder)
    assert said(result) == ["node1", "node2", "node3"]
