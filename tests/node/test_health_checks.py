"""The checks of a node before it gets ranks, on rehearsed nodes."""

import json
import signal

import pytest
from support.gpus import gpus
from support.jobs import wait_until

FAILS_ON_B = '[ "$DSLAUNCH_HOST" != b ] || { echo testing; echo the fan is stuck; exit 3; }'
FAILS_ONCE = ("sh", "-c", '[ "$DSLAUNCH_ATTEMPT" -gt 1 ] || { touch failed; exit 1; }')


def rehearse(dslaunch, *flags):
    hosts = dslaunch.write("hosts", "a slots=1\nb slots=1\nc slots=1\n")
    return ("-H", hosts, "--launcher", "local", *flags)


def test_a_spare_takes_the_seat_of_a_node_that_fails_and_status_says_why(dslaunch):
    flags = rehearse(dslaunch, "--spares", 1, "--health-check", FAILS_ON_B)
    job = dslaunch.start(*flags, "sh", "-c", 'echo "up $DSLAUNCH_JOB_ID"; exec sleep 3000')
    job.wait_for_stdout("up", 2)
    name = job.stdout.split()[-1]

    reason = "the fan is stuck (--health-check exited with code 3)"
    status = json.loads(dslaunch.run("status", name, "--json").stdout)
    assert [rank["host"] for rank in status["ranks"]] == ["a", "c"]
    (absent,) = status["absent_nodes"]
    assert absent["host"] == "b" and absent["reason"].endswith(reason)
    assert reason in dslaunch.run("status", name).stdout
    assert f"node b failed a health check, and will get one more: {reason}" in job.stderr


def test_a_node_that_fails_twice_is_set_aside_and_no_rank_starts(dslaunch):
    check = f'echo >>"checks-$DSLAUNCH_HOST"; {FAILS_ON_B}'
    flags = rehearse(dslaunch, "--report", "report.json", "--health-check", check)
    result = dslaunch.run(*flags, "echo", "up")
    assert (result.code, result.stdout) == (125, "")
    assert "b: set aside after two failed health checks: the fan is stuck" in result.stderr
    assert [(dslaunch.folder / f"checks-{host}").stat().st_size for host in "abc"] == [1, 2, 1]
    (absent,) = dslaunch.read_json("report.json")["absent_nodes"]
    assert (absent["host"], absent["state"]) == ("b", "set_aside")


def test_the_check_runs_again_before_a_restart(dslaunch):
    flags = rehearse(dslaunch, "--spares", 1, "--max-restarts", 1, "--report", "report.json")
    result = dslaunch.run(*flags, "--health-check", f"[ ! -e failed ] || {FAILS_ON_B}", *FAILS_ONCE)
    assert result.code == 0, result.stderr
    assert "with c in place of b" in result.stderr


def test_the_check_has_the_jobs_variables_and_leaves_no_process(dslaunch):
    dslaunch.write("activate.sh", "export FROM_SCRIPT=2")
    check = 'setsid sleep 3000 & echo $! >pid; echo "$GIVEN $FROM_SCRIPT" >seen'
    flags = ("--env", "GIVEN=1", "--venv_script", "activate.sh", "--health-check", check)
    rank = 'cat seen; [ ! -e "/proc/$(cat pid)" ]'
    result = dslaunch.run(*flags, "--no-tag", "sh", "-c", rank)
    assert (result.code, result.stdout) == (0, "1 2\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_check_ends_with_its_job(dslaunch, number):
    job = dslaunch.start("--health-check", "setsid sleep 3000 & sleep 3000", "true")
    wait_until(lambda: len(job.processes("sleep")) == 2, "the check runs")
    job.process.send_signal(number)
    job.wait()
    job.wait_until_gone()


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ("echo slow; sleep 3000", "slow (--health-check did not end within 2"),
        ("seq 100000; printf 'last\\033\\n\\n'; false", ": last"),
        ("./missing.sh", "not found (--health-check exited with code 127)"),
        ("echo MY_TOKEN=abcdefgh12345678; false", "MY_TOKEN="),
    ],
)
def test_dslaunch_check_runs_it_and_gives_its_last_line(dslaunch, check, reason):
    result = dslaunch.run("check", "--health-check", check, "--health-check-timeout", 2)
    assert result.code == 125
    assert reason in result.stdout and "0 of 1 node ready" in result.stdout
    assert "\033" not in result.stdout and "abcdefgh" not in result.stdout


def test_an_empty_command_is_refused(dslaunch):
    result = dslaunch.run("--health-check", " ", "true")
    assert result.code == 2 and "--health-check" in result.stderr


@pytest.mark.parametrize("slot", [0, 1])
def test_a_gpu_that_is_lost_counts_only_if_it_is_the_jobs(dslaunch, slot):
    env = gpus("gg") | {"STAND_IN_GPU_LOSS": "failed"}
    # A range of sizes gives the check time to finish on a busy machine.
    hosts = dslaunch.write("hosts", "a slots=2\nb slots=2\n")
    flags = ("-H", hosts, "--launcher", "local", "--include", f"a:0@b:{slot}")
    flags += ("--nnodes", "1:2", "--max-restarts", 1)
    result = dslaunch.run(*flags, "--report", "report.json", *FAILS_ONCE, env=env)
    assert result.code == 0, result.stderr
    assert ("GPU 1 is lost" in result.stderr) == (slot == 1)
    assert dslaunch.read_json("report.json")["node_count"] == (1 if slot == 1 else 2)


def test_a_lost_gpu_stays_lost_when_the_driver_stops_answering(dslaunch):
    env = gpus("g") | {"STAND_IN_GPU_LOSS": "failed", "STAND_IN_NVML_LOSS": "dead"}
    flags = rehearse(dslaunch, "--spares", 1, "--max-restarts", 1)
    job = dslaunch.start(*flags, *FAILS_ONCE, env=env)
    wait_until(lambda: "GPU 0 is lost" in job.stderr, "the loss has been found")
    wait_until(lambda: job.stderr.count("will get one more") > 1, "too few nodes are left")
    dslaunch.write("dead", "")
    result = job.wait()
    assert result.code != 0 and "has passed" not in result.stderr
    assert "set aside after two failed health checks: GPU 0 is lost" in result.stderr


def test_pending_ecc_errors_only_make_a_node_second_choice(dslaunch):
    flags = rehearse(dslaunch, "--spares", 1)
    result = dslaunch.run(*flags, "true", env=gpus("e"))
    assert result.code == 0, result.stderr
    assert "node a may be unwell: GPU 0 has ECC errors that wait for a reset" in result.stderr


@pytest.mark.parametrize("letters", ["", "g", "m", "pg"])
def test_sound_gpus_raise_no_doubt(dslaunch, letters):
    flags = rehearse(dslaunch, "--spares", 1, "--max-restarts", 1)
    result = dslaunch.run(*flags, *FAILS_ONCE, env=gpus(letters))
    assert result.code == 0, result.stderr
    assert "unwell" not in result.stderr and "health" not in result.stderr
