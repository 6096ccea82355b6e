"""A flood from C stdio goes through shared memory, and stays prompt, safe and in order."""

import re
import subprocess

from support.jobs import BUILD, wait_until
from support.printing import lines_of

RANK = BUILD / "tests" / "flooding_rank"
LINES = 200_000


def numbers_of(rank, output):
    return [int(line) for line in lines_of(rank, output)]


def test_a_flood_needs_few_writes_and_survives_sigkill(dslaunch):
    result = dslaunch.run(RANK, LINES, "kill")
    assert result.code == 137
    assert numbers_of(0, result.out) == list(range(LINES))
    assert int(re.search(r"(\d+) writes", result.stderr)[1]) < LINES / 2
    assert f"    | {LINES - 1}\n" in result.stderr


def test_its_last_line_shows_while_the_rank_waits(dslaunch):
    dslaunch.start(RANK, LINES, "wait").wait_for_stdout(f"[rank 0] {LINES - 1}\n")


def test_it_keeps_its_place_among_all_other_ways_of_writing(dslaunch):
    rank = f"echo -1; {RANK} {LINES} exit mixed; echo {LINES}"
    result = dslaunch.run("--nproc-per-node", 3, "sh", "-c", rank)
    assert result.code == 0
    for r in range(3):
        assert numbers_of(r, result.out) == list(range(-1, LINES + 1))
    assert (dslaunch.folder / "detour").read_text() == "aside\n" * 18


def test_an_error_follows_it(dslaunch):
    result = dslaunch.run("--quiet", RANK, LINES, "exit", stderr=subprocess.STDOUT)
    assert re.search(rf"\] {LINES - 1}\n\[rank 0\] \d+ writes\n$", result.stdout[-100:])


def test_two_processes_may_flood_one_stdout(dslaunch):
    result = dslaunch.run("sh", "-c", f"{RANK} {LINES} exit & {RANK} {LINES} exit; wait")
    assert sorted(numbers_of(0, result.out)) == sorted([*range(LINES)] * 2)


def test_a_flood_into_a_file_stays_there(dslaunch):
    result = dslaunch.run("sh", "-c", f"{RANK} {LINES} exit > file")
    assert result.out == b""
    assert (dslaunch.folder / "file").read_text().split() == [str(i) for i in range(LINES)]


def test_a_stalled_reader_holds_it_up_and_loses_nothing(dslaunch):
    lines = 2_000_000
    job = dslaunch.start("--no-tag", RANK, lines, "exit", stdout=subprocess.PIPE)
    (pid,) = wait_until(lambda: job.processes("flooding_rank"), "the rank runs")
    with open(f"/proc/{pid}/wchan") as wchan:
        wait_until(lambda: wchan.seek(0) or re.search("futex|pipe", wchan.read()), "it waits")
    expected = subprocess.check_output(["seq", "0", str(lines - 1)])
    assert job.process.communicate()[0] == expected
