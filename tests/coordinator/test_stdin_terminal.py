"""A person at a terminal answers whichever rank asks."""

import pytest
from support.jobs import wait_until
from support.ranks import python_rank
from support.terminals import Terminal

ASKERS = {
    "input": "answer = input('name? ')",
    "readline": "import readline; answer = input('name? ')",
    "select": "import select; print('name? '); select.select([0], [], []); answer = input()",
    "epoll": "import select; e = select.epoll(); e.register(0, 1); print('name? '); e.poll()\n"
    "answer = input()",
    "thread": "import concurrent.futures as f, select; print('name? ')\n"
    "f.ThreadPoolExecutor().submit(select.select, [0], [], []).result(); answer = input()",
    "child": "print('name? '); answer = os.popen('head -1').read().strip()",
}


@pytest.mark.parametrize("way", ASKERS)
def test_any_rank_is_answered_however_it_asks(dslaunch, way):
    python_rank(dslaunch, f"if rank != 1: sys.exit()\n{ASKERS[way]}\nprint('hello', answer)")
    with Terminal(dslaunch, "$DSLAUNCH --nproc-per-node 3 rank.py") as terminal:
        terminal.wait_for("name? ")
        terminal.type("Ada\n")
        assert terminal.wait() == 0
        assert "dslaunch: what you type goes to rank 1\n" in terminal.screen
        assert "[rank 1] hello Ada\n" in terminal.screen
        assert terminal.screen.count("Ada") == 2


@pytest.mark.parametrize("redirection", ["", "> console 2>&1"])
@pytest.mark.parametrize(
    "program",
    [
        "python3 -c \"import getpass; print('got', len(getpass.getpass('Token: ')))\"",
        "bash -c 'read -sp \"Token: \" x; echo got ${#x}'",
    ],
)
def test_a_secret_is_neither_echoed_nor_logged(dslaunch, program, redirection):
    with Terminal(dslaunch, f"$DSLAUNCH --log-dir logs {program} {redirection}") as terminal:
        terminal.wait_for("Token:")
        terminal.type("hunter22\n")
        assert terminal.wait() == 0
        assert terminal.echoes()
    files = [path.read_bytes() for path in dslaunch.folder.rglob("*") if path.is_file()]
    assert any(b"got 8" in text for text in files)
    assert not any(b"hunter" in text for text in [*files, terminal.screen.encode()])


def test_a_half_typed_secret_stays_with_its_rank(dslaunch):
    python_rank(
        dslaunch,
        """
        import getpass
        if rank == 0: print("got", len(getpass.getpass("Token: ")))
        else: wait_for("go"); print("hello", input("name? "))
        """,
    )
    with Terminal(dslaunch, "$DSLAUNCH --nproc-per-node 2 rank.py") as terminal:
        terminal.wait_for("Token: ")
        terminal.type("hunt")
        dslaunch.write("go", "")
        terminal.wait_for("name? ")
        terminal.type("er22\n")
        terminal.wait_for("goes to rank 1, which asks: name? ")
        terminal.type("Ada\n")
        assert terminal.wait() == 0
        assert "got 8" in terminal.screen
        assert "hello Ada" in terminal.screen
        assert "er22" not in terminal.screen


def test_the_echo_comes_back_for_ctrl_z_and_after_ctrl_c(dslaunch):
    python_rank(dslaunch, "import getpass; getpass.getpass('Token: ')")
    with Terminal(dslaunch, "$DSLAUNCH rank.py; echo paused; read; fg; true") as terminal:
        terminal.wait_for("Token: ")
        terminal.type("\x1a")
        terminal.wait_for("paused")
        assert terminal.echoes()
        terminal.type("\n")
        wait_until(lambda: not terminal.echoes(), "the echo is off again")
        terminal.type("\x03")
        terminal.wait()
        assert terminal.echoes()


def test_pasted_lines_arrive_and_ctrl_d_ends_the_input(dslaunch):
    with Terminal(dslaunch, "$DSLAUNCH wc -l") as terminal:
        terminal.type("a\nb\nc\n\x04")
        assert terminal.wait() == 0
        assert "[rank 0] 3\n" in terminal.screen


def test_what_is_typed_ahead_is_left_for_the_shell(dslaunch):
    commands = (
        '$DSLAUNCH sh -c "read x; sleep 0.3; echo rank read \\$x"; read y; echo shell read $y'
    )
    with Terminal(dslaunch, commands) as terminal:
        terminal.type("first\nsecond\n")
        terminal.wait_for("rank read first")
        terminal.wait_for("shell read second")


def test_a_named_rank_alone_gets_the_keyboard(dslaunch):
    with Terminal(dslaunch, "$DSLAUNCH --nproc-per-node 2 --stdin 1 wc -l") as terminal:
        terminal.wait_for("[rank 0] 0\n")
        terminal.type("a\n\x04")
        terminal.wait_for("[rank 1] 1\n")
        assert terminal.wait() == 0


def test_a_background_job_leaves_the_terminal_alone_until_it_is_brought_forward(dslaunch):
    python_rank(dslaunch, 'print("rank read", input())')
    commands = '$DSLAUNCH rank.py & read line; echo "shell read $line"; fg'
    with Terminal(dslaunch, commands) as terminal:
        terminal.wait_for("rank 0 waits for input; bring the job to the foreground")
        terminal.type("first\n")
        terminal.wait_for("shell read first")
        terminal.type("second\n")
        terminal.wait_for("rank read second")
        assert terminal.wait() == 0


def test_a_wrapper_that_exits_does_not_hang_up_its_background_work(dslaunch):
    work = "while [ -e /proc/$$ ]; do :; done; touch uploaded"
    with Terminal(dslaunch, f"$DSLAUNCH bash -c '({work}) &'") as terminal:
        assert terminal.wait() == 0
    assert (dslaunch.folder / "uploaded").exists()


def test_a_rank_that_wants_dev_tty_ends_with_advice(dslaunch):
    with Terminal(dslaunch, "$DSLAUNCH bash -c 'read x < /dev/tty'; exit $?") as terminal:
        assert terminal.wait() == 1
        assert "It wanted to ask on /dev/tty" in terminal.screen
