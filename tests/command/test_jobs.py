"""--detach, and the commands that find a job again: ps, status, logs, wait, stop and stacks."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from support.gpus import gpus
from support.jobs import DEADLINE, DSLAUNCH, free_port, parent_of, state_of, wait_until
from support.ranks import CLIENT_ENVIRONMENT, client_rank, python_rank
from support.watching import ask

UNTIL_GO = """
    print("hello", rank)
    wait_for("go")
    print("bye", rank, file=sys.stderr)
"""


def jobs_root(dslaunch):
    return dslaunch.folder / "home/.local/state/dslaunch/jobs"


def detach(dslaunch, *args, **options):
    """Returns the id, and the command, which knows the processes that it left."""
    command = dslaunch.start("--detach", *args, **options)
    result = command.wait()
    assert result.code == 0, result.stderr
    assert re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{6}\n", result.stdout)
    return result.stdout.strip(), command


def wait_for_logs(dslaunch, job, text, count=1):
    wait_until(lambda: dslaunch.run("logs", job).stdout.count(text) >= count, f"logs show {text}")


def only_job(dslaunch):
    (job,) = wait_until(lambda: ask(dslaunch, "ps"), "the job is listed")
    return job["job_id"]


def test_a_detached_job_from_start_to_end(dslaunch):
    script = python_rank(dslaunch, UNTIL_GO + "    sys.exit(7 if rank == 1 else linger())")
    job, command = detach(dslaunch, "--nproc-per-node", 2, "--report", "report.json", script)
    wait_for_logs(dslaunch, job, "hello", 2)
    row = re.compile(rf"^{job} +running +- .* 2 +\S*", re.MULTILINE)
    wait_until(lambda: row.search(dslaunch.run("ps").stdout), "ps shows it running")
    status = ask(dslaunch, "status", job[-6:])
    assert (status["state"], status["exit_code"]) == ("running", None)
    assert {rank["pid"] for rank in status["ranks"]} == set(command.processes("python3"))

    waiter = dslaunch.start("wait", job)
    follower = dslaunch.start("logs", job, "-f")
    follower.wait_for_stdout("hello", 2)
    dslaunch.write("go", "")
    assert waiter.wait().code == 7
    assert command.processes("python3") == []
    assert dslaunch.read_json("report.json")["job_id"] == job
    for logs in (follower.wait(), dslaunch.run("logs", job)):
        assert logs.code == 0
        assert sorted(logs.stdout.splitlines()) == ["[rank 0] hello 0", "[rank 1] hello 1"]
        assert "[rank 1] bye 1" in logs.stderr
        assert "job failed: rank 1" in logs.stderr

    one = dslaunch.run("logs", job, "--rank", 1, "--no-tag")
    assert (one.stdout, one.stderr) == ("hello 1\n", "bye 1\n")
    assert dslaunch.run("logs", job, "--rank", 2).code == 2
    assert dslaunch.run("wait", job).code == 7
    assert re.search(r"^1 .* failed \(exit code 7\)", dslaunch.run("status", job).stdout, re.M)
    assert "has ended" in dslaunch.run("stacks", job).stderr
    assert dslaunch.run("stop", job).code == 0


def test_tail_starts_with_the_last_lines_that_would_be_shown(dslaunch):
    body = """
        print(*range(1000), sep="\\n")
        wait_for("go")
        print("new")
    """
    job, _ = detach(dslaunch, "--nproc-per-node", 2, python_rank(dslaunch, body))
    wait_for_logs(dslaunch, job, "999", 2)
    assert dslaunch.run("logs", job, "--rank", 1, "--tail", 2).stdout == (
        "[rank 1] 998\n[rank 1] 999\n"
    )
    assert dslaunch.run("logs", job, "--tail", 0).stdout == ""
    assert dslaunch.run("logs", job, "--tail", 5000).stdout.count("\n") == 2000
    assert dslaunch.run("logs", job, "--tail", "-1").code == 2

    follower = dslaunch.start("logs", job, "-f", "-n", 1, "--rank", 0)
    follower.wait_for_stdout("999")
    dslaunch.write("go", "")
    assert follower.wait().stdout == "[rank 0] 999\n[rank 0] new\n"
    last = dslaunch.run("logs", job, "-n", 1)
    assert last.stdout == "" and "exited successfully" in last.stderr


def test_status_lists_the_spares_that_still_stand_by(dslaunch):
    hosts = dslaunch.write("hosts", "a slots=1\nb slots=1\nc slots=1\n")
    flags = ("-H", hosts, "--launcher", "local", "--spares", 2)
    job, _ = detach(dslaunch, *flags, "sh", "-c", "echo $PPID; exec sleep 1000")
    wait_until(lambda: ask(dslaunch, "status", job)["spares"] == ["b", "c"], "both are ready")
    assert "\n  spares:   b, c\n" in dslaunch.run("status", job).stdout

    wait_for_logs(dslaunch, job, "\n")
    keeper = int(dslaunch.run("logs", job, "--no-tag").stdout)
    os.kill(parent_of(keeper), signal.SIGKILL)
    wait_until(lambda: ask(dslaunch, "status", job)["spares"] == ["c"], "b has stepped in")


def test_a_detached_job_keeps_no_pipe_and_outlives_its_session(dslaunch):
    script = python_rank(dslaunch, UNTIL_GO)
    # Command substitution returns only when no process holds the pipe, by any descriptor.
    login = 'id=$("$@" 2>&1 >id 9>&2); kill -HUP 0'
    shell = ("sh", "-c", login, "sh", DSLAUNCH)
    command = dslaunch.start("--detach", script, command=shell, start_new_session=True)
    assert command.wait().code == -signal.SIGHUP
    dslaunch.write("go", "")
    assert dslaunch.run("wait", (dslaunch.folder / "id").read_text().strip()).code == 0


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        (["--num_gpus", "0", "true"], 2, "--num_gpus must be"),
        (["--log-dir", "/dev/null/logs", "true"], 2, "/dev/null/logs"),
        (["--report", "/dev/stdout", "true"], 2, "name a file"),
        (["no-such-program"], 127, "no-such-program"),
    ],
)
def test_a_job_that_cannot_start_fails_in_the_foreground(dslaunch, args, code, text):
    result = dslaunch.run("--detach", *args)
    assert result.code == code
    assert text in result.stderr
    assert not re.fullmatch(r"\S+\n", result.stdout)


def test_ctrl_c_cancels_a_job_that_has_not_yet_detached(dslaunch):
    dslaunch.write("bin/ssh", "#!/bin/sh\ntouch began; exec sleep 1000\n").chmod(0o755)
    path = {"PATH": f"{dslaunch.folder}/bin:{dslaunch.environment['PATH']}"}
    hosts = dslaunch.write("hosts", "127.0.0.1 slots=1 port=2222\n")
    command = dslaunch.start("--detach", "-H", hosts, "true", env=path)
    wait_until((dslaunch.folder / "began").exists, "the node is being started")
    command.process.send_signal(signal.SIGINT)
    assert (command.wait().code, command.stdout) == (130, "")
    command.wait_until_gone()


def test_joining_nodes_detach_one_after_another(dslaunch):
    port = free_port()
    flags = ["--nnodes", 2, "--nproc-per-node", 1, "--master-port", port, "--insecure"]
    script = python_rank(dslaunch, UNTIL_GO)
    first, second = (detach(dslaunch, *flags, "--node-rank", n, script)[0] for n in (0, 1))
    wait_for_logs(dslaunch, second, "hello 1")
    assert len(ask(dslaunch, "status", first)["ranks"]) == 2
    assert "joined a job on 127.0.0.1" in dslaunch.run("status", second).stdout
    dslaunch.write("go", "")
    assert [dslaunch.run("wait", job).code for job in (first, second)] == [0, 0]


def test_stop_leaves_ranks_time_to_save(dslaunch):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
        print("ready")
        linger()
    """
    job, command = detach(dslaunch, "--max-restarts", 3, python_rank(dslaunch, body))
    wait_for_logs(dslaunch, job, "ready")
    assert dslaunch.run("stop", job).code == 0
    assert command.processes("python3") == []
    assert dslaunch.run("logs", job).stdout == "[rank 0] ready\n[rank 0] saved\n"
    assert dslaunch.run("wait", job).code == 143
    assert ask(dslaunch, "ps")[0]["state"] == "cancelled"


def test_a_killed_launcher_is_shown_as_such(dslaunch):
    job, command = detach(dslaunch, "--no-takeover", python_rank(dslaunch, UNTIL_GO))
    wait_for_logs(dslaunch, job, "hello")
    waiter = dslaunch.start("wait", job)
    follower = dslaunch.start("logs", "-f", job)
    os.kill(ask(dslaunch, "status", job)["launcher"]["pid"], signal.SIGKILL)
    assert waiter.wait().code == 125
    assert "was killed" in waiter.stderr
    assert "was killed" in follower.wait().stderr
    assert re.search(rf"{job} +killed +125 ", dslaunch.run("ps").stdout)
    command.wait_until_gone()


def test_a_foreground_job_is_reachable_and_its_output_kept_only_when_followed(dslaunch):
    running = dslaunch.start(python_rank(dslaunch, UNTIL_GO + "    linger()"))
    running.wait_for_stdout("hello")
    job = only_job(dslaunch)
    assert "-f shows it from now on" in dslaunch.run("logs", job).stderr
    assert list(jobs_root(dslaunch).glob("*/log*")) == []

    follower = dslaunch.start("logs", job, "-f")
    wait_until(lambda: "from now on" in follower.stderr, "it follows")
    dslaunch.write("go", "")
    wait_until(lambda: "[rank 0] bye 0" in follower.stderr, "it shows what is new")
    assert dslaunch.run("stop", job).code == 0
    assert running.wait().code == 143
    assert (follower.wait().code, follower.stdout) == (0, "")


def test_a_paused_launcher_is_listed_and_can_be_stopped(dslaunch):
    running = dslaunch.start(python_rank(dslaunch, UNTIL_GO))
    running.wait_for_stdout("hello")
    job = only_job(dslaunch)
    running.process.send_signal(signal.SIGTSTP)
    wait_until(lambda: state_of(running.process.pid) == "T", "the launcher has paused")
    assert ask(dslaunch, "ps")[0]["state"] == "unresponsive"
    assert dslaunch.run("stop", job).code == 0
    assert running.wait().code == 143


def test_status_measures_each_ranks_whole_tree(dslaunch):
    body = """
        if rank == 0:
            Path("gpu-user").write_text(str(os.getpid()))
            subprocess.Popen([sys.executable, "-c", "held = b'x' * (64 << 20)\\nwhile True: pass"])
        else:
            os.kill(os.getpid(), signal.SIGSTOP)
        for step in range(10**9):
            client.report_progress(step, loss=0.5)
            time.sleep(0.05)
    """
    stand_in = gpus("g") | {"STAND_IN_GPU_USER": str(dslaunch.folder / "gpu-user")}
    hosts = dslaunch.write("hosts", "a slots=1\nb slots=1\n")
    flags = ["-H", hosts, "--launcher", "local", "--nproc-per-node", 1]
    script = client_rank(dslaunch, body)
    job, _ = detach(dslaunch, *flags, script, env=CLIENT_ENVIRONMENT | stand_in)

    def settled():
        busy, paused = ranks = ask(dslaunch, "status", job)["ranks"]
        if not (busy["usage"] and paused["usage"] and busy["progress"]):
            return None
        is_grown = busy["usage"]["memory_bytes"] > 64 << 20 and busy["usage"]["cpu_cores"] > 0
        has_gpu = busy["usage"]["gpu_percent"] and busy["progress"]["steps_per_second"]
        is_still = paused["usage"]["paused"] and paused["usage"]["cpu_cores"] == 0
        return is_grown and has_gpu and is_still and ranks

    busy, paused = wait_until(settled, "both ranks are measured")
    assert (busy["usage"]["gpu_percent"], busy["usage"]["gpu_memory_bytes"]) == (80, 512 << 20)
    assert paused["usage"]["gpu_percent"] is None
    table = dslaunch.run("status", job).stdout
    row = r"^0 +a +\d+ +running +[\d.]+ m?s +\d+ .* 80% +512 MiB +loss=0.5$"
    assert re.search(row, table, re.MULTILINE), table
    assert re.search(r"^1 +b +\d+ +paused ", table, re.MULTILINE)


def test_stacks_do_the_job_no_harm(dslaunch):
    job, _ = detach(dslaunch, "--nproc-per-node", 2, python_rank(dslaunch, UNTIL_GO))
    wait_for_logs(dslaunch, job, "hello", 2)
    stacks = dslaunch.run("stacks", job)
    assert stacks.code == 0
    assert "wait_for" in stacks.stdout
    dslaunch.write("go", "")
    assert dslaunch.run("wait", job).code == 0


def test_an_endless_log_is_bounded_and_keeps_both_ends(dslaunch):
    flood = "echo first; yes $(printf %01000d 0) | head -c 150150000; echo last"
    job, command = detach(dslaunch, "--no-pty", "sh", "-c", flood)
    command.wait_until_gone()
    assert dslaunch.run("wait", job).code == 0
    assert sum(log.stat().st_size for log in jobs_root(dslaunch).glob("*/log*")) < 136 << 20
    ends = dslaunch.run("logs", job, command=("sh", "-c", '"$@" | grep -v 0$', "sh", DSLAUNCH))
    assert ends.stdout == "[rank 0] first\n[rank 0] last\n"
    assert ends.stderr.count("some output was not kept") == 1
    cut = dslaunch.start("logs", job, stdout=subprocess.PIPE)
    cut.process.stdout.close()
    assert cut.wait().code == 141
    shutil.rmtree(jobs_root(dslaunch))


def test_old_jobs_make_room(dslaunch):
    job, command = detach(dslaunch, "true")
    command.wait_until_gone()
    for number in range(120):
        copy = jobs_root(dslaunch) / f"20000101-000000-{number:06}"
        shutil.copytree(jobs_root(dslaunch) / job, copy)
        os.utime(copy, (number, number))
    assert "--all shows 101 older jobs" in dslaunch.run("ps").stderr
    assert "matches 120 jobs" in dslaunch.run("wait", "20000101-").stderr
    newest, command = detach(dslaunch, "true")
    command.wait_until_gone()
    kept = [job["job_id"] for job in ask(dslaunch, "ps")]
    assert len(kept) == 100
    assert {job, newest} <= set(kept)


def test_records_are_private_and_hold_no_secret(dslaunch):
    args = ["--env", "HF_TOKEN=hunter2", "true", "--api-key", "hunter2"]
    job, command = detach(dslaunch, *args, env={"PASSWORD": "hunter2"}, umask=0)
    command.wait_until_gone()
    folder = jobs_root(dslaunch) / job
    for path in (folder, *folder.iterdir()):
        assert path.stat().st_mode & 0o077 == 0
        assert path.is_dir() or b"hunter2" not in path.read_bytes()
    assert ask(dslaunch, "status", job)["command"] == ["true", "--api-key", "<redacted>"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to play another user")
def test_another_user_is_hung_up_on_even_if_the_folder_is_opened(dslaunch):
    job, _ = detach(dslaunch, python_rank(dslaunch, UNTIL_GO))
    folder = jobs_root(dslaunch) / job
    folder.chmod(0o777)
    (folder / "socket").chmod(0o777)
    stranger = """
        import os, socket
        os.setuid(65534)
        peer = socket.socket(socket.AF_UNIX)
        peer.connect("socket")
        print(peer.recv(1))
    """
    python = ("python3", "-c", "if True:" + stranger)
    assert dslaunch.run(command=python, cwd=folder).stdout == "b''\n"
    assert ask(dslaunch, "status", job)["state"] == "running"


def test_only_a_detached_job_needs_a_writable_home(dslaunch):
    nowhere = {"HOME": "/dev/null"}
    plain = dslaunch.run("-q", "echo", "hi", env=nowhere)
    assert (plain.code, plain.stdout, plain.stderr) == (0, "[rank 0] hi\n", "")
    refused = dslaunch.run("--detach", "touch", "ran", env=nowhere)
    assert (refused.code, refused.stdout) == (125, "")
    assert "set DSLAUNCH_JOBS_DIR" in refused.stderr
    assert not (dslaunch.folder / "ran").exists()

    elsewhere = nowhere | {"DSLAUNCH_JOBS_DIR": str(dslaunch.folder / ("long" * 50))}
    job, _ = detach(dslaunch, "sleep", 1000, env=elsewhere)
    assert dslaunch.run("status", job).code == 2
    assert dslaunch.run("stop", job, env=elsewhere).code == 0


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux as a terminal")
def test_the_live_table_redraws_in_place_until_the_end(dslaunch):
    job, _ = detach(
        dslaunch, "--nproc-per-node", 12, "sh", "-c", "until [ -e go ]; do sleep 1; done"
    )
    tmux = ["tmux", "-f", "/dev/null", "-S", "tmux.socket"]
    line = f"'{DSLAUNCH}' status {job}; printf 'left with %s' $?; sleep 1000"
    assert dslaunch.start("new", "-d", "-x", 60, "-y", 12, line, command=tmux).wait().code == 0

    def screen_with(text):
        capture = [*tmux, "capture-pane", "-p", "-S", "-"]
        shown = subprocess.check_output(capture, cwd=dslaunch.folder, text=True, timeout=DEADLINE)
        return text in shown and shown

    assert "and 7 more ranks" in wait_until(lambda: screen_with("running"), "the table shows")
    dslaunch.write("go", "")
    last = wait_until(lambda: screen_with("left with 0"), "status has left")
    assert last.startswith(f"job {job}: succeeded")
    assert (last.count("RANK"), last.count("running")) == (1, 0)
