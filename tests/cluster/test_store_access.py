"""Who may use PyTorch's store."""

import pytest
from support.jobs import wait_until
from support.ranks import CLIENT_ENVIRONMENT, python_rank

pytestmark = pytest.mark.full_build

PORT = 23456
BEHIND_NAT = "10.99.0.1"

RANK = f"""
    import encodings.idna
    from support.torch_store import *
    if rank == 0:
        from torch.distributed import TCPStore
        store = TCPStore(*master(), is_master=True)
        Path("open").touch()
        if os.fork() == 0:
            os.setuid(1234)
            print("as another user:", add_one(connect(master())) is not None)
            os._exit(0)
        os.wait()
        wait_for("served")
        sys.exit()
    wait_for("open")
    hosts = [master()[0], "10.78.0.1", "fd77::1"] if rank == 1 else [master()[0]]
    print("served:", *(add_one(connect((host, {PORT}))) is not None for host in hosts))
    wait_for("done")
"""

OUTSIDER = f"""
import os, sys
from support.torch_store import add_one, connect
import encodings.idna
os.setuid(int(sys.argv[2]))
print(add_one(connect((sys.argv[1], {PORT}))))
"""


def test_the_jobs_nodes_and_users_are_served_and_no_others(cluster):
    first, second, third = cluster.nodes
    cluster.add_network("fast0", "10.78.0")
    for number, node in enumerate(cluster.nodes, 1):
        node.configure_network(f"address add fd77::{number}/64 dev fast0 nodad")
    first.configure_network(f"route add {BEHIND_NAT} via {third.address}")
    third.shell(
        "nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; "
        f"add rule ip nat out ip daddr {first.address} snat to {BEHIND_NAT}'"
    )

    def count_from(node, user):
        words = ("-c", OUTSIDER, first.address, user)
        result = node.run(*words, command=["python3"], env=CLIENT_ENVIRONMENT)
        assert result.code == 0, result.stderr
        return result.stdout.strip()

    flags = ("-H", cluster.hostfile(), "--master-addr", first.address, "--master-port", PORT)
    job = cluster.login.start(*flags, python_rank(cluster, RANK), env=CLIENT_ENVIRONMENT)
    job.wait_for_stdout("as another user: True")
    job.wait_for_stdout("served: True True True\n")
    job.wait_for_stdout("served: True\n")
    cluster.write("served", "")
    wait_until(lambda: not first.processes("python3"), "rank 0's node has no rank left")
    wait_until(lambda: first.shell(f"ss -Hltn sport = :{PORT}"), "the store is open")

    assert count_from(cluster.login, 0) == "None"
    assert count_from(first, 4321) == "None"
    assert count_from(second, 0) == "6"
    cluster.write("done", "")
    result = job.wait()
    assert result.code == 0, result.stderr
    assert result.stderr.count("PyTorch's store refused") == 1
    assert f"from {cluster.login.address}: that is none of the job's nodes" in result.stderr
