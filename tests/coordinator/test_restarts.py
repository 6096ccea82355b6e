"""Restarts, spares and elasticity, on rehearsed nodes."""

import os
import re
import signal

import pytest
from support.jobs import DSLAUNCH, parent_of
from support.ranks import CLIENT_ENVIRONMENT, MODULE_ENVIRONMENT, client_rank, python_rank

ATTEMPT = 'attempt = int(os.environ["DSLAUNCH_ATTEMPT"])\n'


def rehearse(dslaunch, *flags):
    hosts = dslaunch.write("hosts", "a slots=1\nb slots=1\nc slots=1\n")
    return ("-H", hosts, "--launcher", "local", "--report", "report.json", *flags)


def kill_agent(job, host):
    rank = int(re.findall(rf" {host}\] ready (\d+)", job.stdout)[-1])
    os.kill(parent_of(parent_of(rank)), signal.SIGKILL)


def test_a_restart_has_a_fresh_store_and_port_and_no_old_process(dslaunch):
    body = """
        import fcntl
        held = open(f"lock{rank}", "w")
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        client.add(b"n", 1)
        client.barrier(b"added")
        seen = [os.environ[name] for name in ("TORCHELASTIC_RESTART_COUNT", "MASTER_PORT")]
        print(*seen, client.add(b"n", 0))
        client.barrier(b"printed")
        if client.info.attempt < 3:
            sys.exit(9) if rank == client.info.attempt else linger()
        """
    flags = rehearse(dslaunch, "--max-restarts", 2, "--shutdown-timeout", 0.2, "--no-tag")
    result = dslaunch.run(*flags, client_rank(dslaunch, body), env=CLIENT_ENVIRONMENT)
    assert result.code == 0, result.stderr
    counts, ports, totals = zip(*map(str.split, result.stdout.splitlines()), strict=True)
    assert counts == ("0",) * 3 + ("1",) * 3 + ("2",) * 3
    assert ports[0] != ports[3] != ports[6] and set(totals) == {"3"}
    assert "attempt 1 ended: rank 1 on b" in result.stderr and "restart 2 of 2" in result.stderr

    report = dslaunch.read_json("report.json")
    assert (report["attempts"], report["cause"]) == (3, None)
    assert [a["cause"] and a["cause"]["rank"] for a in report["history"]] == [1, 2, None]
    assert [a["lost_seconds"] > 0 for a in report["history"]] == [True, True, False]
    assert report["training"] is None


def test_time_is_lost_from_the_checkpoint_to_the_first_step_after_the_restart(dslaunch):
    body = """
        import dslaunch
        attempt = int(os.environ["DSLAUNCH_ATTEMPT"])
        for step in range(1, 12) if attempt == 1 else range(7, 15):
            time.sleep(0.01)
            dslaunch.report_progress(step)
        sys.exit(3 if attempt == 1 else 0)
        """
    flags = ("--max-restarts", 1, "--report", "report.json")
    result = dslaunch.run(*flags, python_rank(dslaunch, body), env=MODULE_ENVIRONMENT)
    assert result.code == 0, result.stderr
    report = dslaunch.read_json("report.json")
    first, second = report["history"]
    assert (first["repeated_steps"], second["repeated_steps"]) == (5, None)
    stepped = first["last_step_seconds"] - first["first_step_seconds"]
    assert stepped >= 0.1 and first["training_seconds"] == pytest.approx(stepped / 2)
    whole = second["last_step_seconds"] - first["first_step_seconds"]
    training = report["training"]
    assert training["seconds"] + first["lost_seconds"] == pytest.approx(whole)
    assert training["share"] == pytest.approx(training["seconds"] / report["seconds"])
    status = dslaunch.run("status", report["job_id"]).stdout
    assert f"training: {training['share']:.1%} of the time\n" in status
    assert re.search(r"\n1 .* 5 steps +rank 0 .*exited with code 3", status), status


def test_restarts_run_out_and_fatal_codes_get_none(dslaunch):
    result = dslaunch.run("--max-restarts", 2, "sh", "-c", "echo try; exit 3")
    assert (result.code, result.stdout.count("try")) == (3, 3)
    assert "restarts: 2 of 2 used" in result.stderr

    result = dslaunch.run(
        "--max-restarts", 2, "--no-restart-on", "3,42", "sh", "-c", "echo try; exit 42"
    )
    assert (result.code, result.stdout.count("try")) == (42, 1)


def test_a_stop_signal_never_restarts(dslaunch):
    body = 'signal.signal(signal.SIGTERM, lambda *_: sys.exit(1)); print("ready"); linger()'
    job = dslaunch.start("--max-restarts", 5, python_rank(dslaunch, body))
    job.wait_for_stdout("ready")
    job.process.terminate()
    result = job.wait()
    assert (result.code, result.stdout.count("ready")) == (143, 1)


def test_a_spare_replaces_rank_0s_node_and_the_survivor_keeps_its_rank(dslaunch):
    script = python_rank(dslaunch, ATTEMPT + 'print("ready", os.getpid()); attempt > 1 or linger()')
    job = dslaunch.start(*rehearse(dslaunch, "--num_nodes", 2, "--spares", 1), script)
    job.wait_for_stdout("ready", 2)
    kill_agent(job, "a")
    result = job.wait()
    assert result.code == 0, result.stderr
    assert "with c in place of a" in result.stderr
    assert [rank["host"] for rank in dslaunch.read_json("report.json")["ranks"]] == ["c", "b"]


def test_a_spare_replaces_a_node_that_keeps_failing(dslaunch):
    flags = rehearse(dslaunch, "--spares", 1, "--max-restarts", 5)
    b_fails_once_the_spare_is_ready = """
        [ "$DSLAUNCH_HOST" = b ] || exit 0
        until "$0" status "$DSLAUNCH_JOB_ID" | grep -q spares:; do sleep 0.05; done
        exit 1
    """
    result = dslaunch.run(*flags, "sh", "-c", b_fails_once_the_spare_is_ready, DSLAUNCH)
    report = dslaunch.read_json("report.json")
    assert (result.code, report["attempts"]) == (0, 3)
    assert [rank["host"] for rank in report["ranks"]] == ["a", "c"]


def test_an_elastic_job_shrinks_until_too_few_nodes_are_left(dslaunch):
    script = python_rank(
        dslaunch, 'print("ready", os.getpid(), os.environ["WORLD_SIZE"]); linger()'
    )
    job = dslaunch.start(*rehearse(dslaunch, "--nnodes", "2:3"), script)
    job.wait_for_stdout(" 3\n", 3)
    kill_agent(job, "b")
    job.wait_for_stdout(" 2\n", 2)
    kill_agent(job, "c")
    result = job.wait()
    assert result.code == 125
    assert "node c was lost" in result.stderr and "it needs 2 nodes, and has 1" in result.stderr
