"""The ways to get a job onto the nodes, for tests of what all of them promise."""

from support.jobs import wait_until

DAEMON_PORT = 29450
KEY = ".config/dslaunch/key"


def share_key(cluster):
    """Makes a key on the login node and copies it to the others, as the manual says to."""
    made = cluster.login.run("keygen")
    assert made.code == 0, made.stderr
    for node in cluster.nodes:
        (node.home / KEY).parent.mkdir(parents=True)
        (node.home / KEY).touch(0o600)
        (node.home / KEY).write_bytes((cluster.login.home / KEY).read_bytes())


def start_daemon(node, *args, port=DAEMON_PORT, env=None):
    daemon = node.start("daemon", *args, cwd="/", env=env)

    def listens():
        assert daemon.process.poll() is None, daemon.stderr
        return node.shell(f"ss -Hltn sport = :{port}")

    wait_until(listens, f"the daemon listens on {node.name}")
    node.keep_running()
    return daemon


def address_file(cluster, slots=1):
    """Without ssh there are no aliases, and names do not resolve."""
    return cluster.hostfile(*[node.address for node in cluster.nodes], slots=slots)


class Way:
    """Starts jobs of one rank a node from the login node."""

    def __init__(self, name, cluster):
        self.name = name
        self._login = cluster.login
        self._flags = []
        self.hosts = [node.name for node in cluster.nodes]
        if name == "ssh":
            self._flags = ["--hostfile", cluster.hostfile()]
        elif name == "daemon":
            share_key(cluster)
            for node in cluster.nodes:
                start_daemon(node)
            self._flags = ["--launcher", "daemon", "--hostfile", address_file(cluster)]
            self.hosts = [node.address for node in cluster.nodes]
        else:
            # salloc would run dslaunch as its child, and clean up after it.
            count = len(cluster.nodes)
            granted = self._login.run("--no-shell", f"--nodes={count}", command=["salloc"])
            assert "Granted job allocation 1" in granted.stderr
            self._login.environment |= {
                "SLURM_JOB_ID": "1",
                "SLURM_JOB_NODELIST": f"node[1-{count}]",
                "SLURM_JOB_NUM_NODES": str(count),
            }

    def start(self, *args, **options):
        return self._login.start(*self._flags, *args, **options)

    def run(self, *args, **options):
        return self.start(*args, **options).wait()
