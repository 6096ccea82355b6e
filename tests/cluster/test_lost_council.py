"""Jobs that lose several of the machines that hold their journal, or their way to them."""

import json
import signal
import time

import pytest
from support.jobs import wait_until

from cluster.ranks import STAY, cause, shell
from cluster.takeovers import (
    BY_DAEMONS,
    COUNT,
    SHORT_TIMEOUT,
    assert_idle,
    await_coordinator_on_a_node,
    councillors,
    detach,
    status_on,
)


@pytest.mark.nodes(7)
@BY_DAEMONS
def test_spares_save_a_job_that_loses_its_first_nodes_together(cluster, way):
    job = detach(way, "--spares", "3", "--heartbeat-timeout", "6")
    rack = cluster.nodes[:3]
    wait_until(lambda: len(set(councillors(cluster)) - set(rack)) == 2, "the council is spread")

    for node in rack:
        cluster.unplug(node)

    wait_until(lambda: status_on(cluster.login, job)["attempts"] == 2, "the spares have seats")
    cluster.write("stop", "")
    assert cluster.login.run("wait", job).code == 0


@BY_DAEMONS
@pytest.mark.parametrize(("ending", "status"), [("timeout", 124), ("cancelled", 143)])
def test_a_job_without_a_quorum_still_ends_when_it_must(cluster, way, ending, status):
    flags = ["--max-restarts", "1", "--heartbeat-timeout", "3000", "--report", "report.json"]
    flags += ["--timeout", "8"] if ending == "timeout" else []
    command = way.start(*flags, *shell("trap 'echo saved; exit 1' TERM; echo up; sleep 999 & wait"))
    command.wait_for_stdout("up", 3)

    for node in cluster.nodes:
        node.processes("dslaunch-deputy")[0].kill()
    if ending == "cancelled":
        command.send_signal(signal.SIGTERM)

    result = command.wait()
    assert (result.code, cause(cluster)["kind"]) == (status, ending)
    assert result.stdout.count("saved") == 3
    assert "do not answer" in result.stderr
    assert_idle(cluster)


@BY_DAEMONS
@pytest.mark.parametrize("presses", [1, 2])
def test_a_stop_on_a_machine_that_is_cut_off_reaches_the_successor_later(cluster, way, presses):
    command = way.start("--max-restarts", "1", *SHORT_TIMEOUT, *STAY)
    command.wait_for_stdout("up", 3)
    (launcher,) = cluster.login.processes("dslaunch")
    cluster.unplug(cluster.login)
    successor = await_coordinator_on_a_node(cluster)

    launcher.kill(signal.SIGINT)
    if presses == 2:
        wait_until(lambda: "again" in command.stderr or command.process.poll(), "it has heard")
        time.sleep(0.05)  # Or the two would count as one.
        launcher.kill(signal.SIGINT)

    assert command.wait().code == 130
    assert successor.processes("sleep")
    cluster.plug_in(cluster.login)
    assert_idle(cluster)


@BY_DAEMONS
def test_a_shared_folder_carries_a_stop_across_and_keeps_the_successors_ending(cluster, way):
    cluster.login.environment["DSLAUNCH_JOBS_DIR"] = str(cluster.shared / "jobs")
    flags = ("--max-restarts", "1", "--heartbeat-timeout", "18", "--report", "report.json")
    command = way.start(*flags, *STAY)
    command.wait_for_stdout("up", 3)

    cluster.unplug(cluster.login)
    command.send_signal(signal.SIGTERM)

    assert command.wait().code == 143
    report = json.loads((cluster.shared / "report.json").read_text())
    assert (len(report["takeovers"]), report["absent_nodes"]) == (1, [])
    assert_idle(cluster)


@BY_DAEMONS
def test_the_true_ending_replaces_the_report_of_a_launcher_that_gave_up(cluster, way):
    flags = ("--max-restarts", "1", "--heartbeat-timeout", "5")
    # So that the successor cannot write the reports itself.
    cluster.login.shell(f"mkdir /tmp/own; ln -s /tmp/own {cluster.shared}/own")
    command = way.start(*flags, "--junit", "own/junit.xml", "--report", "own/report.json", *COUNT)
    command.wait_for_stdout(" 1\n", 3)
    for node in cluster.nodes:
        node.shell("touch /tmp/own")

    cluster.unplug(cluster.login)

    assert command.wait().code == 125
    path = cluster.login.path("/tmp/own/report.json")
    given_up = json.loads(path.read_text())
    assert given_up["status"] == "failed"
    wait_until(lambda: not cluster.login.processes(), "nothing is left on the launching machine")
    cluster.write("stop", "")
    cluster.plug_in(cluster.login)
    assert cluster.login.run("wait", given_up["job_id"]).code == 0
    assert json.loads(path.read_text())["status"] == "succeeded"
    assert '"exit_code" value="0"' in path.with_name("junit.xml").read_text()
    assert_idle(cluster)


@BY_DAEMONS
def test_a_foreground_job_whose_nodes_all_die_ends_with_a_report(cluster, way):
    flags = ("--max-restarts", "1", "--heartbeat-timeout", "4", "--report", "report.json")
    command = way.start(*flags, *COUNT)
    command.wait_for_stdout(" 1\n", 3)

    for node in cluster.nodes:
        cluster.power_off(node)

    assert command.wait().code == 125
    assert json.loads((cluster.shared / "report.json").read_text())["cause"]["kind"] == "node_lost"


@BY_DAEMONS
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


def test_the_only_other_node_of_two_may_be_lost(cluster):
    first, second, _ = cluster.nodes
    hosts = cluster.hostfile(first.name, second.name)
    job = detach(first, "--hostfile", hosts, "--nnodes", "1:2", "--heartbeat-timeout", "4")

    cluster.power_off(second)

    wait_until(lambda: status_on(first, job)["attempts"] == 2, "it goes on alone")
    cluster.write("stop", "")
    assert first.run("wait", job).code == 0
    cluster.wait_until_idle()
