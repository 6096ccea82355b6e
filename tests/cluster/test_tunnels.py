"""The awkward corners of tunnels: login shells, shared connections, jump hosts and copies."""

import os
import shutil
import signal

import pytest
from support.jobs import wait_until

from cluster.ranks import SAY_HOSTNAME, STAY, said, shell
from cluster.ways import share_key, start_daemon

SHARE_CONNECTIONS = "ControlMaster auto\nControlPath ~/.ssh/%h\nControlPersist yes\n"
WAIT_FOR_GO = shell("echo up; until [ -e go ]; do sleep 0.05; done; echo done")


def on_node1(cluster, *args):
    return cluster.login.start("--hostfile", cluster.hostfile("node1"), *args)


def cache_of(node):
    return node.home / ".cache/dslaunch/builds"


def clients(cluster):
    return [each for each in cluster.login.processes("ssh") if "BatchMode=yes" in each.argv]


def master_and_its_proxy(cluster):
    """A node that is briefly silent gets a second client, whose proxy no master uses."""
    running = cluster.login.processes("ssh")
    unshared = {each.pid for each in running if "ControlPath=none" in each.argv}
    return [
        each for each in running if "BatchMode=yes" not in each.argv and each.parent not in unshared
    ]


@pytest.mark.parametrize("name", ["dash", "tcsh", "fish"])
def test_any_login_shell_will_do(cluster, name):
    if not (path := shutil.which(name)):
        pytest.skip(f"{name} is not installed: see environments/debian.txt")
    passwd = cluster.nodes[0].path("/run/etc/passwd")
    passwd.write_text(passwd.read_text().replace("/bin/bash", path))

    result = on_node1(cluster, *shell('echo "$SHELL"; env | grep dsl_ || true')).wait()

    assert said(result) == [path]


def test_a_jump_host_is_never_asked_for_more_than_it_allows(cluster):
    gate = cluster.nodes[0]
    gate.shell(
        "/usr/sbin/sshd -f /run/etc/sshd_config -E /run/gate.log -o PidFile=none"
        f" -o ListenAddress={gate.address}:2200 -o MaxStartups=10"
    )
    wait_until(lambda: gate.shell("ss -Hltn sport = :2200"), "the jump host listens")
    cluster.add_ssh_config(
        f"Host far*\n HostName {cluster.nodes[1].address}\n ProxyJump node1:2200"
    )
    hosts = cluster.hostfile(*[f"far{number}" for number in range(24)])

    assert said(cluster.login.run("--hostfile", hosts, *SAY_HOSTNAME)) == ["node2"] * 24
    assert "MaxStartups" not in gate.path("/run/gate.log").read_text()


def test_a_server_that_turns_connections_away_is_tried_again(cluster):
    node = cluster.nodes[0]
    node.shell(
        "/usr/sbin/sshd -f /run/etc/sshd_config -E /run/busy.log -o PidFile=none"
        f" -o ListenAddress={node.address}:2200 -o MaxStartups=2"
    )
    wait_until(lambda: node.shell("ss -Hltn sport = :2200"), "the server listens")
    cluster.add_ssh_config(f"Host busy*\n HostName {node.address}\n Port 2200")
    hosts = cluster.hostfile(*[f"busy{number}" for number in range(5)])

    assert said(cluster.login.run("--hostfile", hosts, *SAY_HOSTNAME)) == ["node1"] * 5
    assert "MaxStartups" in node.path("/run/busy.log").read_text()


def test_a_stalled_master_is_bypassed_and_left_alone(cluster):
    cluster.add_ssh_config(SHARE_CONNECTIONS)
    job = on_node1(cluster, "--heartbeat-timeout", "12", *WAIT_FOR_GO)
    job.wait_for_stdout("up")
    (master,) = master_and_its_proxy(cluster)

    master.kill(signal.SIGSTOP)
    cluster.write("go", "")

    assert said(job.wait()) == ["up\ndone"]
    assert cluster.login.processes() == [master]


def test_a_killed_client_of_a_master_is_not_taken_for_the_launchers_death(cluster):
    cluster.add_ssh_config(SHARE_CONNECTIONS)
    job = on_node1(cluster, *WAIT_FOR_GO)
    job.wait_for_stdout("up")
    (first,) = clients(cluster)
    (tunnel,) = cluster.nodes[0].processes("dslaunch-tunnel")

    first.kill()
    wait_until(lambda: tunnel not in cluster.nodes[0].processes(), "the old tunnel has gone")
    cluster.write("go", "")

    assert said(job.wait()) == ["up\ndone"]


@pytest.mark.parametrize("shared", [False, True])
def test_a_launcher_killed_amid_a_flood_is_heard_of_without_the_lease(cluster, shared):
    if shared:
        cluster.add_ssh_config(SHARE_CONNECTIONS)
    job = on_node1(cluster, "--heartbeat-timeout", "600", "yes", "up")
    job.wait_for_stdout("up")

    job.send_signal(signal.SIGKILL)

    wait_until(lambda: not cluster.nodes[0].processes("yes"), "the ranks have gone")
    wait_until(lambda: len(cluster.login.processes()) == int(shared), "only a master is left")


def test_a_killed_launcher_leaves_no_ssh_that_was_still_connecting(cluster):
    cluster.nodes[1].drop("tcp dport 22")
    cluster.add_ssh_config("Host node1\n ProxyJump node2")
    job = on_node1(cluster, *STAY)
    wait_until(lambda: len(cluster.login.processes("ssh")) == 2, "ssh and its proxy are running")

    job.send_signal(signal.SIGKILL)

    cluster.wait_until_idle(deadline=60)


@pytest.mark.parametrize("shared", [False, True])
def test_a_lost_nodes_proxy_is_ended_unless_a_master_uses_it(cluster, shared):
    cluster.add_ssh_config("Host node1\n ProxyJump node2\n" + SHARE_CONNECTIONS * shared)
    job = on_node1(cluster, "--heartbeat-timeout", "4", *STAY)
    job.wait_for_stdout("up")
    spared = [each.pid for each in master_and_its_proxy(cluster)] if shared else []
    assert len(spared) == 2 * shared

    cluster.power_off(cluster.nodes[0])

    assert job.wait().code == 125
    wait_until(lambda: [each.pid for each in cluster.login.processes()] == spared, "ours are gone")


def test_a_copy_cut_short_leaves_nothing_and_the_next_one_works(cluster):
    bare = cluster.nodes[0]
    bare.remove_dslaunch()
    bare.drop("quota over 5 mbytes")
    job = on_node1(cluster, *SAY_HOSTNAME)
    wait_until(lambda: list(cache_of(bare).glob("draft-*/*/lib/*")), "the copy has begun")

    job.send_signal(signal.SIGKILL)
    job.wait()
    cluster.heal()

    cluster.wait_until_idle()
    assert list(cache_of(bare).iterdir()) == []
    assert said(on_node1(cluster, *SAY_HOSTNAME).wait()) == ["node1"]


def test_a_damaged_copy_is_replaced(cluster):
    bare = cluster.nodes[0]
    bare.remove_dslaunch()
    assert said(on_node1(cluster, *SAY_HOSTNAME).wait()) == ["node1"]
    (library,) = cache_of(bare).glob("*/lib/dslaunch/libgrpc.so*")
    library.unlink()

    assert said(on_node1(cluster, *SAY_HOSTNAME).wait()) == ["node1"]
    assert library.exists()
    assert len(list(cache_of(bare).iterdir())) == 1


def test_copies_that_have_long_been_unused_are_removed(cluster):
    bare = cluster.nodes[0]
    bare.remove_dslaunch()
    old = [cache_of(bare) / (digit * 32) for digit in "abcd"]
    for used_at, copy in enumerate(old):
        copy.mkdir(parents=True)
        os.utime(copy, (used_at, used_at))
    until_two_are_gone = "until [ $(ls ~/.cache/dslaunch/builds | wc -l) = 3 ]; do sleep 0.05; done"

    assert on_node1(cluster, *shell(until_two_are_gone)).wait().code == 0

    assert [copy.exists() for copy in old] == [False, False, True, True]


def test_the_copy_can_bind_ranks_to_cores(cluster):
    bare = cluster.nodes[0]
    bare.remove_dslaunch()
    show = shell("grep -o '/.*libhwloc' /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/maps | uniq")

    (loaded,) = said(on_node1(cluster, "--bind_cores_to_rank", *show).wait())

    assert "/.cache/dslaunch/builds/" in loaded


def test_staged_files_reach_a_daemon_that_shares_no_folder(cluster):
    share_key(cluster)
    start_daemon(cluster.nodes[0])
    cluster.login.shell("mkdir /tmp/project; cd /tmp/project; seq 400000 >data; md5sum data >sum")
    flags = ["--launcher", "daemon", "--hostfile", cluster.hostfile(cluster.nodes[0].address)]

    result = cluster.login.run(*flags, "--stage", ".", "md5sum", "-c", "sum", cwd="/tmp/project")

    assert said(result) == ["data: OK"]
