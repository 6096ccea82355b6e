"""A promoted standby does what a cold start does, or gives way to one."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support.jobs import CACHE, DSLAUNCH, ROOT, free_port, parent_of, wait_until
from support.restarts import Project
from support.terminals import Terminal

VERSIONS = [f"3.{minor}" for minor in range(9, 15)]


@pytest.fixture
def project(dslaunch):
    project = Project(dslaunch)
    project.install("heavy.py", "import os\nPID = os.getpid()")
    return project


@pytest.mark.parametrize(("index", "version"), list(enumerate(VERSIONS)))
def test_a_promoted_standby_sees_what_a_cold_start_sees(dslaunch, index, version):
    prefix = CACHE / "envs" / f"python-{version}"
    if not (prefix / "complete").exists():
        pytest.skip("needs every Python of environments/pythons.txt: run scripts/setup-pythons")
    project = Project(dslaunch, prefix / "bin" / f"python{version}")
    project.install(
        "heavy/__init__.py",
        """
        import os, sys, __main__
        print("heavy is imported")
        AT_IMPORT = [os.environ["MODE"], list(sys.argv), sys.path[:2]]
        AT_IMPORT.append(getattr(__main__, "__file__", None))
        os.environ["SET_BY_HEAVY"] = "heavy"
        """,
    )
    project.install("heavy/part.py", "import os\nAT_IMPORT = os.environ['SET_BY_HEAVY']")
    project.write("path/sitecustomize.py", "import sys\nsys.customized = True")
    project.write("mine.py", "import os\nATTEMPT = os.environ['DSLAUNCH_ATTEMPT']")
    project.write_script(
        """
        import os, sys
        os.environ["MODE"] = "set above the import"
        os.environ["SET_BY_HEAVY"] = "script"
        sys.path.insert(0, "extra")
        import heavy
        import mine
        from heavy import part
        import multiprocessing, signal, subprocess, traceback
        if __name__ != "__main__":
            sys.exit(7)
        child = multiprocessing.get_context("spawn").Process()
        child.start()
        child.join()
        look = "import sys; print([getattr(f, '__module__', '') for f in sys.meta_path])"
        seen = {
            "imports": [heavy.AT_IMPORT, part.AT_IMPORT, mine.ATTEMPT, sys.customized],
            "main": [__file__, __spec__ and __spec__.name, __package__, type(__loader__).__name__],
            "argv": [sys.argv, getattr(sys, "orig_argv", None), sys.path, os.getcwd()],
            "stack": [frame.name for frame in traceback.extract_stack()],
            "modules": sorted(sys.modules),
            "variables": sorted(os.environ),
            "attempt": os.environ["TORCHELASTIC_RESTART_COUNT"],
            "streams": [sys.stdout.line_buffering, sys.stdout.isatty(), sys.stdin.read()],
            "files": len(os.listdir("/proc/self/fd")),
            "signals": [str(signal.getsignal(number)) for number in range(1, 32)],
            "process": [os.getsid(0) == os.getpid(), os.sched_getscheduler(0), os.nice(0)],
            "proc": [open("/proc/self/" + name).read() for name in ("comm", "oom_score_adj")],
            "children": [child.exitcode, subprocess.getoutput(f'python -c "{look}"')],
        }
        """
    )
    program = [("train.py",), ("--module", "train"), ("python", "train.py")][index % 3]
    program, env = (*program, "a b"), {"PYTHONPATH": str(project.folder / "path")}
    (cold,) = project.finish(project.start("--no-standby", *program, env=env, standbys=0))
    assert project.warm_ranks == 0
    job = project.start(*program, env=env)
    (standby,) = job.processes("dsl-standby")
    printed = job.stdout.count("heavy is imported")
    (warm,) = project.finish(job)
    assert (project.warm_ranks, project.report["ranks"][0]["pid"]) == (1, standby)
    assert warm == cold
    assert warm["children"][0] == 7
    assert "dslaunch" not in warm["children"][1]
    assert project.result.stdout.count("heavy is imported") == 2 * printed


def test_the_preload_ends_where_the_script_does_more_than_import(project):
    project.install("drawing.py", "import random\nDRAWN = random.random()")
    project.write_script(
        """
        import random, heavy
        random.seed(1)
        import drawing
        seen = drawing.DRAWN == random.Random(1).random()
        """
    )
    assert project.finish(project.start("train.py")) == [True]
    assert project.warm_ranks == 1
    assert f"short of drawing: {project.folder}/train.py:3 runs before" in project.result.stderr


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("VALUE = os.environ['DSLAUNCH_ATTEMPT']", "reads DSLAUNCH_ATTEMPT"),
        (
            "import ctypes; getenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_char_p\n"
            "VALUE = getenv(b'DSLAUNCH_ATTEMPT').decode()",
            "reads DSLAUNCH_ATTEMPT",
        ),
        ("VALUE = dict(os.environ.items())['DSLAUNCH_ATTEMPT']", "reads DSLAUNCH_ATTEMPT"),
        ("from mine import VALUE", "mine.py, which is not installed"),
        ("GPU = open('dev/nvidia0'); VALUE = '2'", "opens the GPU"),
        ("LOG = open('log', 'w'); VALUE = '2'", "writes to "),
        (
            "os.close(os.open('lock', os.O_CREAT | os.O_EXCL)); os.remove('lock'); VALUE = '2'",
            "/lock",
        ),
        ("os.path.exists('log') and os.rename('log', 'log.old'); VALUE = '2'", "/log"),
        ("import shutil; shutil.rmtree('scratch', ignore_errors=True); VALUE = '2'", "/scratch/"),
        ("os.chdir('dev'); VALUE = '2'", "the working directory"),
        ("import subprocess; subprocess.Popen(['sleep', '999']); VALUE = '2'", "starts a process"),
    ],
    ids=[
        "os.environ",
        "getenv",
        "scan",
        "users-module",
        "gpu",
        "log",
        "lock",
        "rename",
        "rmtree",
        "chdir",
        "child",
    ],
)
def test_an_import_that_cannot_be_made_ahead_is_left_to_the_rank(project, source, reason):
    project.write("dev/nvidia0", "")
    project.write("mine.py", "import os\nVALUE = os.environ['DSLAUNCH_ATTEMPT']")
    project.install("touchy.py", "import os\n" + source)
    project.write_script(
        f"""
        import heavy, touchy, os
        os.chdir("{project.folder}")
        open("log", "a").write("kept")
        os.makedirs("scratch", exist_ok=True)
        open("scratch/part", "w").close()
        seen = [touchy.VALUE, open("/proc/self/oom_score_adj").read()]
        """
    )
    job = project.start("train.py")
    (standby,) = job.processes("dsl-standby")
    assert not any("nvidia" in os.readlink(fd) for fd in Path(f"/proc/{standby}/fd").iterdir())
    assert (project.folder / "log").read_text() == "kept"
    assert (project.folder / "scratch/part").exists() and not (project.folder / "lock").exists()
    assert Path(f"/proc/{standby}/task/{standby}/children").read_text() == ""
    assert project.finish(job) == [["2", Path("/proc/self/oom_score_adj").read_text()]]
    assert project.warm_ranks == 1
    assert "standbys stop short of touchy" in project.result.stderr
    assert reason in project.result.stderr


@pytest.mark.parametrize(
    ("change", "value", "reason"),
    [
        (lambda p, _: p.install("lib.py", "VALUE = 'upgraded'"), "upgraded", "lib.py has changed"),
        (lambda p, _: p.write("lib.py", "VALUE = 'mine'"), "mine", "lib.py is new"),
        (lambda p, _: p.write("state", "saved"), "saved", "state has changed"),
        (lambda _, pid: kill_and_wait(pid), "old", "the standby was killed by SIGKILL"),
    ],
    ids=["upgraded", "shadowed", "data", "killed"],
)
def test_a_stale_or_dead_standby_means_a_cold_start(project, change, value, reason):
    project.write("state", "old")
    project.install("lib.py", "VALUE = open('state').read()")
    project.write_script("import lib\nseen = lib.VALUE")
    job = project.start("train.py")
    change(project, *job.processes("dsl-standby"))
    assert project.finish(job) == [value]
    assert project.warm_ranks == 0
    assert "a rank starts cold: " in project.result.stderr
    assert reason in project.result.stderr


def kill_and_wait(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "it has been reaped")


def test_a_variable_that_the_script_derives_from_the_attempt_means_a_cold_start(project):
    project.install("lib.py", "import os\nVALUE = os.environ['CACHE']")
    project.write_script(
        """
        import os
        os.environ["CACHE"] = "cache-" + os.environ["DSLAUNCH_ATTEMPT"]
        import lib
        seen = lib.VALUE
        """
    )
    assert project.finish(project.start("train.py")) == ["cache-2"]
    assert "cold: lib read CACHE as it was imported" in project.result.stderr


def test_a_spare_is_warm_and_runs_the_launched_code_under_its_new_rank(project):
    project.write("hosts", "a slots=1\nb slots=1\nc slots=1\n")
    project.write_script("import heavy, os\nseen = ['launched', os.environ['RANK']]")
    flags = ("-H", "hosts", "--launcher", "local", "--spares", 1)
    job = project.start(*flags, "train.py", ranks=2, standbys=3)
    project.write_script("seen = 'edited'")
    os.kill(parent_of(parent_of(job.pid_of_rank(1, "python3"))), signal.SIGKILL)
    job.wait_for_stdout("seen", 2)
    assert sorted(project.finish(job)) == [["launched", "0"], ["launched", "1"]]
    assert [rank["host"] for rank in project.report["ranks"]] == ["a", "c"]
    assert project.warm_ranks == 2


def test_standbys_hold_no_job_and_outlive_none(project):
    project.write(
        "train.py",
        """
        import heavy, os, time
        print("running")
        while not os.path.exists("fail"):
            time.sleep(0.01)
        """,
    )
    project.finish(project.start("train.py"))
    assert (project.report["attempts"], project.result.stderr.count("\n")) == (1, 1)
    job = project.start("--no-takeover", "train.py")
    job.process.kill()
    job.wait_until_gone()


@pytest.mark.parametrize("pin", ["", "heavy.kept = save"], ids=["collected", "held-by-a-library"])
def test_a_restart_waits_for_threads_handlers_and_destructors(project, pin):
    project.write_script(
        f"""
        import atexit, heavy, os, threading
        class Writer:
            def __init__(self):
                self.text, self.cycle = "footer", self
            def __del__(self, write=os.write):
                write(self.file, self.text.encode())
        def save():
            threading.main_thread().join()
            log.write("thread ")
        {pin}
        if os.environ["DSLAUNCH_ATTEMPT"] == "1":
            writer, log = Writer(), open("log", "w", buffering=1)
            writer.file = os.open("table", os.O_WRONLY | os.O_CREAT)
            threading.Thread(target=save).start()
            atexit.register(log.write, "handler\\n")
        else:
            seen = [open("log").read(), open("table").read()]
        """
    )
    cold = project.finish(project.start("--no-standby", "train.py", standbys=0))
    for name in ("log", "table"):
        (project.folder / name).unlink()
    assert project.finish(project.start("train.py")) == cold
    assert cold == [["thread handler\n", "footer"]]
    assert project.report["history"][0]["exit_code"] == 1


def test_a_file_that_a_failing_rank_leaves_open_is_written(project):
    project.write_script(
        """
        import heavy, os, time
        if os.environ["DSLAUNCH_ATTEMPT"] == "1":
            print("running")
            while not os.path.exists("fail"):
                time.sleep(0.01)
            out = open("saved", "wb")
            out.write(b"state")
            raise RuntimeError("planned")
        seen = open("saved").read()
        """
    )
    assert project.finish(project.start("train.py")) == ["state"]


def seeing_own(name):
    """dslaunch, without privileges, and with the test's file in the place of /proc/NAME."""
    mount = f'mount --bind {name} /proc/{name} && exec "$@"'
    return ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", DSLAUNCH)


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_a_standby_has_a_low_priority_and_waits_for_a_core_until_promoted(project, is_busy):
    project.write("loadavg", f"0.00 0.00 0.00 {99999 if is_busy else 1}/99999 1\n")
    project.install("lib.py", "import os\nPOLICY = os.sched_getscheduler(0)")
    project.write_script("import lib, os\nseen = [lib.POLICY, os.sched_getscheduler(0)]")
    job = project.start("train.py", standbys=0 if is_busy else 1, command=seeing_own("loadavg"))
    if is_busy:
        wait_until(lambda: job.processes("dsl-preloading"), "the standby has started")
    ((at_import, promoted),) = project.finish(job)
    assert (at_import == os.SCHED_OTHER, promoted) == (is_busy, os.SCHED_OTHER)
    assert project.warm_ranks == 1


def test_standbys_wait_for_memory_and_give_it_back(project):
    def set_free(gibibytes):
        with (project.folder / "meminfo").open("r+") as file:
            file.write(f"MemTotal: {20 << 20} kB\nMemAvailable: {int(gibibytes * 2**20):9} kB\n")

    project.write("meminfo", "")
    set_free(2.25)
    project.write_script("import heavy\nseen = 0")
    job = project.start("train.py", standbys=0, command=seeing_own("meminfo"))
    wait_until(lambda: "no standbys, as memory is short" in job.stderr, "it says so")
    assert not job.processes("dsl-standby")
    set_free(3)
    wait_until(lambda: job.processes("dsl-standby"), "there is a standby")
    set_free(0.5)
    wait_until(lambda: not job.processes("dsl-standby"), "it has been ended")
    assert (project.finish(job), project.warm_ranks) == ([0], 0)


def test_a_promoted_standby_has_the_terminal_its_stack_and_a_debugger(dslaunch, project):
    project.write_script(
        """
        import heavy, os, sys
        if os.environ["DSLAUNCH_ATTEMPT"] == "2":
            seen = [input("name? "), sys.stdout.isatty()]
            breakpoint()
        """
    )
    command = "$DSLAUNCH --max-restarts 1 --report report.json train.py"
    with Terminal(dslaunch, command, env=project.environment) as terminal:
        wait_until(lambda: terminal.job.processes("dsl-standby"), "the standby is ready")
        project.write("fail", "")
        terminal.wait_for("name? ")
        (job,) = json.loads(dslaunch.run("ps", "--json").stdout)
        assert "train.py:4" in dslaunch.run("stacks", job["job_id"]).stdout
        terminal.type("Ada\r")
        terminal.wait_for("(Pdb) ")
        terminal.type("!seen += [6 * 7]\r")
        terminal.wait_for("(Pdb) ")
        terminal.type("c\r")
        terminal.wait_for('seen ["Ada", true, 42]')
        assert terminal.wait() == 0
    assert dslaunch.read_json("report.json")["history"][1]["warm_ranks"] == 1


def test_an_excepthook_keeps_its_exit_code(project):
    project.write_script("import sys\nsys.excepthook = lambda *_: sys.exit(9)\nseen = 0")
    project.finish(project.start("train.py", standbys=0))
    assert project.report["history"][0]["exit_code"] == 9


def listeners_on(port):
    """The sockets that listen there, as /proc/PID/fd names them."""
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    return {f"socket:[{row[9]}]" for row in rows if row[3] == "0A" and row[1][-4:] == f"{port:04X}"}


@pytest.mark.full_build
def test_ddp_ends_with_the_same_weights_after_a_warm_restart(dslaunch):
    def train(folder, *flags):
        script = (ROOT / "bench/recovering_job.py", folder, "--steps", 12, "--checkpoint-every", 5)
        ranks = ("--nproc-per-node", 2, "--report", "report.json", "--master-port", port)
        return dslaunch.start(*ranks, *flags, *script, "--pause-at", 8, env=environment)

    def await_pause(times):
        log = dslaunch.folder / "disturbed/steps-0"
        wait_until(lambda: log.exists() and log.read_text().count(" 7 ") == times, "step 7 is made")

    environment, port = {"PYTHON_EXEC": sys.executable}, free_port()
    dslaunch.write("calm/go-on", "")
    assert train("calm").wait().code == 0
    job = train("disturbed", "--max-restarts", 1)
    await_pause(1)
    wait_until(lambda: len(job.processes("dsl-standby")) == 2, "the standbys are ready")
    dslaunch.write("disturbed/raise-1", "")
    await_pause(2)
    (agent,) = job.processes("dslaunch-agent")
    assert listeners_on(port) & {
        os.path.realpath(fd).rpartition("/")[2] for fd in Path(f"/proc/{agent}/fd").iterdir()
    }
    dslaunch.write("disturbed/go-on", "")
    result = job.wait()
    assert result.code == 0, result.stderr
    calm, disturbed = (dslaunch.folder / name / "weights-12" for name in ("calm", "disturbed"))
    assert calm.read_text() == disturbed.read_text()

    # The Flight Recorder's calls show the steps, in the promoted ranks too.
    report = dslaunch.read_json("report.json")
    first, second = report["history"]
    assert (first["cause"]["rank"], second["warm_ranks"]) == (1, 2), result.stderr
    assert first["start_seconds"] < first["first_step_seconds"] < first["last_step_seconds"]
    assert second["start_seconds"] < second["first_step_seconds"] < second["last_step_seconds"]
    gap = second["first_step_seconds"] - first["last_step_seconds"]
    assert first["lost_seconds"] == pytest.approx(gap)
    assert (first["repeated_steps"], report["training"]["is_upper_bound"]) == (None, True)
