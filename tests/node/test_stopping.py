"""A stop reaches the program before its helpers, and ends even if our own processes are held."""

import contextlib
import ctypes
import os
import re
import signal
import sys
import uuid
from pathlib import Path

import pytest
from support.jobs import BUILD, state_of, wait_until
from support.ranks import python_rank
from support.saving import LOADER_THAT_SAVES

# No test may pass merely because the grace period ran out.
PATIENT = ("--shutdown-timeout", "1h")

# It saves only if its helper still answers well after the signal, and its output is still read.
SAVER = """
    helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    heard = []
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: heard.append(signal.Signals(number).name))
    subprocess.Popen(["sleep", "1000"], stdin=subprocess.DEVNULL)
    print("ready", flush=True)
    while not heard:
        time.sleep(0.01)
    for _ in range(30):
        helper.stdin.write(b".")
        assert helper.stdout.read(1) == b"."
        time.sleep(0.01)
    if Path("sidecar").exists():
        assert "sleep" in Path(f"/proc/{int(Path('sidecar').read_text())}/cmdline").read_text()
    print("saved after", *heard, flush=True)
    """

WRAPPERS = {
    "none": "exec {train}",
    "shell": "{train}; echo went on",
    "shells": "sh -c '{train}; echo went on'; echo went on",
    "tee": "{train} 2>&1 | tee log",
    "tee-for-all": "exec > >(tee log); {train}; echo went on",
    "background": "{train} & wait",
    "followed": "{train} & tail -f /dev/null",
    "sidecar": "sleep 1000 & echo $! >sidecar; {train}; echo went on",
    "watchdog": "(sleep 1000; echo went on) & {train}; echo went on",
    "loop": "while :; do sleep 1000; echo went on; done & {train}; echo went on",
    "daemon": "setsid -f sh -c 'echo $$ >sidecar; exec sleep 1000'; exec {train}",
    "timeout": "exec timeout 1h {train}",
    "python": """exec python3 -c 'import os; os.system("{train}")'""",
}


def start_wrapped(dslaunch, wrapper, body, *flags):
    train = f"{sys.executable} {python_rank(dslaunch, body)}"
    job = dslaunch.start(*PATIENT, *flags, "bash", "-c", wrapper.format(train=train))
    job.wait_for_stdout("ready")
    return job


def stop(job, number=signal.SIGTERM):
    job.process.send_signal(number)
    result = job.wait()
    assert job.processes() == []
    assert result.code == 128 + number, result.stderr
    return result


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_program_is_signalled_once_and_keeps_its_helpers(dslaunch, wrapper):
    result = stop(start_wrapped(dslaunch, WRAPPERS[wrapper], SAVER))
    assert "saved after SIGTERM\n" in result.stdout, result.stderr
    assert "went on" not in result.stdout


@pytest.mark.parametrize("wrapper", ["none", "tee", "sidecar", "watchdog", "python"])
def test_so_it_is_by_ctrl_c(dslaunch, wrapper):
    result = stop(start_wrapped(dslaunch, WRAPPERS[wrapper], SAVER), signal.SIGINT)
    assert "saved after SIGINT\n" in result.stdout, result.stderr


def test_the_program_of_a_wrapper_that_was_killed_saves(dslaunch):
    job = start_wrapped(dslaunch, WRAPPERS["shell"], SAVER)
    os.kill(*job.processes("bash"), signal.SIGKILL)
    result = job.wait()
    assert (result.code, job.processes()) == (137, [])
    assert "saved after SIGTERM\n" in result.stdout, result.stderr


def test_what_a_handler_starts_may_finish(dslaunch):
    body = """
        def save(*_):
            subprocess.Popen("sleep 0.5; echo uploaded", shell=True)
            os._exit(0)
        signal.signal(signal.SIGTERM, save)
        print("ready", flush=True)
        linger()
        """
    result = stop(start_wrapped(dslaunch, "trap 'sleep 0.3 && echo copied' TERM; {train}", body))
    assert "uploaded" in result.stdout and "copied" in result.stdout


def test_a_shielded_rank_hears_us_though_slurms_signal_is_still_pending(dslaunch):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: print("saved", flush=True))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCONT])
        print("ready", os.getpid(), flush=True)
        signal.sigwait([signal.SIGCONT])  # It follows a stop's SIGTERM.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        """
    preload = f"LD_PRELOAD={BUILD}/lib/dslaunch/libdslaunch_sigterm_filter.so"
    as_slurm = f"DSLAUNCH_SHIELD_FROM={os.getpid()}"
    job = start_wrapped(dslaunch, f"exec env {preload} {as_slurm} {{train}}", body)
    job.wait_for_stdout("\n")
    os.kill(int(job.stdout.split()[-1]), signal.SIGTERM)
    assert stop(job).stdout.count("saved") == 1


@pytest.mark.full_build
def test_a_preempted_script_with_a_data_loader_saves(dslaunch):
    result = stop(start_wrapped(dslaunch, WRAPPERS["tee"], LOADER_THAT_SAVES))
    assert "saved after 1 signal" in result.stdout, result.stdout


SLOW_TO_LOAD = """
    print("ready", flush=True)
    wait_for(f"loaded{os.environ['DSLAUNCH_ATTEMPT']}")
    signal.signal(signal.SIGUSR1, lambda *_: (print("saved", flush=True), os._exit(3)))
    linger()
    """


FORWARDS = "trap 'kill -USR1 $p' USR1; {train} & p=$!; wait; wait $p; exit 3"
READS_OUTPUT = """exec python3 -uc 'import subprocess as s
child = s.Popen("{train}".split(), stdout=s.PIPE, text=True)
for line in child.stdout: print(line, end="")
exit(child.wait())'"""


@pytest.mark.parametrize(
    "wrapper", ["exec {train}", "trap : EXIT; {train}; exit $?", FORWARDS, READS_OUTPUT]
)
def test_sigusr1_waits_for_a_handler_at_every_start(dslaunch, wrapper):
    job = start_wrapped(dslaunch, wrapper, SLOW_TO_LOAD, "--max-restarts", 1)
    for attempt in (1, 2):
        job.wait_for_stdout("ready", attempt)
        job.process.send_signal(signal.SIGUSR1)
        wait_until(lambda n=attempt: job.stderr.count("holding SIGUSR1") == n, "it is held")
        dslaunch.write(f"loaded{attempt}", "")
    result = job.wait()
    assert (result.code, result.stdout.count("saved")) == (3, 2), result.stderr


def test_sigusr1_is_not_spent_on_a_set_up_step(dslaunch):
    os.mkfifo(dslaunch.folder / "data")
    dslaunch.write("loaded1", "")
    train = f"{sys.executable} {python_rank(dslaunch, SLOW_TO_LOAD)}"
    job = dslaunch.start("bash", "-c", f"dd if=data of=copy; {train}; exit $?")
    with (dslaunch.folder / "data").open("wb", buffering=0) as data:
        data.write(bytes(512))
        copy = dslaunch.folder / "copy"
        wait_until(lambda: copy.exists() and copy.stat().st_size, "dd has its handler")
        job.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "holding SIGUSR1" in job.stderr, "it is held")
    assert job.wait().code == 3 and "saved" in job.stdout


def test_sigusr1_reaches_a_shells_trap_and_a_program_that_waits_for_it(dslaunch):
    waiter = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print("ready", flush=True)
        signal.sigwait([signal.SIGUSR1])
        """
    for wrapper in ("exec {train}", "trap 'kill $!; exit 0' USR1; echo ready; sleep 1000 & wait"):
        job = start_wrapped(dslaunch, wrapper, waiter)
        wait_until(lambda j=job: j.processes("sleep") or j.processes("python"), "it waits")
        job.process.send_signal(signal.SIGUSR1)
        assert job.wait().code == 0


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T", "it is stopped")
    yield


@contextlib.contextmanager
def debugged(pid):
    """As under a debugger that sits at its prompt, and so reaps nothing."""
    attach = 16
    if ctypes.CDLL(None).ptrace(attach, pid, None, None) != 0:
        pytest.skip("ptrace is not allowed here")
    wait_until(lambda: state_of(pid) == "t", "it is held")
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            pass


@contextlib.contextmanager
def frozen(pid):
    """In version 1 of cgroups, where not even SIGKILL ends it."""
    mount = re.search(r" (\S+) cgroup \S*\bfreezer\b", Path("/proc/self/mounts").read_text())
    if not mount or not os.access(mount[1], os.W_OK):
        pytest.skip("there is no freezer cgroup that we may use")
    group = Path(mount[1], f"dslaunch-test-{uuid.uuid4().hex}")
    group.mkdir()
    state = group / "freezer.state"
    try:
        (group / "cgroup.procs").write_text(str(pid))
        state.write_text("FROZEN")
        wait_until(lambda: state.read_text() == "FROZEN\n", "it is frozen")
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        state.write_text("THAWED")
        wait_until(lambda: not (group / "tasks").read_text(), "the cgroup is empty")
        group.rmdir()


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("dsl-keeper", stopped),
        ("dslaunch-agent", stopped),
        ("dsl-keeper", debugged),
        ("dsl-keeper", frozen),
    ],
)
def test_the_ranks_save_and_the_job_ends_though_our_own_process_is_held(dslaunch, name, held):
    job = start_wrapped(dslaunch, WRAPPERS["shell"], SAVER)
    (ours,) = job.processes(name)
    with held(ours):
        job.process.terminate()
        result = job.wait()
        assert set(job.processes()) <= {ours}
    assert result.code == 143 and "saved after SIGTERM\n" in result.stdout, result.stderr
    assert ("keeper process on" in result.stderr) == (name == "dsl-keeper")


def test_the_ranks_of_a_frozen_agent_do_not_outlive_the_job(dslaunch):
    job = start_wrapped(dslaunch, WRAPPERS["shell"], SAVER, "--heartbeat-timeout", 3)
    ours = {*job.processes("dslaunch-agent"), *job.processes("dsl-keeper")}
    with frozen(*job.processes("dslaunch-agent")):
        job.process.terminate()
        assert job.wait().code == 143
        assert set(job.processes()) <= ours


@pytest.mark.parametrize("name", ["dsl-keeper", "dslaunch-agent"])
def test_nothing_outlives_a_killed_launcher_though_it_was_stopped(dslaunch, name):
    job = start_wrapped(dslaunch, WRAPPERS["shell"], SAVER)
    with stopped(*job.processes(name)):
        job.process.kill()
        job.wait_until_gone()


def test_a_timeout_that_a_stopped_keeper_caused_says_so(dslaunch):
    result = dslaunch.run("--timeout", 2, "sh", "-c", "kill -STOP $PPID")
    assert result.code == 124 and "had been stopped by a signal" in result.stderr
