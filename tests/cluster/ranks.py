"""Small programs for the ranks to run, and ways to read what they print."""

import json
import re

TAGGED_LINE = re.compile(r"^\[rank +(\d+)(?: +(\S+?) *)?\] (.*)$", re.MULTILINE)


def shell(script):
    return ["sh", "-c", script]


SAY_HOSTNAME = shell("cat /proc/sys/kernel/hostname")

# The grandchild leaves the session, so only a launcher that hunts for it will end it.
STAY = shell("setsid sleep 3000 & echo up; wait")

# Rank 0 listens where the variables say, and answers each of the others with its address.
MEET = [
    "python3",
    "-c",
    """
import os, socket, time
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.create_server(("", master[1]))
    for _ in range(int(os.environ["WORLD_SIZE"]) - 1):
        server.accept()[0].sendall(socket.gethostname().encode())
    host = socket.gethostname()
else:
    while (peer := socket.socket()).connect_ex(master):
        peer.close()
        time.sleep(0.05)
    host = peer.recv(64).decode()
print(host, master[0], os.environ.get("GLOO_SOCKET_IFNAME"))
""",
]


def lines_by_rank(text):
    lines = {}
    for rank, _, line in TAGGED_LINE.findall(text):
        lines.setdefault(int(rank), []).append(line)
    return lines


def said(result):
    """What each rank of a successful job printed, in rank order."""
    assert result.code == 0, result.stderr
    lines = lines_by_rank(result.stdout)
    assert sorted(lines) == list(range(len(lines))), result.stdout
    return ["\n".join(lines[rank]) for rank in sorted(lines)]


def cause(cluster, report="report.json"):
    return json.loads((cluster.shared / report).read_text())["cause"]
