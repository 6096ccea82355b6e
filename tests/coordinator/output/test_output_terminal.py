"""The console on a real terminal."""

import contextlib
import os
import pty
import re
import shlex
import shutil
import subprocess
import termios

import pytest
from support.jobs import DSLAUNCH, wait_until
from support.printing import printing_rank


def run_on_pty(dslaunch, *args, env):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 70))
    job = dslaunch.start(*args, env={"TERM": "xterm"} | env, stdout=slave, stderr=slave)
    os.close(slave)
    output = b""
    with contextlib.suppress(OSError), open(master, "rb", buffering=0) as terminal:
        while data := terminal.read(65536):
            output += data
    assert job.wait().code == 0
    return output.replace(b"\r\n", b"\n")


needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux as a terminal")


def run_in_tmux(dslaunch, script):
    """Starts two ranks, and returns a function that waits for the screen to match some rows."""
    tmux = ["tmux", "-f", "/dev/null", "-S", "tmux.socket"]
    command = shlex.join([str(DSLAUNCH), "--quiet", "--nproc-per-node", "2", str(script)])
    # The server inherits the job's marker, so the fixture ends it.
    start = ["new-session", "-d", "-x", 40, "-y", 10, f"{command}; exec sleep 600"]
    assert dslaunch.start(*start, command=tmux).wait().code == 0

    def await_screen(*rows):
        def shows_rows():
            capture = [*tmux, "capture-pane", "-p"]
            screen = subprocess.check_output(capture, cwd=dslaunch.folder, text=True)
            return re.fullmatch("\n".join(rows), screen.rstrip())

        wait_until(shows_rows, f"the screen shows {rows}")

    return await_screen


def test_tags_are_coloured(dslaunch):
    output = run_on_pty(dslaunch, "--nproc-per-node", 2, "echo", "hi", env={})
    assert len(set(re.findall(rb"\x1b\[(\d+)m\[rank \d\]\x1b\[0m hi\n", output))) == 2


@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_colour_can_be_refused(dslaunch, env):
    output = run_on_pty(dslaunch, "echo", "hi", env=env)
    assert output.startswith(b"[rank 0] hi\n")
    assert b"\x1b" not in output


def test_a_rank_sees_the_width_beside_its_tag(dslaunch):
    script = printing_rank(dslaunch, "print(os.get_terminal_size(1).columns)")
    assert b"[rank 0] 61\n" in run_on_pty(dslaunch, script, env={"NO_COLOR": "1"})


@pytest.mark.parametrize(
    ("flags", "terminals"), [([], "01"), (["--no-pty"], ""), (["--redirects", "0:1"], "1")]
)
def test_a_rank_gets_a_terminal_if_its_output_is_seen_on_one(dslaunch, flags, terminals):
    rank = "! [ -t 1 ] || touch terminal-$RANK"
    run_on_pty(
        dslaunch, "--nproc-per-node", 2, "--log-dir", "logs", *flags, "sh", "-c", rank, env={}
    )
    assert {path.name[-1] for path in dslaunch.folder.glob("terminal-*")} == set(terminals)


@pytest.mark.parametrize("pager", ["$PAGER", "$GIT_PAGER", "more", "less 2>&1"])
def test_no_rank_waits_on_a_pager(dslaunch, pager):
    if not shutil.which(pager.split()[0]) and not pager.startswith("$"):
        pytest.skip(f"needs {pager}")
    env = {"NO_COLOR": "1", "PAGER": "sleep 600", "GIT_PAGER": "sleep 600"}
    output = run_on_pty(dslaunch, "--quiet", "sh", "-c", f"seq 400 | {pager}", env=env)
    assert output.decode().splitlines() == [f"[rank 0] {i}" for i in range(1, 401)]


def test_a_bar_takes_one_line(dslaunch):
    script = printing_rank(dslaunch, "for i in range(101): out(f'\\r{i}%'); time.sleep(0.005)")
    output = run_on_pty(dslaunch, "--quiet", script, env={"NO_COLOR": "1"})
    assert output.count(b"\n") == 1
    assert output.endswith(b"\r\x1b[K[rank 0] 100%\n")


@needs_tmux
def test_each_ranks_bar_keeps_its_row_below_the_text(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        err("\\r" + "a first state that is wider than the terminal " * 3)
        wait_for("second")
        if rank == 0: out("some text\\n")
        err("\\rhalf")
        wait_for(f"end-{rank}")
        err("\\rfull\\n")
        """,
    )
    await_screen = run_in_tmux(dslaunch, script)
    await_screen(r"\[rank 0\] a first state.*", r"\[rank 1\] a first state.*")
    dslaunch.write("second", "")
    await_screen(r"\[rank 0\] some text", r"\[rank 0\] half", r"\[rank 1\] half")
    dslaunch.write("end-1", "")
    await_screen(r"\[rank 0\] some text", r"\[rank 1\] full", r"\[rank 0\] half")
    dslaunch.write("end-0", "")
    await_screen(r"\[rank 0\] some text", r"\[rank 1\] full", r"\[rank 0\] full")


@needs_tmux
def test_a_live_display_redraws_its_own_rows_and_no_others(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        redraw = "\\r\\x1b[2K\\x1b[1A\\x1b[2K"  # As rich does it.
        if rank == 0:
            out("one\\nloss 9")
            wait_for("redraw"); out(redraw + "two\\nloss 8")
            wait_for("attack"); out(redraw + "\\x1b[H\\x1b[2J\\x1bc\\x1b[9A\\b\\bthree\\n")
        else:
            wait_for("speak"); out("keep me\\n")
        """,
    )
    await_screen = run_in_tmux(dslaunch, script)
    await_screen(r"\[rank 0\] one", r"\[rank 0\] loss 9")
    dslaunch.write("redraw", "")
    rows = [r"\[rank 0\] two", r"\[rank 0\] loss 8"]
    await_screen(*rows)
    dslaunch.write("speak", "")
    await_screen(*rows, r"\[rank 1\] keep me")
    dslaunch.write("attack", "")
    await_screen(*rows, r"\[rank 1\] keep me", r"\[rank 0\] three")
