"""The store, barriers and broadcasts, through the real libdslaunch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.jobs import BUILD, ROOT
from support.ranks import CLIENT_ENVIRONMENT, client_rank

NCCL = Path(sys.prefix) / "lib" / "libnccl.so.2"


def run_ranks(dslaunch, count, body, *flags, env=None):
    script = client_rank(dslaunch, body)
    environment = CLIENT_ENVIRONMENT | (env or {})
    result = dslaunch.run("--nproc-per-node", count, *flags, script, env=environment)
    assert result.code == 0, result.stderr
    return sorted(result.stdout.splitlines())


def test_ranks_on_several_nodes_learn_their_facts(dslaunch):
    hosts = dslaunch.write("hosts", "a slots=1\nb slots=2\n")
    script = client_rank(
        dslaunch,
        """
        i = client.info
        print(i.rank, i.world_size, i.local_rank, i.local_world_size, i.node_rank, i.node_count,
              i.attempt, i.host.decode(), i.job_id.decode() == os.environ["DSLAUNCH_JOB_ID"])
        """,
    )
    result = dslaunch.run("-H", hosts, "--launcher", "local", script, env=CLIENT_ENVIRONMENT)
    assert sorted(result.stdout.splitlines()) == [
        "[rank 0 a] 0 3 0 1 0 2 1 a True",
        "[rank 1 b] 1 3 0 2 1 2 1 b True",
        "[rank 2 b] 2 3 1 2 1 2 1 b True",
    ]


def test_the_largest_binary_value_reaches_a_waiting_rank(dslaunch):
    body = """
        value = bytes(range(256)) * 65536
        if rank == 0:
            client.set(b"k\\0ey", value)
            try:
                client.set(b"key", value + b"!")
            except Failure as failure:
                print(failure.status == INVALID_ARGUMENT, failure)
        else:
            print(client.get(b"k\\0ey") == value)
        """
    assert run_ranks(dslaunch, 2, body) == [
        "[rank 0] True the value has 16777217 bytes; the limit is 16777216",
        "[rank 1] True",
    ]


def test_adds_from_many_threads_all_count_while_another_thread_waits(dslaunch):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(5) as pool:
            waiting = pool.submit(client.get, b"done")
            list(pool.map(lambda _: client.add(b"n", 1), range(200)))
            client.barrier(b"added")
            client.set(b"done", client.get(b"n"))
            print(waiting.result().decode())
        """
    assert run_ranks(dslaunch, 4, body) == [f"[rank {rank}] 800" for rank in range(4)]


def test_one_rank_wins_a_compare_and_set(dslaunch):
    body = 'print(*client.compare_set(b"leader", b"", b"%d" % rank))'
    lines = [line.split() for line in run_ranks(dslaunch, 6, body, "--no-tag")]
    assert [won for won, _ in lines] == ["False"] * 5 + ["True"]
    assert len({leader for _, leader in lines}) == 1


def test_a_forked_child_and_its_parent_both_use_the_client(dslaunch):
    body = """
        child = os.fork()
        for _ in range(200):
            key = b"child" if child == 0 else b"parent"
            client.set(key, key)
            assert client.get(key) == key
        if child == 0:
            os._exit(0)
        print(os.waitpid(child, 0)[1])
        """
    assert run_ranks(dslaunch, 1, body) == ["[rank 0] 0"]


def test_timeouts_name_what_is_missing(dslaunch):
    body = """
        if rank == 0:
            client.set(b"here", b"")
            for call in (lambda: client.barrier(b"start", 50),
                         lambda: client.wait([b"a", b"here", b"b"], 50)):
                try:
                    call()
                except Failure as failure:
                    print(failure.status == TIMEOUT, failure)
            client.set(b"done", b"")
        client.wait([b"done"])
        """
    assert run_ranks(dslaunch, 4, body, "--no-tag") == [
        'True timed out after 50 ms at barrier "start", waiting for ranks 1-3',
        'True timed out after 50 ms waiting for keys "a", "b"',
    ]


def test_a_barrier_fails_when_a_rank_has_left_instead_of_hanging(dslaunch):
    body = """
        if rank == 0:
            try:
                client.barrier(b"end")
            except Failure as failure:
                print(failure.status == PEER_EXITED, failure)
        """
    assert run_ranks(dslaunch, 2, body) == [
        '[rank 0] True rank 1 exited without reaching barrier "end"'
    ]


def test_the_last_progress_is_in_the_report(dslaunch):
    body = """
        for step in range(1, 2001):
            client.report_progress(step, loss=1 / step)
        os._exit(0)
        """
    run_ranks(dslaunch, 2, body, "--report", "report.json")
    progress = [rank["progress"] for rank in dslaunch.read_json("report.json")["ranks"]]
    assert [(p["step"], p["values"]) for p in progress] == [(2000, {"loss": 1 / 2000})] * 2


@pytest.mark.full_build
def test_a_real_nccl_id_arrives_intact_at_8_ranks(dslaunch):
    body = f"""
        unique_id = ctypes.create_string_buffer(128)
        if rank == 3:
            assert ctypes.CDLL("{NCCL}").ncclGetUniqueId(unique_id) == 0
            Path("made").write_text(unique_id.raw.hex())
        client.call("broadcast_nccl_id", 3, unique_id, c_int64(FOREVER))
        print(unique_id.raw.hex())
        """
    received = run_ranks(dslaunch, 8, body, "--no-tag", env={"NCCL_SOCKET_IFNAME": "lo"})
    made = (dslaunch.folder / "made").read_text()
    assert any(bytes.fromhex(made))
    assert received == [made] * 8


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to become another user")
def test_another_user_cannot_reach_the_store(dslaunch):
    body = """
        import socket
        path = os.environ["DSLAUNCH_SOCKET"]
        os.seteuid(65534)
        try:
            socket.socket(socket.AF_UNIX).connect(path)
        except PermissionError:
            print("kept out by the folder")
        os.seteuid(0)
        os.chmod(os.path.dirname(path), 0o777)
        os.chmod(path, 0o777)
        os.seteuid(65534)
        try:
            Client()
        except Failure as failure:
            print("kept out by the agent:", failure.status == DISCONNECTED)
        """
    assert run_ranks(dslaunch, 1, body, "--no-tag") == [
        "kept out by the agent: True",
        "kept out by the folder",
    ]


def test_junk_on_the_socket_does_not_harm_the_job(dslaunch):
    body = """
        import socket
        for junk in (b"\\xff" * 64, b"\\x03\\0\\0\\0abc", b"\\x10"):
            with socket.socket(socket.AF_UNIX) as peer:
                peer.connect(os.environ["DSLAUNCH_SOCKET"])
                peer.sendall(junk)
        print(client.add(b"n", 5))
        """
    assert run_ranks(dslaunch, 1, body) == ["[rank 0] 5"]


def test_the_library_exports_only_its_api_and_needs_no_grpc():
    library = CLIENT_ENVIRONMENT["LIBDSLAUNCH"]
    readelf = Path(sys.prefix) / "bin" / "x86_64-conda-linux-gnu-readelf"
    text = subprocess.check_output(
        [readelf, "--wide", "--dynamic", "--dyn-syms", library], text=True
    )
    needed = re.findall(r"NEEDED.*\[(.*)\]", text)
    assert needed and all(re.match(r"lib(c|m|dl|rt|pthread)\.so|ld-linux", n) for n in needed)
    exported = re.findall(r"(?:FUNC|OBJECT) +(?:GLOBAL|WEAK) +DEFAULT +\d+ (\S+)", text)
    header = (ROOT / "launcher/client/include/dslaunch/dslaunch.h").read_text()
    assert set(exported) == set(re.findall(r"DSLAUNCH_API [^(;]*\b(dslaunch_\w+)\(", header))


def test_the_c_example(dslaunch):
    result = dslaunch.run("--nproc-per-node", 4, BUILD / "examples" / "hello_ranks")
    assert result.code == 0, result.stderr
    assert "[rank 0] the ranks add up to 6" in result.stdout.splitlines()
    assert result.stdout.count("hello from rank") == 4


def test_the_c_example_says_when_it_was_not_launched(dslaunch):
    result = dslaunch.run(command=[BUILD / "examples" / "hello_ranks"])
    assert result.code == 1
    assert "start this program with dslaunch" in result.stderr
