"""The man page and the completion scripts, in the real man, bash and zsh."""

import os
import pty
import re
import select
import shutil
import subprocess
import termios

import pytest
from support.jobs import BUILD, DSLAUNCH, wait_until

pytestmark = pytest.mark.full_build

SHARE = BUILD / "share"
SCOPES = ("", "keygen ", "daemon ", "logs ")
# The help of `logs` is that of all these commands.
OTHER_VERBS = {"--all": "ps ", "--once": "top ", "--html": "report ", "--timeout": "wait "}

# Ctrl-T writes down the line that is being edited, and clears it.
BASH = f"""
source {SHARE}/bash-completion/completions/dslaunch
bind -x '"\\C-t": echo "$READLINE_LINE" >>~/lines; READLINE_LINE='
echo ready >~/lines
"""
ZSH = f"""
fpath=({SHARE}/zsh/site-functions $fpath)
autoload -U compinit && compinit -u -D
note() {{ print -r -- "$BUFFER" >>~/lines; BUFFER= }}
zle -N note; bindkey -e; bindkey '^T' note; unsetopt auto_list
echo ready >~/lines
"""


def flags_in_help(dslaunch, scope):
    shown = dslaunch.run(*scope.split(), "--help").stdout.partition("Accepted, with")[0]
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", shown, re.MULTILINE)


@pytest.mark.skipif(not shutil.which("man") or not shutil.which("groff"), reason="needs man-db")
def test_man_finds_the_page_by_path_and_shows_every_flag_without_a_warning(dslaunch):
    env = {"PATH": f"{DSLAUNCH.parent}:/usr/bin:/bin", "LC_ALL": "C.UTF-8", "MANWIDTH": "80"}
    page = dslaunch.run("--warnings=w", "dslaunch", command=["man"], env=env)

    assert (page.code, page.stderr) == (0, "")
    assert dslaunch.run("--version").stdout.strip() in page.stdout
    assert max(map(len, page.stdout.splitlines())) <= 80
    for scope in SCOPES:
        for flag in flags_in_help(dslaunch, scope):
            assert re.search(rf"^ +(-\w, )?{flag}\b", page.stdout, re.MULTILINE), flag


@pytest.fixture(params=["bash", "zsh"])
def tab(request, dslaunch):
    """Types `dslaunch ` and a text, presses Tab, and returns what the text has become."""
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    rc = dslaunch.write("home/.zshrc", ZSH if request.param == "zsh" else BASH)
    command = ["zsh", "-d", "-i"] if request.param == "zsh" else ["bash", "--rcfile", rc, "-i"]
    for name in ("train.py", "my hosts", "results/old.txt", "result.txt"):
        dslaunch.write(name, "")
    keyboard, terminal = pty.openpty()
    dslaunch.start(
        command=["setsid", "--ctty", *command],
        env={"PATH": f"{DSLAUNCH.parent}:/usr/bin:/bin", "TERM": "xterm", "INPUTRC": "/dev/null"},
        stdin=terminal,
        stdout=terminal,
        stderr=subprocess.STDOUT,
    )
    os.close(terminal)
    lines, screen = dslaunch.folder / "home/lines", bytearray()

    def next_line():
        def written():
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 65536))
            return lines.exists() and lines.read_text().endswith("\n")

        wait_until(written, "the shell has answered")
        line = lines.read_text()
        lines.unlink()
        return line.removesuffix("\n")

    def press(text):
        os.write(keyboard, f"dslaunch {text}\t\x14".encode())
        return next_line().removeprefix("dslaunch ")

    next_line()
    # Keys that come before the line editor has the terminal would be the kernel's to edit.
    wait_until(lambda: not termios.tcgetattr(keyboard)[3] & termios.ICANON, "it reads keys")
    yield press
    os.close(keyboard)
    assert not re.search(rb"bash: |_dslaunch\w*:", screen), screen.decode(errors="replace")


def test_every_flag_of_the_help_is_offered(dslaunch, tab):
    for scope in SCOPES:
        flags = set(flags_in_help(dslaunch, scope))
        assert "--help" in flags
        for flag in flags:
            longer = [other for other in flags if other != flag and other.startswith(flag)]
            typed = (OTHER_VERBS.get(flag, scope) if scope == "logs " else scope) + flag
            assert longer or tab(typed) == f"{typed} "


def test_it_follows_the_grammar(dslaunch, tab):
    dslaunch.run("--report", "report.json", "true")
    job = dslaunch.read_json("report.json")
    completions = {
        "keyg": "keygen ",
        "-q keyg": "-q keyg",
        "--hostf": "--hostfile ",
        "check --dry": "check --dry-run ",
        "--autotun": "--autotun",
        "keygen --for": "keygen --force ",
        "keygen --hostf": "keygen --hostf",
        "ps --al": "ps --all ",
        "ps --fol": "ps --fol",
        "logs 3fa --fol": "logs 3fa --follow ",
        "wait ": f"wait {job['job_id']} ",
        # Values.
        "--launcher lo": "--launcher local ",
        "--log_format=j": "--log_format=json ",
        "--nproc g": "--nproc gpu ",
        "--hostfile my": "--hostfile my\\ hosts ",
        "--hostfile=my": "--hostfile=my\\ hosts ",
        "--log-dir resu": "--log-dir results/",
        "--timeout tra": "--timeout tra",
        # PROGRAM, and what follows it.
        "--num-gpus 2 train.": "--num-gpus 2 train.py ",
        "worker_cif": "worker_cifar10 ",
        "-qH hosts -i a:0,1 --nnodes=1:2 --dry": "-qH hosts -i a:0,1 --nnodes=1:2 --dry-run ",
        "--nproc 2 --dry": "--nproc 2 --dry-run ",
        "train.py --hostf": "train.py --hostf",
        "-q train.py --launcher lo": "-q train.py --launcher lo",
        "--nnodes=2 train.py --hostf": "--nnodes=2 train.py --hostf",
        "-- --hostf": "-- --hostf",
        "train.py --data results/o": "train.py --data results/old.txt ",
    }
    assert {typed: tab(typed) for typed in completions} == completions
    assert tab("--num-g").replace("_", "-") == "--num-gpus "
