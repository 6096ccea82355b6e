"""--venv_script, and the processes that it starts."""

import os
import signal

import pytest
from support.jobs import parent_of, wait_until
from support.ranks import write_program


def test_it_is_sourced_before_the_lookup_and_its_name_is_not_code(dslaunch):
    name = 'a b; $(touch made) "x'
    write_program(dslaunch, "venv/tool", '"$WORDS" ${GONE-unset} "$1"')
    dslaunch.write(name, 'echo noise; export PATH=$PWD/venv:$PATH WORDS="$# args"; unset GONE')
    result = dslaunch.run("--no-tag", "--venv_script", name, "tool", "$HOME", env={"GONE": "1"})
    assert (result.code, result.stdout) == (0, "0 args unset $HOME\n")
    assert not (dslaunch.folder / "made").exists()


@pytest.mark.parametrize("ending", ["false", "exit 0"])
def test_a_failure_shows_its_last_words(dslaunch, ending):
    dslaunch.write("activate", f"echo no such module >&2\n{ending}\n")
    result = dslaunch.run("--venv_script", "activate", "echo", "ran")
    assert (result.code, result.stdout) == (125, "")
    assert "no such module" in result.stderr


def test_a_slow_one_does_not_cost_the_node_its_heartbeat(dslaunch):
    dslaunch.write("activate", "sleep 3")
    result = dslaunch.run("--heartbeat-timeout", 2, "--venv_script", "activate", "true")
    assert result.code == 0, result.stderr


def test_a_stuck_one_meets_the_start_timeout(dslaunch):
    dslaunch.write("activate", "sleep 1000")
    result = dslaunch.run("--start-timeout", 2, "--venv_script", "activate", "true")
    assert result.code == 125
    assert "not ready within 2 s (--start-timeout); --venv_script" in result.stderr


def test_a_stop_signal_ends_it_with_all_that_it_started(dslaunch):
    dslaunch.write("activate", "setsid sleep 1000 & sleep 1000")
    job = dslaunch.start("--venv_script", "activate", "true")
    wait_until(lambda: len(job.processes("sleep")) == 2, "the script runs")
    job.process.terminate()
    assert job.wait().code == 143
    assert job.processes() == []


def test_its_daemons_serve_the_ranks_and_end_with_the_job(dslaunch):
    script = """
        setsid sh -c 'trap "touch warned" TERM; touch up; while :; do sleep 1; done' &
        export DAEMON=$!
        until [ -e up ]; do sleep 0.01; done
    """
    dslaunch.write("activate", script)
    result = dslaunch.run("--venv_script", "activate", "sh", "-c", "kill -0 $DAEMON")
    assert result.code == 0, result.stderr
    assert (dslaunch.folder / "warned").exists()


def test_its_commands_do_not_outlive_a_killed_agent(dslaunch):
    dslaunch.write("activate", "sleep 1000")
    job = dslaunch.start("--venv_script", "activate", "true")
    wait_until(lambda: job.processes("sleep"), "the script runs")
    # A keeper that has only just been forked still has its agent's name.
    (agent,) = (pid for pid in job.processes("dslaunch-agent") if parent_of(pid) == job.process.pid)
    os.kill(agent, signal.SIGKILL)
    assert job.wait().code == 125
    job.wait_until_gone()
