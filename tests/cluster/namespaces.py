"""Sets of Linux namespaces that cannot outlive the test run."""

import contextlib
import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from support.jobs import DEADLINE, state_of

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
KINDS = ("--net", "--uts", "--mount", "--ipc", "--pid")

# The first process of the new PID namespace says its outer pid, then waits for the end of a pipe
# that only pytest holds. However pytest ends, the kernel then kills everything inside, and the
# interfaces and mounts go with it. Ignoring SIGCHLD reaps orphans, as init must.
INIT = """
read -r pid _ </proc/self/stat
mount -t proc proc /proc
echo "$pid"
exec env --ignore-signal=CHLD cat
"""


def missing_tools(*names):
    return [name for name in names if shutil.which(name, path=SYSTEM_PATH) is None]


@functools.cache
def why_unavailable():
    """Why this machine cannot hold a test cluster, or None."""
    if os.geteuid() != 0:
        return "the test cluster needs root"
    if missing := missing_tools("unshare", "nsenter", "ip", "nft", "ssh", "ssh-keygen", "sshd"):
        return f"the test cluster needs {', '.join(missing)}: see environments/debian.txt"
    probe = subprocess.run(
        ["unshare", *KINDS, "--fork", "--mount-proc", "true"],
        env={"PATH": SYSTEM_PATH},
        capture_output=True,
        text=True,
    )
    if probe.returncode != 0:
        return f"the test cluster needs namespaces: {probe.stderr.strip()}"
    return None


class Namespaces:
    """Has no name and no link to this machine's network, so any number can exist at once."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", *KINDS, "--fork", "--kill-child", "sh", "-ec", INIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
            cwd="/",
        )
        with self._holder.stdout as announcement:
            self.init = int(announcement.readline())
        self._identity = os.readlink(f"/proc/{self.init}/ns/pid")

    def enter(self, kinds=KINDS):
        """The words that make a command run inside."""
        assert not self._holder.stdin.closed, "these namespaces are gone"
        return [shutil.which("nsenter", path=SYSTEM_PATH), f"--target={self.init}", *kinds]

    def shell(self, script, kinds=KINDS):
        """Runs a script that must succeed, and returns its output."""
        done = subprocess.run(
            [*self.enter(kinds), "sh", "-ec", script],
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert done.returncode == 0, f"{script}\nexited {done.returncode}: {done.stderr}"
        return done.stdout

    def configure_network(self, *ip_commands):
        # Only the network is entered, so that `netns PID` understands the test's pids.
        batch = shlex.quote("\n".join(ip_commands))
        self.shell(f"echo {batch} | ip -batch -", kinds=["--net"])

    def path(self, inner):
        """Where the test finds a file of the inside."""
        return Path(f"/proc/{self.init}/root") / Path(inner).relative_to("/")

    def pids(self):
        """The live processes inside, by the pids that the test knows them under."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns/pid") == self._identity and state_of(entry.name) != "Z":
                    found.append(int(entry.name))
        return found

    def destroy(self):
        self._holder.stdin.close()
        self._holder.wait(DEADLINE)
