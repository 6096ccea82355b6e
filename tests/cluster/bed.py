"""A cluster on one machine: nodes with a real sshd each, on a switch that leads nowhere else.

Nodes share the test's folder, as they would a network file system, and the system's programs.
Each has its own home, /tmp, /run and /dev/shm. They come with the traps of real clusters: a node's
own name resolves to 127.0.1.1, its peers' names do not resolve, and its first interface is a
docker0 with the same address as everybody else's.
"""

import contextlib
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from support.jobs import BUILD, DEADLINE, DSLAUNCH, INHERITED, ROOT, Job, parent_of, wait_until

from cluster.namespaces import SYSTEM_PATH, Namespaces

HOME = Path("/run/home")
GUEST_HOME = Path("/run/guest")
DECOY_ADDRESS = "172.17.0.1"
OTHER_SSH_PORT = 2222

# ssh and sshd take the home folder from here, so the real ~/.ssh is never read or written.
PASSWD = f"""\
root:*:0:0::{HOME}:/bin/bash
guest:*:0:0::{GUEST_HOME}:/bin/sh
sshd:*:101:65534::/run/sshd:/usr/sbin/nologin
nobody:*:65534:65534::/nonexistent:/usr/sbin/nologin
"""

SSHD_CONFIG = f"""\
Port 22
Port {OTHER_SSH_PORT}
HostKey {HOME}/.ssh/id_ed25519
PidFile /run/sshd.pid
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
# The default exchange is several times dearer, and the tests connect often.
KexAlgorithms curve25519-sha256
"""


@dataclass(frozen=True)
class Process:
    pid: int  # As the test sees it; the node has its own numbers.
    parent: int
    name: str
    argv: tuple[str, ...]

    def kill(self, number=signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)


class NodeJob(Job):
    """A command on a node. `process` is its parent outside, which passes no signal on."""

    def __init__(self, node, argv, environment, cwd, **popen):
        self._node = node
        enter = [*node.enter(), "env", f"--chdir={cwd}"]
        super().__init__([*enter, *argv], node.shared, environment, **popen)

    def send_signal(self, number):
        def children():
            return [each for each in self._node.processes() if each.parent == self.process.pid]

        wait_until(children, "the command has started")[0].kill(number)


class Node(Namespaces):
    def __init__(self, name, address, shared):
        super().__init__()
        self.name = name
        self.address = address
        self.shared = shared
        self.jobs = []
        self._services = {self.init}
        self.environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.environment.pop("TMPDIR", None)
        self.environment |= {
            "HOME": str(HOME),
            "USER": "root",
            "LOGNAME": "root",
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
        }

    def boot(self, key):
        files = {
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
            "passwd": PASSWD,
            "shadow": "",
        }
        script = [
            f"echo {self.name} >/proc/sys/kernel/hostname",
            "mount -t sysfs sysfs /sys",
            "mount -t tmpfs tmpfs /dev/shm",
            "mount -t tmpfs -o mode=755 tmpfs /run",
            f"mkdir -p /run/etc /run/sshd {HOME}/.ssh {GUEST_HOME}/.ssh",
            f"mkdir -m 1777 /run/tmp; cp {quote(str(key))} {HOME}/.ssh/id_ed25519",
            f"cp {quote(f'{key}.pub')} {HOME}/.ssh/authorized_keys",
            f"cp {quote(f'{key}.pub')} {GUEST_HOME}/.ssh/authorized_keys",
            f"printf %s {quote('* ' + Path(f'{key}.pub').read_text())} >{HOME}/.ssh/known_hosts",
            f"printf %s {quote(SSHD_CONFIG)} >/run/etc/sshd_config",
        ]
        for name, text in files.items():
            script += [f"printf %s {quote(text)} >/run/etc/{name}"]
            script += [f"mount --bind /run/etc/{name} /etc/{name}"]
        for kept in sorted({self.shared, ROOT, BUILD.resolve(), Path(sys.prefix)}):
            if kept.is_relative_to("/tmp") and kept.exists():
                inside = quote(f"/run{kept}")
                script += [f"mkdir -p {inside}; mount --bind {quote(str(kept))} {inside}"]
        script += ["mount --rbind /run/tmp /tmp", "/usr/sbin/sshd -f /run/etc/sshd_config"]
        self.shell("\n".join(script))
        wait_until(self.path("/run/sshd.pid").exists, f"sshd listens on {self.name}")
        self.keep_running()

    @property
    def home(self):
        return self.path(HOME)

    def start(self, *args, env=None, command=(DSLAUNCH,), cwd=None, **popen):
        """Starts dslaunch, or another command, on this node and in the shared folder."""
        environment = self.environment | (env or {})
        job = NodeJob(self, [*command, *args], environment, cwd or self.shared, **popen)
        self.jobs.append(job)
        return job

    def run(self, *args, deadline=DEADLINE, **options):
        return self.start(*args, **options).wait(deadline)

    def processes(self, name=None):
        """What runs here apart from the node's services, or those of them with this name."""
        found = []
        for pid in set(self.pids()) - self._services:
            with contextlib.suppress(OSError):
                comm = Path(f"/proc/{pid}/comm").read_text().strip()
                argv = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[:-1]
                if name in (None, comm):
                    found.append(Process(pid, parent_of(pid), comm, tuple(argv)))
        return sorted(found, key=lambda process: process.pid)

    def crash(self):
        """Kills all but the services, so that no process sees another die. The files stay."""
        while found := self.processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in found:
                    process.kill(number)
        for job in self.jobs:
            job.process.send_signal(signal.SIGCONT)  # nsenter stops when its child does.

    def keep_running(self):
        """Counts whatever runs now among the node's services."""
        self._services |= set(self.pids())

    def hide(self, *folders):
        """Makes these folders empty on this node."""
        self.shell("\n".join(f"mount -t tmpfs tmpfs {quote(str(each))}" for each in folders))

    def remove_dslaunch(self):
        """Hides the build and the libraries that it links, and with them the tests' Python."""
        self.hide(BUILD, sys.prefix)

    def drop(self, match):
        """Silently drops the incoming packets that an nftables expression matches."""
        self._filter(f"{match} drop")

    def reset(self, match):
        """Answers them with a TCP reset, as a firewall that has forgotten a connection does."""
        self._filter(f"{match} reject with tcp reset")

    def _filter(self, rule):
        rules = (
            "add table inet faults; "
            "add chain inet faults input { type filter hook input priority 0; }; "
            f"add rule inet faults input iifname eth0 {rule}"
        )
        self.shell(f"nft {quote(rules)}")

    def refuse_incoming_connections(self):
        """As a laptop behind NAT does. Connections that the node opens still work."""
        self.drop("tcp flags & (syn | ack) == syn")

    def destroy(self):
        for job in self.jobs:
            # nsenter stops when its child does, and the node cannot end until it has reaped it.
            job.process.send_signal(signal.SIGCONT)
        super().destroy()
        for job in self.jobs:
            job.process.wait(DEADLINE)


class Cluster:
    """`login`, and `nodes` named node1, node2 and so on. Those names are ssh aliases."""

    def __init__(self, shared, private, node_count=3):
        self.shared = shared
        self.private = private
        with contextlib.ExitStack() as stack:
            self._switch = Namespaces()
            stack.callback(self._switch.destroy)
            self.machines = []
            for number in range(node_count + 1):
                name = f"node{number}" if number else "login"
                self.machines.append(Node(name, f"10.77.0.{10 + number}", shared))
                stack.callback(self.machines[-1].destroy)
            self.login, *self.nodes = self.machines
            self._connect()
            self._boot()
            self.destroy = stack.pop_all().close

    def _connect(self):
        for node in self.machines:
            node.configure_network(
                "link set lo up",
                "link add docker0 up type veth peer name container0",
                "link set container0 up",
                f"address add {DECOY_ADDRESS}/16 dev docker0",
            )
        self._add_bridge("eth0", {node: node.address for node in self.machines})

    def add_network(self, interface, prefix):
        """Joins the nodes by a second network, which is never cut. node1 gets PREFIX.1."""
        self._add_bridge(interface, {n: f"{prefix}.{i}" for i, n in enumerate(self.nodes, 1)})

    def _add_bridge(self, interface, addresses):
        commands = [f"link add {interface} up type bridge"]
        for node, address in addresses.items():
            port = f"{node.name}-{interface}"
            node.configure_network(
                f"link add {interface} up type veth peer name {port} netns {self._switch.init}",
                f"address add {address}/24 dev {interface}",
            )
            commands.append(f"link set {port} master {interface} up")
        self._switch.configure_network(*commands)

    def _boot(self):
        key = self.private / "key"
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key]
        subprocess.run(keygen, env={"PATH": SYSTEM_PATH}, check=True)
        aliases = "".join(f"Host {n.name}\n  HostName {n.address}\n" for n in self.machines)
        for node in self.machines:
            node.boot(key)
            (node.home / ".ssh/config").write_text(aliases)

    def add_ssh_config(self, text):
        """Puts lines first in the login node's ~/.ssh/config, where they win."""
        config = self.login.home / ".ssh/config"
        config.write_text(f"{text}\n{config.read_text()}")

    def write(self, name, text):
        path = self.shared / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def hostfile(self, *hosts, slots=1):
        """Writes a hostfile that names these hosts, or all of the nodes."""
        names = hosts or [node.name for node in self.nodes]
        return self.write("hosts", "".join(f"{name} slots={slots}\n" for name in names))

    def cut(self, node, *others):
        """Parts the node from these machines, or from all, without a word to either side."""
        for other in others or [each for each in self.machines if each is not node]:
            node.drop(f"ip saddr {other.address}")
            other.drop(f"ip saddr {node.address}")

    def heal(self):
        for node in self.machines:
            node.shell("nft flush ruleset")

    def unplug(self, node):
        self._switch.configure_network(f"link set {node.name}-eth0 nomaster")

    def plug_in(self, node):
        self._switch.configure_network(f"link set {node.name}-eth0 master eth0")

    def power_off(self, node):
        """The node dies too suddenly to close its connections."""
        self.unplug(node)
        node.destroy()
        self.machines.remove(node)

    def leftovers(self):
        return {node.name: found for node in self.machines if (found := node.processes())}

    def wait_until_idle(self, deadline=DEADLINE):
        try:
            wait_until(lambda: not self.leftovers(), "the nodes are idle", deadline)
        except AssertionError:
            raise AssertionError(f"left running: {self.leftovers()}") from None
