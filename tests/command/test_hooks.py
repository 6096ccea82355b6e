"""--on-event, --webhook, --metrics, and what CI is told."""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.jobs import DSLAUNCH, wait_until
from support.ranks import python_rank
from support.watching import ask, detach, status_when, webhook

COLLECT = ("--on-event", "cat >>events")
HOSTILE = '</pre></stackTrace><!channel> & "$(touch pwned)" `x` @all'
FAILS_ONCE = f"""
    if rank == 1 and os.environ["DSLAUNCH_ATTEMPT"] == "1":
        print("step=7 loss=0.5")
        raise ValueError({HOSTILE!r})
    if os.environ["DSLAUNCH_ATTEMPT"] == "1":
        linger()
"""
RESTARTING = ("--nproc-per-node", 2, "--max-restarts", 1, "--no-standby")
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


def events_of(dslaunch):
    path = dslaunch.folder / "events"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def test_a_command_hears_of_each_event_in_order(dslaunch):
    names = ("--on-event", 'echo "$DSLAUNCH_EVENT_TEXT" >>lines', "--name", "llama")
    result = dslaunch.run(*RESTARTING, *COLLECT, *names, python_rank(dslaunch, FAILS_ONCE))

    assert result.code == 0, result.stderr
    start, failure, restart, end = events = events_of(dslaunch)
    assert [(one["event"], one["attempt"], one["status"]) for one in events] == [
        ("start", 1, "running"),
        ("failure", 1, "running"),
        ("restart", 2, "running"),
        ("end", 2, "succeeded"),
    ]
    assert (start["schema"], start["name"], start["cause"]) == (1, "llama", None)
    assert failure["cause"] == restart["cause"]
    assert (failure["cause"]["rank"], failure["cause"]["kind"]) == (1, "exit")
    assert failure["cause"]["exception"] == f"ValueError: {HOSTILE}"
    assert (failure["progress"]["step"], failure["exit_code"], end["exit_code"]) == (7, None, 0)
    assert (dslaunch.folder / "lines").read_text().splitlines() == [one["text"] for one in events]
    assert not (dslaunch.folder / "pwned").exists()


def test_a_hang_is_a_stall_and_then_a_failure(dslaunch):
    events = ("--events", "stall,failure")
    assert dslaunch.run("--hang-timeout", "0.2", *COLLECT, *events, "sleep", 1000).code == 124
    stall, failure = events_of(dslaunch)
    assert (stall["event"], failure["cause"]["kind"], failure["exit_code"]) == (
        "stall",
        "hang",
        124,
    )


@pytest.mark.parametrize("mistake", [("--hostfile", "missing"), ("--log-dir", "/dev/null/logs")])
def test_a_job_that_cannot_start_says_so(dslaunch, mistake):
    assert dslaunch.run(*COLLECT, "--name", "night", *mistake, "true").code == 2
    failure, end = events_of(dslaunch)
    assert (failure["cause"]["kind"], end["event"], end["exit_code"]) == ("usage", "end", 2)
    assert failure["text"].startswith("night: failed: ")


def test_a_success_that_loses_its_output_does_not_end_as_one(dslaunch):
    job = dslaunch.start(*COLLECT, "--report", "r.json", "seq", 60000, stdout=subprocess.PIPE)
    wait_until((dslaunch.folder / "r.json").exists, "the ranks have succeeded")
    job.process.stdout.close()
    assert job.wait().code == events_of(dslaunch)[-1]["exit_code"] == 141


def test_a_hook_can_stop_a_job_whose_loss_is_nan_and_write_its_page(dslaunch):
    script = python_rank(dslaunch, 'print("step=3 loss=nan"); linger()')
    hook = f"""case $DSLAUNCH_EVENT in
        diverged) {DSLAUNCH} stop $DSLAUNCH_JOB_ID ;;
        end) {DSLAUNCH} report $DSLAUNCH_JOB_ID --html page.html ;;
    esac"""
    result = dslaunch.run("--hook-timeout", 100, "--on-event", hook, script)
    assert result.code == 143
    assert "the loss has turned NaN on rank 0, at step 3" in result.stderr
    assert "--on-event" not in result.stderr
    assert ": cancelled</title>" in (dslaunch.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("hook", "warning"),
    [
        ("echo no route >&2; exit 3", "for `end` exited with code 3: no route"),
        ("sleep 1000 & sleep 1000", "for `end` was killed, as --hook-timeout is 1 s"),
        ("yes", "for `end` was killed"),
    ],
)
def test_a_bad_hook_changes_nothing_about_the_job(dslaunch, hook, warning):
    job = dslaunch.start("--hook-timeout", 1, "--on-event", hook, "echo", "hi")
    result = job.wait()
    assert (result.code, result.stdout) == (0, "[rank 0] hi\n")
    assert warning in result.stderr
    job.wait_until_gone()


def test_a_stuck_hook_holds_up_neither_restarts_nor_other_hooks_nor_ctrl_c(dslaunch):
    stuck = ("--on-event", "sleep 1000", "--hook-timeout", "1h", "--report", "report.json")
    job = dslaunch.start(*RESTARTING, *stuck, *COLLECT, python_rank(dslaunch, FAILS_ONCE))
    wait_until(lambda: "waiting for the hooks" in job.stderr, "the job is over")
    wait_until(lambda: len(events_of(dslaunch)) == 4, "the other hook has heard of the end")
    job.process.send_signal(signal.SIGINT)
    assert job.wait().code == 0
    assert dslaunch.read_json("report.json")["status"] == "succeeded"
    job.wait_until_gone()


def test_a_successor_goes_on_telling_and_keeps_the_curve(dslaunch):
    script = python_rank(dslaunch, 'print("step=1 loss=2"); wait_for("go"); print("step=2 loss=1")')
    job = detach(dslaunch, *COLLECT, script)
    launcher = status_when(dslaunch, job, lambda progress: progress["step"] == 1)["launcher"]["pid"]
    record = dslaunch.folder / "home/.local/state/dslaunch/jobs" / job / "record"
    wait_until(lambda: b"step=1 loss=2" in record.read_bytes(), "the chronicle has been saved")
    os.kill(launcher, signal.SIGKILL)
    wait_until(lambda: ask(dslaunch, "status", job)["takeovers"], "another has taken over")
    dslaunch.write("go", "")
    assert dslaunch.run("wait", job).code == 0
    assert [event["event"] for event in events_of(dslaunch)] == ["start", "end"]
    report = ask(dslaunch, "report", job)
    assert [point["loss"] for point in report["curve"]] == [2, 1]
    assert [event["event"] for event in report["events"]] == ["start", "end"]


@needs_curl
def test_a_webhook_gets_the_verdict_and_its_address_stays_secret(dslaunch):
    path = '/T0/{a,b}/Xk29fjs8"\\q?$HOME'
    answers = threading.Event()
    with webhook(answers=answers) as (url, posts):
        job = dslaunch.start(
            "--hook-timeout", 100, "--webhook", url + path, python_rank(dslaunch, "linger()")
        )
        wait_until(lambda: posts, "the start has been posted")
        wait_until(lambda: job.processes("python3"), "the rank runs")
        assert job.processes("curl")
        for pid in job.processes():
            assert b"Xk29" not in Path(f"/proc/{pid}/cmdline").read_bytes()
        os.kill(job.pid_of_rank(0, "python3"), signal.SIGKILL)
        # Neither of these may cost an event.
        wait_until(lambda: "waiting for the hooks" in job.stderr, "the job is over")
        job.process.terminate()
        stopper = dslaunch.start("stop", "last")
        wait_until(lambda: "waiting for" in stopper.stderr, "the stop has been asked for")
        answers.set()
        assert job.wait().code == 137
    assert [(post["event"], post["path"]) for post in posts] == [
        (event, path) for event in ("start", "failure", "end")
    ]
    assert (posts[1]["cause"]["kind"], posts[1]["cause"]["rank"]) == ("signal", 0)
    (record,) = dslaunch.folder.glob("home/**/record")
    assert b"Xk29" not in record.read_bytes()
    assert "--webhook '<redacted>' held a secret" in dslaunch.run("rerun", "last").stderr


@needs_curl
def test_slack_gets_text_that_mentions_nobody(dslaunch):
    flags = ("--webhook-format", "slack", "--events", "failure")
    with webhook() as (url, posts):
        script = python_rank(dslaunch, FAILS_ONCE)
        assert dslaunch.run(*RESTARTING, *flags, script, env={"DSLAUNCH_WEBHOOK": url}).code == 0
    (post,) = posts
    assert "attempt 1 failed: rank 1" in post["text"]
    assert not re.search("[<>]|@all", post["text"])
    line, details, facts = post["blocks"]
    assert (line["text"]["type"], facts["elements"][0]["type"]) == ("plain_text", "plain_text")
    assert HOSTILE in details["elements"][0]["elements"][0]["text"]
    assert "step 7, loss 0.5" in facts["elements"][0]["text"]


@needs_curl
def test_https_is_verified_and_a_redirection_is_only_a_warning(dslaunch):
    key, certificate = dslaunch.folder / "key", dslaunch.folder / "certificate"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hook"
    where = ("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    assert dslaunch.run(*make.split(), *where, command=["openssl"]).code == 0
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with webhook(status=308, tls=tls) as (url, posts):
        flags = ("--webhook", url, "--events", "end", "true")
        unknown = dslaunch.run(*flags)
        assert (unknown.code, posts) == (0, [])
        assert "--webhook for `end` exited with code 60" in unknown.stderr
        refused = dslaunch.run(*flags, env={"CURL_CA_BUNDLE": str(certificate)})
        assert (refused.code, len(posts)) == (0, 1)
        assert "redirects" in refused.stderr


def test_metrics_are_served_on_loopback(dslaunch):
    script = python_rank(dslaunch, 'print("step=3/9 loss=nan lr=0.5"); linger()')
    job = dslaunch.start("--metrics", 0, "--name", 'a "b" \\', "--nproc-per-node", 2, script)
    address = re.compile(r"metrics are at (http://127\.0\.0\.1:(\d+)/metrics)")
    url, port = wait_until(lambda: address.search(job.stderr), "it listens").groups()
    job.wait_for_stdout("step=3", 2)
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    with socket.create_connection(("127.0.0.1", int(port))) as idle:
        idle.sendall(b"GET /met")
        text = get(url).read().decode()
    families = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert families["dslaunch_step"][0].labels["job_name"] == 'a "b" \\'
    values = {name.removeprefix("dslaunch_"): all[0].value for name, all in families.items()}
    assert [values[name] for name in ("step", "planned_steps", "restarts", "value")] == [
        3,
        9,
        0,
        0.5,
    ]
    assert str(values["loss"]) == "nan"
    assert [one.value > 0 for one in families["dslaunch_rank_memory_bytes"]] == [True, True]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(url + "x")
    with socket.create_connection(("127.0.0.1", int(port))) as rude:
        rude.sendall(b"\xff\r\n\r\n")
        assert rude.recv(100).startswith(b"HTTP/1.1 400")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", int(port)))

    taken = dslaunch.run("--metrics", port, "touch", "ran")
    assert (taken.code, (dslaunch.folder / "ran").exists()) == (2, False)
    assert "already in use" in taken.stderr
    assert [one["state"] for one in ask(dslaunch, "ps")] == ["running"]


@pytest.mark.parametrize("is_detached", [False, True])
def test_ci_sees_the_restarts(dslaunch, is_detached):
    summary = dslaunch.write("summary.md", "earlier\n")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    job = (*RESTARTING, "--junit", "junit.xml", python_rank(dslaunch, FAILS_ONCE))
    args = ("wait", detach(dslaunch, *job, env=github)) if is_detached else job
    assert dslaunch.run(*args, env=github).code == 0

    earlier, html = summary.read_text().split("\n\n", 1)
    page = ElementTree.fromstring(f"<page>{html}</page>")
    assert (earlier, [part.tag for part in page]) == ("earlier", ["h3", "p", "pre", "table"])
    assert "\n\n" not in html.strip(), "a blank line would let Markdown in"
    assert page.find("table")[1][2].text.endswith(HOSTILE)

    suite = ElementTree.parse(dslaunch.folder / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "0")
    assert suite.find(".//property[@name='restarts']").get("value") == "1"
    assert HOSTILE in suite.find("testcase[@name='rank 1']/flakyFailure/stackTrace").text
