"""What ranks print reaches the console whole, tagged and in time."""

import json
import os
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from support.printing import lines_of, printing_rank


def test_lines_written_in_fragments_come_out_whole_and_in_order(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        for i in range(500):
            for piece in ("line ", str(i), " of ", str(rank), "\\n"):
                out(piece)
        """,
    )
    result = dslaunch.run("--nproc-per-node", 4, script)
    assert result.out.count(b"\n") == 2000
    for r in range(4):
        assert lines_of(r, result.out) == [f"line {i} of {r}".encode() for i in range(500)]
    assert re.fullmatch(r"dslaunch: all 4 ranks exited successfully in .*\n", result.stderr)


@pytest.mark.parametrize("flags", [[], ["--pty"]])
def test_streams_stay_apart_and_bytes_pass_through(dslaunch, flags):
    data = bytes(range(256)).replace(b"\n", b"")
    script = printing_rank(dslaunch, f"out({data!r} + b'\\n'); err(b'caf\\xe9\\r\\n')")
    result = dslaunch.run("--quiet", *flags, script)
    assert result.out == b"[rank 0] " + data + b"\n"
    assert result.err == b"[rank 0] caf\xe9\n"


@pytest.mark.parametrize(("flags", "expected"), [([], "False"), (["--pty"], "True")])
def test_a_ranks_stdout_is_no_terminal_unless_pty(dslaunch, flags, expected):
    result = dslaunch.run(*flags, printing_rank(dslaunch, "print(os.isatty(1))"))
    assert result.stdout == f"[rank 0] {expected}\n"


def test_lines_stay_whole_when_both_streams_share_a_pipe(dslaunch):
    script = printing_rank(
        dslaunch, "for _ in range(200): out('o' * 9000 + '\\n'); err('e' * 9000 + '\\n')"
    )
    job = dslaunch.start(
        "--nproc-per-node", 3, script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    *lines, summary = job.process.communicate()[0].splitlines()
    assert len(lines) == 1200
    assert all(re.fullmatch(rb"\[rank \d\] (o{9000}|e{9000})", line) for line in lines)
    assert summary.startswith(b"dslaunch: all 3 ranks")


@pytest.mark.parametrize("flags", [[], ["--pty"]])
def test_an_error_does_not_overtake_what_its_rank_printed_before(dslaunch, flags):
    script = printing_rank(dslaunch, "for i in range(300): out(f'step {i}\\n'); err(f'bad {i}\\n')")
    job = dslaunch.start("--nproc-per-node", 4, *flags, script, stderr=subprocess.STDOUT)
    output = job.wait().out
    for r in range(4):
        place = {line.decode(): number for number, line in enumerate(lines_of(r, output))}
        assert [i for i in range(300) if place[f"bad {i}"] < place[f"step {i}"]] == []


def test_the_last_words_of_a_crashed_rank_are_kept(dslaunch):
    result = dslaunch.run(printing_rank(dslaunch, "out('last words'); os.kill(os.getpid(), 9)"))
    assert result.code == 137
    assert result.stdout == "[rank 0] last words\n"
    assert "    | last words\n" in result.stderr


def test_a_prompt_shows_and_goes_on_under_a_new_tag(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        if rank == 0:
            out("name? "); wait_for("answer"); out("Ada\\n")
        else:
            wait_for("interrupt"); out("meanwhile\\n")
        """,
    )
    job = dslaunch.start("--nproc-per-node", 2, "--log-dir", "logs", script)
    job.wait_for_stdout("[rank 0] name? ")
    dslaunch.write("interrupt", "")
    job.wait_for_stdout("meanwhile")
    dslaunch.write("answer", "")
    assert job.wait().stdout == "[rank 0] name? \n[rank 1] meanwhile\n[rank 0] Ada\n"
    (log,) = dslaunch.folder.glob("logs/*/attempt-1/rank-0.stdout.log")
    assert log.read_text() == "name? Ada\n"


def test_python_print_appears_when_printed(dslaunch):
    # Run as an ordinary program, so that Python gets no -u.
    job = dslaunch.start("python3", printing_rank(dslaunch, "print('early'); wait_for('go')"))
    job.wait_for_stdout("[rank 0] early\n")
    dslaunch.write("go", "")
    assert job.wait().code == 0


def test_c_printf_appears_when_printed(dslaunch):
    # -E, as Python would otherwise obey PYTHONUNBUFFERED and turn libc's buffering off.
    script = printing_rank(
        dslaunch, "import ctypes; ctypes.CDLL(None).printf(b'early\\n'); wait_for('go')"
    )
    job = dslaunch.start("python3", "-E", script)
    job.wait_for_stdout("[rank 0] early\n")
    dslaunch.write("go", "")
    assert job.wait().code == 0


C_PRINTER = "import ctypes, os; ctypes.CDLL(None).printf(b'last line\\n'); os.kill(os.getpid(), 9)"


@pytest.mark.parametrize(
    "command",
    [
        f'python3 -E -c "{C_PRINTER}"',
        "python3 -c \"import os; print('last line'); os.kill(os.getpid(), 9)\"",
    ],
)
def test_a_killed_program_behind_a_wrapper_loses_no_line(dslaunch, command):
    result = dslaunch.run("sh", "-c", f"{command}; exit 3")
    assert (result.code, result.stdout) == (3, "[rank 0] last line\n")


def test_stdio_that_leads_elsewhere_keeps_its_buffer(dslaunch):
    dslaunch.run("sh", "-c", f'python3 -E -c "{C_PRINTER}" > file')
    assert (dslaunch.folder / "file").read_text() == ""


def test_bars_do_not_flood_a_file(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        for i in range(301):
            err(f"\\r{i}/300"); time.sleep(0.002)
        err("\\ndone\\n")
        """,
    )
    result = dslaunch.run("--nproc-per-node", 2, script)
    assert b"\r" not in result.err
    for r in range(2):
        assert lines_of(r, result.err)[-2:] == [b"300/300", b"done"]
        assert len(lines_of(r, result.err)) < 8


def test_show_ranks_hides_lines_but_not_the_cause(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        out(f"hello {rank}\\n"); touch(f"said-{rank}")
        if rank == 1:
            for other in range(4): wait_for(f"said-{other}")
            sys.exit("hidden reason")
        linger()
        """,
    )
    result = dslaunch.run("--nproc-per-node", 4, "--show-ranks", "0,2-3", script)
    assert sorted(result.stdout.splitlines()) == [f"[rank {r}] hello {r}" for r in (0, 2, 3)]
    assert "[rank 1]" not in result.stderr
    assert "    | hidden reason\n" in result.stderr
    assert "  stopped:  3 other ranks (0,2-3)\n" in result.stderr


def test_dedup_merges_identical_lines(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        touch(f"up-{rank}")
        for other in range(4): wait_for(f"up-{other}")
        out(f"own {rank}\\n" + "odd\\n" * (rank % 2) + "all\\n")
        """,
    )
    lines = dslaunch.run("--nproc-per-node", 4, "--dedup", script).stdout.splitlines()
    assert lines[-1] == "[ranks 0-3] all"
    assert sorted(lines[:-1]) == [*(f"[rank {r}] own {r}" for r in range(4)), "[ranks 1,3] odd"]


def test_dedup_does_not_hold_a_line_for_a_silent_rank(dslaunch):
    script = printing_rank(dslaunch, "rank == 0 and out('alone\\n'); wait_for('go')")
    job = dslaunch.start("--nproc-per-node", 2, "--dedup", script)
    job.wait_for_stdout("[rank 0] alone\n")
    dslaunch.write("go", "")
    assert job.wait().code == 0


def test_timestamps_are_local_time(dslaunch):
    before = datetime.now(UTC) - timedelta(seconds=1)
    result = dslaunch.run("--timestamps", "echo", "hi", env={"TZ": "XXX-5"})
    stamp, rest = result.stdout.split(" ", 1)
    assert rest == "[rank 0] hi\n"
    assert before < datetime.fromisoformat(stamp + "+05:00") < datetime.now(UTC)


def test_json_format_covers_the_launchers_words_too(dslaunch):
    script = printing_rank(dslaunch, """out(b'say "hi"\\n\\xff\\n'); sys.exit("bad")""")
    result = dslaunch.run("--log-format", "json", script, env={"GITHUB_ACTIONS": "true"})
    out, err = ([json.loads(x) for x in data.splitlines()] for data in (result.out, result.err))
    assert [(x["rank"], x["stream"], x["text"], x.get("base64")) for x in out] == [
        (0, "stdout", 'say "hi"', None),
        (0, "stdout", "\ufffd", "/w=="),
    ]
    assert (err[0]["stream"], err[0]["text"]) == ("stderr", "bad")
    assert (err[-1]["stream"], err[-1]["level"]) == ("launcher", "error")
    assert err[-1]["text"].startswith("job failed: rank 0")


def test_json_format_covers_a_usage_error(dslaunch):
    result = dslaunch.run("--log-format", "json", "--hostfile", "missing", "true")
    assert "missing" in json.loads(result.err)["text"]


def test_no_tag_passes_binary_data_exactly(dslaunch):
    archive = shutil.make_archive(dslaunch.folder / "data", "gztar", os.path.dirname(json.__file__))
    result = dslaunch.run("--no-tag", "cat", archive)
    with open(archive, "rb") as file:
        assert result.out == file.read()


def test_quiet_hides_everything_but_a_failure(dslaunch):
    assert dslaunch.run("--quiet", "--num_gpus", 2, "true").stderr == ""
    assert dslaunch.run("--quiet", "false").stderr.startswith("dslaunch: job failed: rank 0")
