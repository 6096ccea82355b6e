"""PyTorch's store, served by the agent of rank 0's node."""

import sys

import pytest
from support.jobs import CACHE, free_port
from support.ranks import CLIENT_ENVIRONMENT, python_rank

pytestmark = pytest.mark.full_build

IMPORTS = """
        import socket
        from support.torch_store import *
"""

OLD_CALLS = "add append check compare_set delete_key get multi_get multi_set num_keys set wait"
NEWER_CALLS = f"{OLD_CALLS} list_keys queue_len queue_pop queue_push"


def run(dslaunch, body, *flags, python=sys.executable):
    script = python_rank(dslaunch, IMPORTS + body)
    return dslaunch.run(*flags, script, env=CLIENT_ENVIRONMENT | {"PYTHON_EXEC": str(python)})


def python_of(environment):
    if environment is None:
        return sys.executable
    if not (CACHE / "envs" / environment / "layers" / f"{environment}.txt").exists():
        pytest.skip("the other versions of PyTorch are not installed: run scripts/setup-peers")
    return CACHE / "envs" / environment / "bin" / "python"


@pytest.mark.parametrize(
    ("environment", "calls"),
    [("old-torch", OLD_CALLS), (None, NEWER_CALLS), ("peers", f"{NEWER_CALLS} barrier")],
    ids=["old", "built-with", "new"],
)
def test_it_answers_as_pytorch_does_and_outlives_rank_0(dslaunch, environment, calls):
    body = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        import torch, torch.distributed as dist

        for turn in range(2):
            if turn == 1 and rank == 1:
                wait_for("closed")
            dist.init_process_group("gloo")
            total = torch.ones(1)
            dist.all_reduce(total)
            assert total == 2 and not listens_here(master()[1])
            dist.destroy_process_group()
            if rank == 0:
                Path("closed" if turn == 0 else "closed again").touch()
        wait_for("closed again")

        store = dist.TCPStore(*master(), is_master=rank == 0)
        if rank == 0:
            oracle = dist.TCPStore("127.0.0.1", 0, is_master=True)
            assert listens_here(oracle.port)
            results = results_of_calls(store)
            for ours, theirs in zip(results, results_of_calls(oracle), strict=True):
                assert ours == theirs, (ours, theirs)
            print("compared", *{name for name, _ in results})
            store.set("last words", "farewell")
            Path("compared").touch()
            store.wait(["heard"])
            os.kill(os.getpid(), signal.SIGKILL)
        wait_for("compared")
        store.set("heard", "")
        signal.sigwait([signal.SIGTERM])
        late = dist.TCPStore(*master())
        late.set("after", "still here")
        print(store.get("last words").decode(), store.get("after").decode())
    """

    result = run(dslaunch, body, "--nproc-per-node", 2, python=python_of(environment))

    assert result.code == 128 + 9, result.stderr
    assert set(result.stdout.partition("compared ")[2].splitlines()[0].split()) >= {*calls.split()}
    assert "farewell still here" in result.stdout
    assert "[rank 1]" not in result.stderr


def test_a_restart_on_a_fixed_port_finds_no_keys(dslaunch):
    body = """
        attempt = os.environ["DSLAUNCH_ATTEMPT"]
        if rank == 0:
            wait_for(f"tried {attempt}")
            from torch.distributed import TCPStore
            store = TCPStore(*master(), is_master=True)
            print("attempt", attempt, "counts", store.add("count", 1))
            sys.exit(attempt == "1")
        assert socket.socket().connect_ex(master()) != 0
        Path(f"tried {attempt}").touch()
    """
    flags = ("--nproc-per-node", 2, "--max-restarts", 1, "--master-port", free_port())

    result = run(dslaunch, body, *flags)

    assert result.code == 0, result.stderr
    assert "attempt 1 counts 1" in result.stdout
    assert "attempt 2 counts 1" in result.stdout


def test_programs_keep_their_own_ways_to_meet(dslaunch):
    body = f"""
        import torch.distributed as dist
        port = master()[1]

        def bind_it_ourselves():
            with socket.create_server(("", port)):
                assert listens_here(port)

        def is_served_by_us(on_port, **options):
            dist.init_process_group("gloo", **options)
            ours = listens_here(on_port)
            dist.destroy_process_group()
            return ours

        bind_it_ourselves()
        assert not is_served_by_us(port)
        bind_it_ourselves()

        if (child := os.fork()) == 0:
            os._exit(is_served_by_us(port))
        assert os.waitpid(child, 0)[1] == 0

        store = dist.TCPStore(*master(), is_master=True)
        for _ in range(2):
            client = connect(master())
            client.sendall(bytes([200]))
            assert add_one(client) is None
        assert store.add("count", 1) == 1
        del store

        os.environ["MASTER_ADDR"] = "127.0.1.1"
        assert not is_served_by_us(port)
        other = {free_port()}
        url = f"tcp://localhost:{{other}}"
        assert is_served_by_us(other, init_method=url, rank=0, world_size=1)
        os.environ["MASTER_PORT"] = str(other)
        assert is_served_by_us(other)
    """

    result = run(dslaunch, body, "--nproc-per-node", 1)

    assert result.code == 0, result.stderr
    assert result.stderr.count("it sent a query of type 200") == 1


def test_the_switch_leaves_it_to_rank_0(dslaunch):
    body = """
        from torch.distributed import TCPStore
        store = TCPStore(*master(), is_master=True)
        assert listens_here(store.port)
    """

    result = run(dslaunch, body, "--nproc-per-node", 1, "--store-in-rank")

    assert result.code == 0, result.stderr
