"""The same command on every node, meeting on loopback."""

import os
import signal
import socket

import pytest
from support.jobs import DSLAUNCH, free_port, wait_until
from support.ranks import python_rank

WAITS = 'print("ready"); wait_for("go")'


class Meeting:
    def __init__(self, dslaunch):
        self.dslaunch = dslaunch
        self.port = free_port()

    def static(self, node_rank, *args, nodes=2, **options):
        place = ("--node-rank", node_rank, "--master-addr", "127.0.0.1", "--master-port", self.port)
        return self.dslaunch.start("--nnodes", nodes, *place, *args, **options)

    def dynamic(self, *args, nodes=2, run_id="run"):
        place = ("--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{self.port}")
        return self.dslaunch.start("--nnodes", nodes, "--rdzv-id", run_id, *place, *args)

    def connect(self):
        def attempt():
            try:
                return socket.create_connection(("127.0.0.1", self.port))
            except ConnectionRefusedError:
                return None

        return wait_until(attempt, "the first node listens")


@pytest.fixture
def meeting(dslaunch):
    assert dslaunch.run("keygen").code == 0
    return Meeting(dslaunch)


def words(job):
    result = job.wait()
    assert result.code == 0, result.stderr
    return sorted(line.split("] ", 1)[1] for line in result.stdout.splitlines())


def test_each_node_runs_its_own_command_and_shows_its_own_ranks(meeting):
    show = 'echo $0 $RANK/$WORLD_SIZE; [ "$MASTER_PORT" != ' + f"{meeting.port} ]"
    second = meeting.static(1, "--nproc-per-node", 2, "sh", "-c", show, "second")
    first = meeting.static(0, "sh", "-c", show, "first")
    assert words(first) == ["first 0/3"]
    assert words(second) == ["second 1/3", "second 2/3"]


def test_a_venv_scripts_daemon_is_ended_but_not_a_child_from_before_exec(dslaunch, meeting):
    dslaunch.write("activate", "setsid sleep 1000 &")
    shell = ("sh", "-c", 'tail -f /dev/null & exec "$@"', "sh", DSLAUNCH)
    first = meeting.static(0, "true")
    second = meeting.static(1, "--venv_script", "activate", "true", command=shell)
    assert (first.wait().code, second.wait().code) == (0, 0)
    assert second.processes("sleep") == []
    assert len(wait_until(lambda: second.processes("tail"), "the earlier child runs tail")) == 1


def test_the_first_node_can_show_all(meeting):
    first = meeting.static(0, "--show-ranks", "all", "printenv", "RANK")
    second = meeting.static(1, "printenv", "RANK")
    assert (words(first), words(second)) == (["0", "1"], ["1"])


def test_nodes_without_numbers_are_given_them(meeting):
    jobs = [meeting.dynamic("printenv", "GROUP_RANK", nodes=3) for _ in range(3)]
    assert sorted(words(job) for job in jobs) == [["0"], ["1"], ["2"]]


def test_deepspeeds_no_ssh(dslaunch, meeting):
    hosts = dslaunch.write("hosts", "a slots=1\nb slots=2\n")
    flags = ("-H", hosts, "--no_ssh", "--master_addr", "127.0.0.1", "--master_port", meeting.port)
    jobs = [dslaunch.start(*flags, "--node_rank", rank, "printenv", "RANK") for rank in (1, 0)]
    assert [words(job) for job in jobs] == [["1", "2"], ["0"]]
    assert "[rank 2 b] 2" in jobs[0].stdout


def test_every_node_exits_with_the_jobs_status_and_cause(dslaunch, meeting):
    script = python_rank(dslaunch, "sys.exit(7) if rank == 2 else linger()")
    jobs = [meeting.static(n, "--report", f"{n}.json", script, nodes=3) for n in range(3)]
    assert [job.wait().code for job in jobs] == [7] * 3
    assert [dslaunch.read_json(f"{n}.json")["cause"]["rank"] for n in range(3)] == [2] * 3


def test_stopping_any_node_cancels_the_job(dslaunch, meeting):
    jobs = [meeting.static(n, python_rank(dslaunch, WAITS, f"{n}.py")) for n in range(2)]
    jobs[1].wait_for_stdout("ready")
    jobs[1].process.terminate()
    assert [job.wait().code for job in jobs] == [143] * 2


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_node_is_noticed_by_the_other(dslaunch, meeting, victim):
    script = python_rank(dslaunch, WAITS)
    jobs = [meeting.static(n, "--heartbeat-timeout", 4, script) for n in range(2)]
    for job in jobs:
        job.wait_for_stdout("ready")
    jobs[victim].process.kill()
    assert jobs[1 - victim].wait().code == 125
    for job in jobs:
        job.wait_until_gone()


def test_ctrl_z_outlasts_the_heartbeat_timeout(dslaunch, meeting):
    script = python_rank(dslaunch, WAITS)
    jobs = [meeting.static(n, "--heartbeat-timeout", 3, script) for n in range(2)]
    jobs[1].wait_for_stdout("ready")
    jobs[0].process.send_signal(signal.SIGTSTP)
    os.waitid(os.P_PID, jobs[0].process.pid, os.WSTOPPED)
    assert dslaunch.run("--timeout", 4, "sleep", 1000).code == 124  # Longer than the lease.
    jobs[0].process.send_signal(signal.SIGCONT)
    dslaunch.write("go", "")
    assert [job.wait().code for job in jobs] == [0, 0]


def test_a_first_node_that_is_killed_while_paused_leaves_nothing(dslaunch, meeting):
    script = python_rank(dslaunch, WAITS)
    jobs = [meeting.static(n, "--heartbeat-timeout", 3, script) for n in range(2)]
    jobs[1].wait_for_stdout("ready")
    jobs[0].process.send_signal(signal.SIGTSTP)
    os.waitid(os.P_PID, jobs[0].process.pid, os.WSTOPPED)
    jobs[0].process.kill()
    for job in jobs:
        job.wait_until_gone()


def test_the_timeout_holds_while_a_node_waits_for_the_first(meeting):
    assert meeting.static(1, "--timeout", 0.3, "true").wait().code == 124


def test_nodes_that_never_come_are_named(meeting):
    result = meeting.static(0, "--start-timeout", 1, "true", nodes=3).wait()
    assert result.code == 125
    assert f"node rank 1, node rank 2: did not join at 127.0.0.1:{meeting.port}" in result.stderr

    result = meeting.static(1, "--start-timeout", 1, "true").wait()
    assert result.code == 125
    assert f"127.0.0.1:{meeting.port} refuses connections" in result.stderr


def test_strangers_are_refused_and_the_job_carries_on(dslaunch, meeting):
    first = meeting.dynamic("printenv", "RANK")
    with meeting.connect() as junk:
        junk.sendall(b"GET / HTTP/1.1\r\n\r\n" + bytes(range(256)))
    assert dslaunch.run("keygen", "--key-file", "other").code == 0
    for stranger, advice in [
        (meeting.dynamic("--key-file", "other", "true"), "key"),
        (meeting.dynamic("true", run_id="another"), "check --rdzv-id"),
        (meeting.dynamic("true", nodes=3), "the same --nnodes"),
        (meeting.dynamic("--insecure", "--start-timeout", 1, "true"), "--start-timeout"),
    ]:
        result = stranger.wait()
        assert result.code in (2, 125)
        assert advice in result.stderr
    second = meeting.dynamic("printenv", "RANK")
    assert (words(first), words(second)) == (["0"], ["1"])


def test_without_a_key_the_fix_is_given_and_insecure_must_be_explicit(dslaunch):
    meeting = Meeting(dslaunch)
    result = meeting.static(0, "true").wait()
    assert result.code == 2
    assert "dslaunch keygen" in result.stderr and "--insecure" in result.stderr
    jobs = [meeting.static(n, "--insecure", "printenv", "RANK") for n in range(2)]
    assert [words(job) for job in jobs] == [["0"], ["1"]]


def test_an_elastic_job_grows_and_shrinks(dslaunch, meeting):
    script = python_rank(dslaunch, 'print("world", os.environ["WORLD_SIZE"]); wait_for("go")')
    flags = ("--rdzv-conf", "last_call_timeout=0", "--heartbeat-timeout", 4)

    def join(*more):
        return meeting.dynamic(*flags, *more, script, nodes="1:3")

    first = join("--report", "report.json")
    first.wait_for_stdout("world 1")
    second = join()
    first.wait_for_stdout("world 2")
    third = join()
    first.wait_for_stdout("world 3")
    second.process.terminate()
    first.wait_for_stdout("world 2", 2)
    assert second.wait().code == 143
    third.process.kill()
    first.wait_for_stdout("world 1", 2)
    dslaunch.write("go", "")
    assert first.wait().code == 0
    history = dslaunch.read_json("report.json")["history"]
    assert [attempt["world_size"] for attempt in history] == [1, 2, 3, 2, 1]
    kinds = [attempt["cause"] and attempt["cause"]["kind"] for attempt in history]
    assert kinds == ["resize", "resize", "node_lost", "node_lost", None]


def test_a_restarted_node_takes_its_old_rank(dslaunch, meeting):
    script = python_rank(dslaunch, 'print("ready", rank); wait_for("go")')
    flags = ("--max-restarts", 1, "--heartbeat-timeout", 4, script)
    jobs = [meeting.static(n, *flags, nodes=3) for n in range(3)]
    jobs[1].wait_for_stdout("ready 1")
    jobs[1].process.kill()
    jobs[1].wait_until_gone()
    jobs[1] = meeting.static(1, *flags, nodes=3)
    jobs[1].wait_for_stdout("ready 1")
    jobs[2].wait_for_stdout("ready 2", 2)
    dslaunch.write("go", "")
    assert [job.wait().code for job in jobs] == [0, 0, 0]
