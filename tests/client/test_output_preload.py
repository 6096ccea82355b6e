"""The preloaded library keeps Python's lines whole, and reaches only programs that can load it."""

import os
import subprocess

import pytest
from support.ranks import python_rank

HAS_LIBRARY = "grep -q dslaunch-preload /proc/self/maps"


@pytest.fixture(autouse=True)
def default_buffering(dslaunch):
    dslaunch.environment.pop("PYTHONUNBUFFERED", None)


@pytest.mark.parametrize(
    "command",
    ["rank.py", "--pty rank.py", "python3 rank.py", "sh piped.sh", "sh stderr.sh"],
)
def test_a_handled_signal_does_not_cut_a_print_short(dslaunch, command):
    dslaunch.write("piped.sh", "python3 rank.py | cat")
    dslaunch.write("stderr.sh", "python3 rank.py stderr 2>&1")
    python_rank(
        dslaunch,
        """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        stream = sys.stderr if "stderr" in sys.argv else sys.stdout
        print(("x" * 99 + "\\n") * 100_000, end="", file=stream)
        signal.setitimer(signal.ITIMER_REAL, 0)
        """,
    )
    assert dslaunch.run("--no-tag", *command.split()).out.count(b"\n") == 100_000


def test_a_handler_may_print_and_raise_in_the_middle_of_a_print(dslaunch):
    script = python_rank(
        dslaunch,
        """
        import select, threading
        reader, writer = os.pipe()
        os.dup2(writer, 1)
        def interrupt():
            select.select([reader], [], [])
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        def give_up(*_):
            print("handled", file=sys.stderr)
            raise TimeoutError
        signal.signal(signal.SIGUSR1, give_up)
        threading.Thread(target=interrupt).start()
        text = bytearray(b"a" * 2_000_000)
        try: sys.stdout.buffer.write(text)
        except TimeoutError: text[:] = b"b" * len(text)
        counter = subprocess.Popen("tr -cd b | wc -c >&2", shell=True, stdin=reader, stdout=2)
        sys.stdout.buffer.write(text)
        os.close(1); os.close(writer)
        counter.wait()
        """,
    )
    assert dslaunch.run("--quiet", "--no-tag", script).stderr == "handled\n2000000\n"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("command", ["rank.py", "--pty rank.py", "python3 -I rank.py"])
def test_a_ranks_processes_do_not_tear_each_others_lines(dslaunch, command, stream):
    python_rank(
        dslaunch,
        f"""
        for k in range(3):
            if os.fork() == 0:
                for i in range(500): print("worker", k, "step", i, file=sys.{stream})
                os._exit(0)
        for k in range(3): os.wait()
        """,
    )
    result = dslaunch.run("--quiet", "--no-tag", *command.split())
    expected = [f"worker {k} step {i}" for k in range(3) for i in range(500)]
    assert sorted(getattr(result, stream).splitlines()) == sorted(expected)


def test_an_unfinished_line_shows_and_does_not_hold_up_a_child(dslaunch):
    script = python_rank(
        dslaunch,
        """
        print("loading", end="")
        wait_for("go")
        subprocess.run([sys.executable, "-c", "for _ in range(2000): print('.')"])
        """,
    )
    job = dslaunch.start(script)
    job.wait_for_stdout("[rank 0] loading")
    dslaunch.write("go", "")
    assert job.wait().stdout.count(".") == 2000


@pytest.mark.parametrize("python", ["python3 -I", "python3 -E", "env PYTHONUNBUFFERED= python3"])
def test_buffered_python_loses_no_line_and_sees_no_terminal(dslaunch, python):
    code = "import os, sys; print(sys.stdout.isatty(), os.isatty(1)); os.kill(os.getpid(), 9)"
    assert dslaunch.run(*python.split(), "-c", code).stdout == "[rank 0] False False\n"


def test_children_get_the_library_however_they_are_started(dslaunch):
    script = python_rank(
        dslaunch,
        f"""
        import ctypes
        words = {HAS_LIBRARY!r}.split()
        def in_child(start):
            return os.wait()[1] if os.fork() else start()
        print(
            subprocess.call(words),
            subprocess.call(["env", *words]),
            subprocess.call(["bash", "-c", " ".join(words) + "; exit"]),
            os.system(" ".join(words)),
            os.waitpid(os.posix_spawnp("grep", words, os.environ), 0)[1],
            in_child(lambda: ctypes.CDLL(None).execlp(b"grep", *map(str.encode, words), None)),
            subprocess.call(["env", "-u", "LD_PRELOAD", *words]),
        )
        """,
    )
    assert dslaunch.run("--no-tag", script).stdout == "0 0 0 0 0 0 1\n"


# A launcher that is built with ASan refuses to start behind a preloaded library.
@pytest.mark.parametrize("theirs", ["", pytest.param("libm.so.6", marks=pytest.mark.full_build)])
def test_a_saved_environment_works_after_the_job(dslaunch, theirs):
    rank = f"{HAS_LIBRARY} && export -p > saved"
    assert dslaunch.run("bash", "-c", rank, env={"LD_PRELOAD": theirs}).code == 0
    later = subprocess.run(
        ["bash", "-c", ". ./saved; printenv LD_PRELOAD"],
        cwd=dslaunch.folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert (later.stdout, later.stderr) == (f"{theirs}\n", "")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_the_loader_does_not_complain_to_another_user(dslaunch):
    script = python_rank(
        dslaunch,
        """
        os.chdir("/")
        subprocess.run(["su", "nobody", "-s", "/bin/sh", "-c", "/bin/echo su"])
        subprocess.run(["setpriv", "--reuid=65534", "/bin/echo", "setpriv"])
        os.setuid(65534)
        subprocess.run(["/bin/echo", "run"])
        os.system("/bin/echo system")
        """,
    )
    result = dslaunch.run("--quiet", "--no-tag", script)
    assert (result.stdout.split(), result.stderr) == (["su", "setpriv", "run", "system"], "")
