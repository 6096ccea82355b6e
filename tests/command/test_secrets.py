"""What dslaunch prints and stores holds no secret."""

import stat
from pathlib import Path

import pytest

SECRET = "hunter2hunter2"
REPORTS = ("--report", "r.json", "--junit", "r.xml")


def files_that_tell(dslaunch):
    """The console, the reports and the job's record are all in this folder."""
    files = [path for path in dslaunch.folder.rglob("*") if path.is_file()]
    assert {"r.json", "r.xml"} <= {path.name for path in files}
    return [path.name for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ([f"train.py --hf-token {SECRET}"], 127),
        ([f"HF_TOKEN_READ={SECRET}", "train.py"], 127),
        (["--detach", f"./train db.password={SECRET}"], 127),
        (["--env", "HF_TOKEN", SECRET, "true"], 127),
        (["--env", "HF_TOKEN=", SECRET, "true"], 127),
        (["--env", f"HF_TOKEN {SECRET}", "true"], 2),
        (["--nnodes", f"token={SECRET * 7}", "true"], 2),
        (["--timeout", f"OPENAI_API_KEY_1={SECRET}", "true"], 2),
        (["--hostfile", f"https://me:{SECRET}@example.invalid/hosts", "true"], 2),
    ],
)
def test_a_mistyped_command(dslaunch, words, code):
    result = dslaunch.run(*REPORTS, *words, env={"GITHUB_ACTIONS": "true"})
    assert result.code == code
    assert "<redacted>" in result.stderr
    assert files_that_tell(dslaunch) == []


def test_a_ranks_last_words_in_every_attempt(dslaunch):
    flags = ("--nproc-per-node", 2, "--show-ranks", 0, "--max-restarts", 1)
    script = dslaunch.write("fail.sh", 'test "$RANK" = 0 || { echo "bad $MY_TOKEN"; exit 3; }')
    result = dslaunch.run(*REPORTS, *flags, "sh", script, env={"MY_TOKEN": SECRET})
    assert result.code == 3
    history = dslaunch.read_json("r.json")["history"]
    assert [attempt["cause"]["last_lines"] for attempt in history] == [["bad <redacted>"]] * 2
    assert files_that_tell(dslaunch) == []


def test_check_names_a_missing_program_without_its_token(dslaunch):
    result = dslaunch.run("check", f"train --token {SECRET}")
    assert "train --token <redacted>" in result.stdout


def test_env_values_are_on_no_command_line(dslaunch):
    rank = ("sh", "-c", 'echo "$A $B $2"; exec sleep 600', "sh", "--env", "C=kept")
    job = dslaunch.start("--env", f"A={SECRET}", f"--env=B=x={SECRET}", *rank)
    job.wait_for_stdout(f"{SECRET} x={SECRET} C=kept")
    lines = [Path(f"/proc/{pid}/cmdline").read_text() for pid in job.processes()]
    assert len(lines) > 2
    assert [line for line in lines if SECRET in line] == []


@pytest.mark.parametrize("word", ["true", "--no-such-flag"])
def test_a_rewritten_report_keeps_its_mode(dslaunch, word):
    modes = {"r.json": 0o600, "r.xml": 0o664}
    for name, mode in modes.items():
        dslaunch.write(name, "stale").chmod(mode)
    dslaunch.run(*REPORTS, word, umask=0o022)
    assert dslaunch.read_json("r.json")["schema"] == 1
    assert {name: stat.S_IMODE((dslaunch.folder / name).stat().st_mode) for name in modes} == modes
