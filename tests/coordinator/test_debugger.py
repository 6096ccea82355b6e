"""A rank at a breakpoint has a prompt, at the job's terminal or through `dslaunch attach`."""

import json

import pytest
from support.jobs import CACHE, wait_until
from support.ranks import python_rank
from support.terminals import Terminal

UP, LEFT, BACKSPACE = "\x1b[A", "\x1b[D", "\x7f"
CTRL_A, CTRL_C, CTRL_D, CTRL_E, CTRL_Z = "\x01", "\x03", "\x04", "\x05", "\x1a"
CTRL_BACKSLASH, CTRL_BRACKET = "\x1c", "\x1d"
PROMPT = "(Pdb) "

RANK_1_STOPS = """
    mine = 100 + rank
    print("before", rank)
    if rank == 1:
        breakpoint()
        print("stepped", rank)
        Path("done").touch()
    wait_for("done")
    print("after", rank)
"""


def answer(terminal, keys, expected):
    terminal.type(keys + "\r")
    terminal.wait_for(expected)
    terminal.wait_for(PROMPT)


def step_to(terminal, line):
    """Python 3.13 and later stop at breakpoint() itself, and earlier ones after it."""
    while not terminal.screen.endswith(f"-> {line}\n{PROMPT}"):
        answer(terminal, "next", "-> ")


def detach(dslaunch, *args):
    result = dslaunch.start("--detach", *args).wait()
    assert result.code == 0, result.stderr
    return result.stdout.strip()


def wait_for_note(dslaunch, job, text):
    def note():
        return json.loads(dslaunch.run("status", job, "--json").stdout)["note"] or ""

    wait_until(lambda: text in note(), f"status says {text!r}")


@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(9, 15)])
def test_lines_are_edited_and_commands_interrupted_in_each_python(dslaunch, version):
    python = CACHE / "envs" / f"python-{version}" / "bin" / f"python{version}"
    if not python.exists():
        pytest.skip("needs every Python of environments/pythons.txt: run scripts/setup-pythons")
    python_rank(
        dslaunch,
        """
        if rank == 0: sys.exit()
        signal.signal(signal.SIGINT, own_handler := lambda *_: os._exit(9))
        def spin():
            print("spinning")
            while not Path("enough").exists(): time.sleep(0.01)
        mine = 100 + rank
        breakpoint()
        mine += 1
        spin()
        print("restored", signal.getsignal(signal.SIGINT) is own_handler, mine)
        """,
    )
    commands = f"$DSLAUNCH --nproc-per-node 2 {python} rank.py"
    with Terminal(dslaunch, commands, env={"LC_ALL": "C.UTF-8"}) as terminal:
        terminal.wait_for("rank 1 is in the debugger")
        terminal.wait_for(PROMPT)
        answer(terminal, f"mine{CTRL_A}p {CTRL_E} + 5{LEFT}2", "\n126\n")
        answer(terminal, f"{UP}0", "\n351\n")
        answer(terminal, f"p ascii('é日本{BACKSPACE}')", r"\\xe9\\u65e5'")
        answer(terminal, "p own_hand\t.__name__", "'<lambda>'")
        terminal.type("p spin()\r")
        terminal.wait_for("spinning")
        terminal.type(CTRL_C)
        terminal.wait_for("KeyboardInterrupt")
        terminal.wait_for(PROMPT)
        step_to(terminal, "spin()")
        terminal.type("next\r")
        terminal.wait_for("[rank 1] spinning")
        terminal.type(CTRL_C)
        terminal.wait_for(PROMPT)
        answer(terminal, "where", ")spin()\n")
        dslaunch.write("enough", "")
        terminal.type("continue\r")
        assert terminal.wait() == 0
        assert "[rank 1] restored True 102\n" in terminal.screen
        assert terminal.is_restored()


def test_other_ranks_lines_wait_for_the_end_of_the_line(dslaunch):
    python_rank(
        dslaunch,
        """
        if rank == 1:
            breakpoint()
            sys.exit()
        wait_for("go")
        print("noise")
        """,
    )
    with Terminal(dslaunch, "$DSLAUNCH --nproc-per-node 2 --log-dir logs rank.py") as terminal:
        terminal.wait_for(PROMPT)
        terminal.type("p 6 *")
        terminal.wait_for("p 6 *")
        dslaunch.write("go", "")

        def logged():
            return "".join(path.read_text() for path in dslaunch.folder.glob("logs/**/*.log"))

        wait_until(lambda: "noise" in logged(), "the launcher has the line")
        answer(terminal, " 7", "42\n")
        terminal.type("c\r")
        assert terminal.wait() == 0
        assert "(Pdb) p 6 * 7\n[rank 0] noise\n42\n" in terminal.screen
        assert "6 *" not in logged()


@pytest.mark.parametrize("redirection", ["", "> console 2>&1"])
def test_ranks_take_turns(dslaunch, redirection):
    python_rank(dslaunch, "wait_for(f'go-{rank}'); mine = 100 + rank; breakpoint()\npass")
    commands = f"touch go-0; $DSLAUNCH --nproc-per-node 2 rank.py {redirection}"
    with Terminal(dslaunch, commands) as terminal:
        terminal.wait_for(PROMPT)
        dslaunch.write("go-1", "")
        (job,) = wait_until(lambda: json.loads(dslaunch.run("ps", "--json").stdout), "it is listed")
        wait_for_note(dslaunch, job["job_id"], "ranks 0-1 are in the debugger")
        answer(terminal, "p mine", "100\n")
        terminal.type(CTRL_BRACKET)
        terminal.wait_for("rank 1 is in the debugger")
        terminal.wait_for(PROMPT)
        answer(terminal, "p mine", "101\n")
        answer(terminal, "c", "rank 0 is in the debugger")
        terminal.type("c\r")
        assert terminal.wait() == 0


@pytest.mark.parametrize(("key", "status"), [(CTRL_D, 1), (CTRL_BACKSLASH, 130)])
def test_a_job_that_ends_at_the_prompt_restores_the_terminal(dslaunch, key, status):
    python_rank(dslaunch, RANK_1_STOPS)
    commands = "trap : INT; $DSLAUNCH --nproc-per-node 2 rank.py; echo paused; read; fg"
    with Terminal(dslaunch, commands) as terminal:
        terminal.wait_for(PROMPT)
        terminal.type(CTRL_Z)
        terminal.wait_for("paused")
        assert terminal.is_restored()
        terminal.type("\n")
        terminal.wait_for(PROMPT)
        terminal.type(key)
        assert terminal.wait() == status
        assert terminal.is_restored()
        assert "stepped" not in terminal.screen.replace('print("stepped"', "")
        assert "killing what still runs" not in terminal.screen


def test_threads_and_children_of_a_rank_take_turns(dslaunch):
    python_rank(
        dslaunch,
        """
        import multiprocessing, threading
        def stop():
            breakpoint()
            print("through")
        workers = [multiprocessing.get_context("fork").Process(target=stop) for _ in range(2)]
        workers.append(threading.Thread(target=stop))
        for worker in workers: worker.start()
        for worker in workers: worker.join()
        """,
    )
    with Terminal(dslaunch, "$DSLAUNCH rank.py") as terminal:
        for _ in range(3):
            terminal.wait_for(")stop()\n")  # The last one's prompt may have been drawn again.
            terminal.wait_for(PROMPT)
            answer(terminal, "p 6 * 7", "42\n")
            terminal.type("c\r")
        assert terminal.wait() == 0
        assert terminal.screen.count("[rank 0] through\n") == 3


def test_a_detached_job_waits_for_somebody_to_attach(dslaunch):
    script = python_rank(dslaunch, "\n    assert sys.stdin.read() == ''" + RANK_1_STOPS)
    job = detach(dslaunch, "--nproc-per-node", 2, script)
    command = f"dslaunch attach {job} --rank 1"
    wait_for_note(dslaunch, job, command)
    wait_until(lambda: command in dslaunch.run("logs", job).stderr, "the log says so")

    def refusal(flags):
        with Terminal(dslaunch, f"$DSLAUNCH attach {job} {flags}") as refused:
            assert refused.wait() == 125
            return refused.screen

    assert "no rank 2, only 2 ranks" in refusal("--rank 2")
    assert "rank 0 is not in the debugger, unlike rank 1" in refusal("--rank 0")
    assert "needs a terminal" in dslaunch.run("attach", job).stderr
    with Terminal(dslaunch, f"$DSLAUNCH attach {job}") as terminal:
        terminal.wait_for("before 1\n")
        terminal.wait_for(PROMPT)
        answer(terminal, f"mine{CTRL_A}p ", "\n101\n")
        assert "another `dslaunch attach` is at rank 1" in refusal("")
        terminal.type(CTRL_BRACKET)
        assert terminal.wait() == 0
        assert terminal.is_restored()
    wait_for_note(dslaunch, job, command)
    with Terminal(dslaunch, f"$DSLAUNCH attach {job} --rank 1") as terminal:
        terminal.wait_for("101\n" + PROMPT)
        answer(terminal, f"{UP} + 1", "\n102\n")
        terminal.type("c\r")
        assert terminal.wait() == 0
        # A rank that is slow to exit is first seen to run on.
        shown = terminal.screen.replace("dslaunch: rank 1 runs on; Ctrl-C leaves\n", "")
        assert "after 1\ndslaunch: rank 1 has ended\n" in shown
        assert terminal.is_restored()
    assert dslaunch.run("wait", job).code == 0
    assert "it has ended: succeeded" in refusal("")


def test_attach_borrows_a_prompt_from_the_jobs_terminal(dslaunch):
    python_rank(dslaunch, RANK_1_STOPS)
    with Terminal(dslaunch, "$DSLAUNCH --nproc-per-node 2 rank.py") as own:
        own.wait_for(PROMPT)
        (job,) = wait_until(lambda: json.loads(dslaunch.run("ps", "--json").stdout), "it is listed")
        with Terminal(dslaunch, f"$DSLAUNCH attach {job['job_id']}") as other:
            other.wait_for(PROMPT)
            assert own.is_restored()
            answer(other, "!mine = 7; print('set', mine)", "set 7")
            other.type(CTRL_BRACKET)
            assert other.wait() == 0
        own.wait_for("set 7\n" + PROMPT)
        own.type("c\r")
        assert own.wait() == 0


def test_timeouts_wait_for_the_person_and_then_run_on(dslaunch):
    python_rank(dslaunch, "breakpoint()\ntime.sleep(6)\nlinger()")
    with Terminal(dslaunch, "$DSLAUNCH --timeout 5 --hang-timeout 4 rank.py") as terminal:
        terminal.wait_for(PROMPT)
        step_to(terminal, "linger()")
        terminal.type("c\r")
        assert terminal.wait() == 124


def test_pytorchs_breakpoint_has_line_editing(dslaunch):
    python_rank(
        dslaunch,
        """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        mine = 100 + rank
        dist.breakpoint(rank=1)
        dist.destroy_process_group()
        """,
    )
    with Terminal(dslaunch, "$DSLAUNCH --nproc-per-node 2 rank.py") as terminal:
        terminal.wait_for(PROMPT)
        answer(terminal, "up", "dist.breakpoint(rank=1)")
        answer(terminal, f"mine{CTRL_A}p ", "\n101\n")
        terminal.type("c\r")
        assert terminal.wait() == 0
