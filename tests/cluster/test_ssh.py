"""Reaching nodes with the user's ssh, and bringing them what they lack."""

import signal
import sys

from support.jobs import DSLAUNCH, wait_until
from support.terminals import Terminal

from cluster.bed import GUEST_HOME, OTHER_SSH_PORT
from cluster.ranks import MEET, SAY_HOSTNAME, STAY, said, shell

SAY_SSH_PORT = shell('echo "${SSH_CONNECTION##* }"')


def launch(cluster, *args, hosts=(), **options):
    return cluster.login.run("--hostfile", cluster.hostfile(*hosts), *args, **options)


def staged_launchers(node):
    return [path for path in node.home.rglob("dslaunch") if path.is_file()]


def test_slots_become_ranks_in_hostfile_order(cluster):
    hosts = cluster.write("hosts", "node3 slots=2\nnode1 slots=1\n")

    result = cluster.login.run(
        "--hostfile", hosts, *shell('echo "$(hostname) $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK"')
    )

    assert said(result) == ["node3 0/2 0", "node3 1/2 0", "node1 0/1 1"]


def test_a_remote_rank_is_debugged_with_line_editing(cluster):
    script = "import os\nif os.environ['RANK'] == '1':\n    breakpoint()\n    print('on')\n"
    cluster.write("rank.py", script)
    commands = f"$DSLAUNCH --hostfile {cluster.hostfile('node1', 'node2')} {sys.executable} rank.py"

    with Terminal(cluster.login, commands) as terminal:
        terminal.wait_for("(Pdb) ")
        terminal.type("os.uname().nodename + 'é日\x7f'\x01p \r")  # Backspace and Ctrl-A.
        terminal.wait_for("'node2é'\n(Pdb) ")
        terminal.type("\x1b[A * 2\r")  # The up arrow.
        terminal.wait_for("'node2éé'\n(Pdb) ")
        terminal.type("c\r")
        assert terminal.wait() == 0
        assert terminal.is_restored()


def test_this_machine_is_used_without_ssh(cluster):
    first = cluster.nodes[0]
    first.drop("tcp dport 22")

    result = first.run("--hostfile", cluster.hostfile("node2", "node1"), *SAY_SSH_PORT)

    assert said(result) == ["22", ""]


def test_ranks_meet_at_the_launching_machine(cluster):
    result = cluster.nodes[0].run("--hostfile", cluster.hostfile("localhost", "node2"), *MEET)

    assert said(result) == [f"node1 {cluster.nodes[0].address} eth0"] * 2


def test_hosts_may_be_aliases_addresses_and_other_accounts(cluster):
    cluster.add_ssh_config(f"Host big-box\n HostName {cluster.nodes[0].address}\n User guest")
    hosts = ["big-box", cluster.nodes[1].address, "guest@node3"]

    result = launch(cluster, *shell('echo "$(hostname) $HOME"'), hosts=hosts)

    assert said(result) == [f"node1 {GUEST_HOME}", "node2 /run/home", f"node3 {GUEST_HOME}"]


def test_the_port_comes_from_a_flag_launcher_args_or_the_hostfile(cluster):
    port = str(OTHER_SSH_PORT)
    hosts = ["node1", "node2"]

    assert said(launch(cluster, "--ssh_port", port, *SAY_SSH_PORT, hosts=hosts)) == [port] * 2
    options = f"--launcher_args=-o 'Port {port}'"
    assert said(launch(cluster, options, *SAY_SSH_PORT, hosts=hosts)) == [port] * 2
    hosts[1] += f" port={port}"
    assert said(launch(cluster, *SAY_SSH_PORT, hosts=hosts)) == ["22", port]


def test_the_settings_of_deepspeeds_pdsh_reach_ssh(cluster):
    show = shell('echo "$HOME ${SSH_CONNECTION##* }"')
    flags = ["--launcher", "pdsh", "--launcher_args", "-l guest -t 100"]

    for env in (
        {"PDSH_SSH_ARGS_APPEND": f"-p {OTHER_SSH_PORT}"},
        {"PDSH_SSH_ARGS": f"-2 -a -x -oPort={OTHER_SSH_PORT} -l%u %h"},
    ):
        result = launch(cluster, *flags, *show, hosts=["node1"], env=env)
        assert said(result) == [f"{GUEST_HOME} {OTHER_SSH_PORT}"]


def test_an_sshd_that_takes_one_login_at_a_time_gets_them_all(cluster):
    node = cluster.nodes[0]
    config = "-f /run/etc/sshd_config -o PidFile=/run/busy.pid -E /run/busy.log"
    node.shell(f"/usr/sbin/sshd {config} -p 2200 -o MaxStartups=1")
    wait_until(node.path("/run/busy.pid").exists, "the second sshd listens")
    cluster.add_ssh_config(f"Host box*\n HostName {node.address}\n Port 2200\n LogLevel QUIET")

    result = launch(cluster, *SAY_HOSTNAME, hosts=[f"box{number}" for number in range(6)])

    assert said(result) == ["node1"] * 6
    assert "maxstartups" in node.path("/run/busy.log").read_text().lower()


def test_nodes_behind_a_jump_host(cluster):
    for node in cluster.nodes[1:]:
        cluster.cut(cluster.login, node)
    cluster.add_ssh_config("Host node2 node3\n ProxyJump node1")

    result = launch(cluster, *MEET, hosts=["node2", "node3"])

    assert said(result) == [f"node2 {cluster.nodes[1].address} eth0"] * 2
    cluster.wait_until_idle()


def test_nodes_need_not_reach_the_launching_machine(cluster):
    cluster.login.refuse_incoming_connections()

    assert said(launch(cluster, *MEET)) == [f"node1 {cluster.nodes[0].address} eth0"] * 3


def test_a_shared_ssh_connection_is_used_and_left_running(cluster):
    cluster.add_ssh_config("ControlMaster auto\nControlPath ~/.ssh/%h\nControlPersist yes\n")

    for _ in range(2):
        assert said(launch(cluster, *SAY_HOSTNAME)) == ["node1", "node2", "node3"]
        assert len(cluster.login.processes("ssh")) == 3


def test_a_talkative_login_shell_does_no_harm(cluster):
    (cluster.nodes[1].home / ".bashrc").write_text("echo Welcome; printf 'no newline'; echo x >&2")

    assert said(launch(cluster, *SAY_HOSTNAME)) == ["node1", "node2", "node3"]


def test_the_workers_settings_travel_and_unrelated_variables_stay_behind(cluster):
    env = {"UNRELATED": "1", "DSLAUNCH_COLLECTIVE_TIMEOUT": "7200"}

    result = launch(cluster, *shell('echo "<$UNRELATED>$DSLAUNCH_COLLECTIVE_TIMEOUT"'), env=env)

    assert said(result) == ["<>7200"] * 3


def test_the_address_port_and_interface_can_be_chosen(cluster):
    cluster.add_network("fast0", "10.78.0")
    show = shell('echo "$MASTER_ADDR $MASTER_PORT $GLOO_SOCKET_IFNAME"')

    chosen = launch(cluster, "--master_addr", "10.78.0.1", "--master_port", "12345", *show)
    assert said(chosen) == ["10.78.0.1 12345 fast0"] * 3

    forced = launch(cluster, "--interface", "fast0", "--master_port", "12345", *show)
    assert said(forced) == ["10.78.0.1 12345 fast0"] * 3


def test_an_address_that_is_firewalled_is_passed_over(cluster):
    cluster.add_network("fast0", "10.78.0")
    for node in cluster.nodes:
        node.drop(f"ip daddr {node.address} ip saddr != {cluster.login.address}")

    assert said(launch(cluster, *MEET)) == ["node1 10.78.0.1 fast0"] * 3


def test_a_job_over_ssh_listens_on_no_port(cluster):
    job = cluster.login.start("--hostfile", cluster.hostfile(), *STAY)
    job.wait_for_stdout("up", 3)

    for node in cluster.machines:
        assert [row for row in node.shell("ss -Hltunp").splitlines() if "sshd" not in row] == []


def test_a_node_without_dslaunch_gets_a_copy_once(cluster):
    bare = cluster.nodes[1]
    bare.remove_dslaunch()
    show = shell('echo "$(hostname)<$LD_LIBRARY_PATH>"')

    assert said(launch(cluster, *show)) == ["node1<>", "node2<>", "node3<>"]
    (copy,) = staged_launchers(bare)
    first = copy.stat()
    assert staged_launchers(cluster.nodes[0]) == []

    assert said(launch(cluster, *show)) == ["node1<>", "node2<>", "node3<>"]
    assert (copy.stat().st_ino, copy.stat().st_ctime_ns) == (first.st_ino, first.st_ctime_ns)


def test_another_program_at_the_same_path_is_not_mistaken_for_dslaunch(cluster):
    cluster.nodes[0].shell(f"mount --bind /bin/true {DSLAUNCH}")

    assert said(launch(cluster, *SAY_HOSTNAME, hosts=["node1", "node2"])) == ["node1", "node2"]


def test_jobs_that_copy_dslaunch_at_once_all_run(cluster):
    cluster.nodes[0].remove_dslaunch()
    hosts = cluster.hostfile("node1")

    jobs = [cluster.login.start("--hostfile", hosts, *SAY_HOSTNAME) for _ in range(3)]

    assert [said(job.wait()) for job in jobs] == [["node1"]] * 3
    assert len(staged_launchers(cluster.nodes[0])) == 1


def test_a_node_with_no_room_for_the_copy_says_so(cluster):
    bare = cluster.nodes[0]
    bare.remove_dslaunch()
    bare.shell("mount -o remount,size=2m /run; mount -o remount,size=2m /dev/shm")

    result = launch(cluster, *SAY_HOSTNAME)

    assert result.code == 125
    assert "node1" in result.stderr
    assert "No space left on device" in result.stderr
    assert staged_launchers(bare) == []
    cluster.wait_until_idle()


def test_staged_files_reach_nodes_that_share_no_folder(cluster):
    cluster.login.shell("""
        mkdir -p /tmp/project/'some data'; cd /tmp/project; echo first >'some data/x'
        printf '#!/bin/sh\\ncat "some data/x"\\n' >train; chmod +x train
    """)
    command = ["--stage", "train", "--stage", "some data", "./train"]

    assert said(launch(cluster, *command, cwd="/tmp/project")) == ["first"] * 3

    cluster.login.path("/tmp/project/some data/x").write_text("second\n")
    assert said(launch(cluster, *command, cwd="/tmp/project")) == ["second"] * 3


def test_stopping_one_job_leaves_another_on_the_same_nodes_alone(cluster):
    hosts = cluster.hostfile()
    patient = shell("echo up; until [ -e go ]; do sleep 0.1; done; echo done")
    stopped, spared = (cluster.login.start("--hostfile", hosts, *patient) for _ in range(2))
    stopped.wait_for_stdout("up", 3)
    spared.wait_for_stdout("up", 3)

    stopped.send_signal(signal.SIGTERM)
    assert stopped.wait().code == 143
    cluster.write("go", "")

    assert said(spared.wait()) == ["up\ndone"] * 3
