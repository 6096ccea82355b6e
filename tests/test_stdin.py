"""stdin goes to one rank, and the others see its end."""

import hashlib
import os
import pty
import random
import select
import subprocess

from support.jobs import DSLAUNCH, wait_until
from support.ranks import python_rank


def test_a_large_input_reaches_only_the_chosen_rank_intact(dslaunch):
    data = random.Random(1).randbytes(5_000_000)
    (dslaunch.folder / "input").write_bytes(data)
    digests = {hashlib.sha256(data).hexdigest(): "all", hashlib.sha256().hexdigest(): "none"}
    for flags, expected in [((), ["all", "none"]), (("--stdin", 1), ["none", "all"])]:
        with (dslaunch.folder / "input").open("rb") as stdin:
            result = dslaunch.run("--nproc-per-node", 2, *flags, "sha256sum", stdin=stdin)
        lines = sorted(result.stdout.splitlines())
        assert [digests[line.split()[2]] for line in lines] == expected


def test_input_that_nobody_reads_does_not_hold_the_job(dslaunch):
    with open("/dev/zero", "rb") as endless:
        assert dslaunch.run("true", stdin=endless).code == 0
    assert dslaunch.run("true", stdin=subprocess.PIPE).code == 0


def test_pdb_works_on_one_rank(dslaunch):
    script = python_rank(dslaunch, "answer = 6 * 7\nif rank == 0: breakpoint()\npass")
    job = dslaunch.start("--nproc-per-node", 2, script, stdin=subprocess.PIPE, bufsize=0)
    job.wait_for_stdout("(Pdb) ")
    job.process.stdin.write(b"p answer\n")
    job.wait_for_stdout("42")
    job.process.stdin.write(b"continue\n")
    assert job.wait().code == 0


def test_a_background_job_leaves_the_terminal_alone_until_it_is_brought_forward(dslaunch):
    script = python_rank(dslaunch, 'print("started"); print("rank read", input())')
    commands = (
        f"set -m; {DSLAUNCH} {script} & until [ -e go ]; do sleep 0.01; done; "
        'read line; echo "shell read $line"; fg'
    )
    terminal, inside = pty.openpty()
    streams = {"stdin": inside, "stdout": inside, "stderr": inside}
    job = dslaunch.start(command=("setsid", "--ctty", "--wait", "bash", "-c", commands), **streams)
    screen = bytearray()

    def wait_for(text):
        def shown():
            if select.select([terminal], [], [], 0)[0]:
                screen.extend(os.read(terminal, 4096))
            return text in screen

        wait_until(shown, f"the terminal shows {text}")

    wait_for(b"started")
    os.write(terminal, b"first\n")
    dslaunch.write("go", "")
    wait_for(b"shell read first")
    os.write(terminal, b"second\n")
    wait_for(b"rank read second")
    assert job.wait().code == 0
    os.close(terminal)
    os.close(inside)
