"""`dslaunch keygen`, `dslaunch daemon` and `--launcher daemon`, on loopback."""

import contextlib
import os
import re
import signal
import socket
import ssl
from pathlib import Path

import pytest
from support.jobs import DEADLINE, DSLAUNCH, state_of, wait_until

KEY = "home/.config/dslaunch/key"
# Longer than any test waits: what is noticed under it was noticed without it.
PATIENT = ["--heartbeat-timeout", "600"]
STAY = ["sh", "-c", "echo up; exec sleep 3000"]
WAIT_FOR_GO = ["sh", "-c", "echo up; until [ -e go ]; do sleep 0.05; done; echo done"]


class Daemon:
    def __init__(self, dslaunch, port=0):
        self.job = dslaunch.start("daemon", "--listen", "127.0.0.1", "--port", port, cwd="/")

        def announced():
            assert self.job.process.poll() is None, self.job.stderr
            return re.search(r"listening on 127\.0\.0\.1:(\d+) ", self.job.stderr)

        self.port = int(wait_until(announced, "the daemon listens")[1])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), DEADLINE)

    def wait_until_idle(self):
        pid = self.job.process.pid
        wait_until(lambda: self.job.processes() == [pid], "the daemon's jobs are gone")
        children = Path(f"/proc/{pid}/task/{pid}/children")
        wait_until(lambda: not children.exists() or not children.read_text(), "all are reaped")


@pytest.fixture
def daemon(dslaunch):
    assert dslaunch.run("keygen").code == 0
    return Daemon(dslaunch)


def through(dslaunch, *daemons):
    hosts = "".join(f"127.0.0.1 slots=1 port={each.port}\n" for each in daemons)
    return ["--launcher", "daemon", "--hostfile", dslaunch.write("hosts", hosts)]


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while block := connection.recv(4096):
            received += block
    return received


def tls_client(dslaunch, key=None):
    """Python's TLS in the launcher's place, with a certificate for this key file."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    if key:
        request = ["req", "-x509", "-key", key, "-subj", "/CN=dslaunch", "-out", "cert.pem"]
        made = dslaunch.run(*request, command=["openssl"])
        assert made.code == 0, made.stderr
        context.load_cert_chain(dslaunch.folder / "cert.pem", dslaunch.folder / key)
    return context


def test_keygen_makes_a_private_key_and_never_replaces_it_unasked(dslaunch):
    key = dslaunch.folder / KEY
    made = dslaunch.run("keygen")
    first = key.read_text()
    assert made.code == 0
    assert str(key) in made.stderr
    assert "PRIVATE" not in made.stdout + made.stderr
    assert key.stat().st_mode & 0o777 == 0o600

    assert dslaunch.run("keygen").code == 2
    assert key.read_text() == first
    assert dslaunch.run("keygen", "--force").code == 0
    assert key.read_text() != first


def test_without_a_key_both_sides_give_the_fix(dslaunch):
    hosts = dslaunch.write("hosts", "127.0.0.1 slots=1 port=1\n")
    serve = ["daemon", "--listen", "127.0.0.1", "--port", "0"]

    for args in serve, ["--launcher", "daemon", "--hostfile", hosts, "true"]:
        result = dslaunch.run(*args)
        assert result.code == 2
        assert "`dslaunch keygen`" in result.stderr


def test_a_key_open_to_others_passes_only_as_a_mounted_secret(dslaunch):
    assert dslaunch.run("keygen").code == 0
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if dslaunch.run("mount -t tmpfs tmpfs home", command=unshare).code != 0:
        pytest.skip("this user cannot make a mount namespace")
    script = f"""
        mkdir secret; mount -t tmpfs tmpfs secret; install -m 644 {KEY} secret/key
        set -- "$0" daemon --listen 127.0.0.1 --port 0 --key-file secret/key
        "$@" || mount -o remount,ro,bind secret; exec "$@"
    """

    job = dslaunch.start(script, DSLAUNCH, command=unshare)

    wait_until(lambda: "listening on" in job.stderr or job.process.poll(), "it has decided")
    assert re.search(r"chmod 600.*\n.*listening on", job.stderr)


def test_jobs_run_in_turn_and_at_once(dslaunch, daemon):
    flags = through(dslaunch, daemon, Daemon(dslaunch))
    patient = dslaunch.start(*flags, *WAIT_FOR_GO)
    patient.wait_for_stdout("up", 2)

    assert dslaunch.run(*flags, "sh", "-c", "exit 3").code == 3
    ranks = dslaunch.run(*flags, "--no-tag", "sh", "-c", "echo $RANK/$WORLD_SIZE")
    assert sorted(ranks.stdout.split()) == ["0/2", "1/2"]

    dslaunch.write("go", "")
    assert patient.wait().code == 0
    daemon.wait_until_idle()


def test_a_flood_of_output_arrives_whole(dslaunch, daemon):
    result = dslaunch.run(*through(dslaunch, daemon), "--no-tag", "seq", "500000")

    assert result.code == 0, result.stderr
    assert result.stdout.split() == [str(number) for number in range(1, 500_001)]


def test_staging_onto_a_shared_disk_touches_nothing(dslaunch, daemon):
    script = dslaunch.write("project/run.sh", "echo staged\n")
    before = script.stat()

    result = dslaunch.run(*through(dslaunch, daemon), "--stage", ".", "sh", script)

    assert result.code == 0, result.stderr
    assert "staged" in result.stdout
    assert "no effect" not in result.stderr
    assert (script.stat().st_ino, script.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_another_key_is_refused(dslaunch, daemon):
    assert dslaunch.run("keygen", "--key-file", "other").code == 0

    result = dslaunch.run(*through(dslaunch, daemon), "--key-file", "other", "touch", "ran")

    assert result.code == 125
    assert "has another key" in result.stderr
    wait_until(lambda: "it has another key" in daemon.job.stderr, "the daemon has logged it")
    assert not (dslaunch.folder / "ran").exists()


def test_peers_without_the_key_get_nothing_and_disturb_no_job(dslaunch, daemon):
    assert dslaunch.run("keygen", "--key-file", "other").code == 0
    job = dslaunch.start(*through(dslaunch, daemon), *WAIT_FOR_GO)
    job.wait_for_stdout("up")

    for junk in [b"GET / HTTP/1.0\r\n\r\n", b"\xff" * 3_000_000] * 10:
        with daemon.connect() as peer, contextlib.suppress(ConnectionError):
            peer.sendall(junk)
            read_to_end(peer)
    old_protocol = tls_client(dslaunch, KEY)
    old_protocol.maximum_version = ssl.TLSVersion.TLSv1_2
    for client in tls_client(dslaunch), tls_client(dslaunch, "other"), old_protocol:
        with (
            pytest.raises((ssl.SSLError, ConnectionError)),
            client.wrap_socket(daemon.connect()) as peer,
        ):
            peer.recv(1)

    dslaunch.write("go", "")
    assert job.wait().code == 0
    assert daemon.job.stderr.count("serving") == 1
    assert 1 <= daemon.job.stderr.count("refused a connection") < 10


@pytest.mark.parametrize(
    ("ticket", "answer"),
    [
        (b"dslaunch-ticket 1 999999999999\n", b"the limit is 64 MiB"),
        (b"dslaunch-ticket 9 0\n", b"is version 9, and the node's dslaunch reads version 1"),
        (b"hello\n", b"holds no ticket"),
    ],
)
def test_a_bad_ticket_is_answered_and_the_daemon_carries_on(dslaunch, daemon, ticket, answer):
    with tls_client(dslaunch, KEY).wrap_socket(daemon.connect()) as peer:
        assert peer.version() == "TLSv1.3"
        peer.sendall(ticket)
        assert answer in read_to_end(peer)

    assert dslaunch.run(*through(dslaunch, daemon), "true").code == 0


def test_a_killed_agent_is_noticed_at_once(dslaunch, daemon):
    job = dslaunch.start(*through(dslaunch, daemon), *PATIENT, *STAY)
    job.wait_for_stdout("up")

    (agent,) = daemon.job.processes("dslaunch-agent")
    os.kill(agent, signal.SIGKILL)

    result = job.wait()
    assert result.code == 125
    assert "its agent is gone" in result.stderr
    daemon.wait_until_idle()


def test_a_killed_launcher_leaves_nothing(dslaunch, daemon):
    job = dslaunch.start(*through(dslaunch, daemon), *PATIENT, *STAY)
    job.wait_for_stdout("up")
    # Dying with input unread resets the connection, which a node must take for a passing break.
    (agent,) = daemon.job.processes("dslaunch-agent")
    os.kill(agent, signal.SIGSTOP)
    wait_until(lambda: state_of(agent) == "T", "the agent is silent")
    # By its answer, it has read what had come.
    wait_until(lambda: " running " in dslaunch.run("ps").stdout, "the launcher answers")

    job.process.kill()
    job.process.wait()
    os.kill(agent, signal.SIGCONT)

    daemon.wait_until_idle()


def test_sigterm_ends_the_daemon_and_its_jobs(dslaunch, daemon):
    job = dslaunch.start(*through(dslaunch, daemon), *PATIENT, *STAY)
    job.wait_for_stdout("up")

    daemon.job.process.terminate()

    assert daemon.job.wait().code == 0
    assert daemon.job.processes() == []
    result = job.wait()
    assert result.code == 125
    assert "its daemon was stopped" in result.stderr


def test_a_job_outlives_a_daemon_that_is_killed_and_restarted(dslaunch, daemon):
    job = dslaunch.start(*through(dslaunch, daemon), *PATIENT, "--no-tag", *WAIT_FOR_GO)
    job.wait_for_stdout("up")

    daemon.job.process.kill()
    daemon.job.process.wait()
    dslaunch.write("go", "")
    Daemon(dslaunch, daemon.port)

    result = job.wait()
    assert (result.code, result.stdout) == (0, "up\ndone\n"), result.stderr
    daemon.job.wait_until_gone()


def test_a_port_in_use_is_named(dslaunch, daemon):
    result = dslaunch.run("daemon", "--listen", "127.0.0.1", "--port", daemon.port)

    assert result.code == 125
    assert f"127.0.0.1:{daemon.port}: it is in use" in result.stderr


def test_agent_run_by_hand_says_what_it_is_for(dslaunch):
    result = dslaunch.run("agent")

    assert result.code == 2
    assert "is for ssh, srun and the daemon to run" in result.stderr
