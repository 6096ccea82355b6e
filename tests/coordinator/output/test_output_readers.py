"""Readers that stall or leave, and lines without end. `pytest -s` prints the memory measured."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support.jobs import wait_until
from support.printing import printing_rank

MIB = 1 << 20
SANITIZED = "ASAN_OPTIONS" in os.environ

# Writes until the launcher has taken nothing for a second, and then says so.
FLOOD_UNTIL_HELD_BACK = """
signal.signal(signal.SIGALRM, lambda *_: touch(f"held-{rank}"))
def flood(blocks):
    for block in blocks:
        signal.alarm(1)
        out(block)
"""


def peak_memory(job):
    """The sum of the peak resident sizes of the launcher's own processes, in bytes."""
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in job.processes()]
    ours = [status for status in statuses if not status.startswith("Name:\tpython")]
    assert len(ours) >= 2
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 for status in ours)


def await_files(dslaunch, *names):
    wait_until(lambda: all((dslaunch.folder / x).exists() for x in names), f"{names} exist")


def check_growth(job, before, what):
    growth = peak_memory(job) - before
    print(f"\n{what}: {before / 1e6:.1f} MB before, {growth / 1e6:.1f} MB added")
    assert SANITIZED or growth < 50e6


@pytest.mark.full_build
def test_a_stalled_reader_loses_nothing_and_costs_little(dslaunch):
    script = printing_rank(
        dslaunch,
        FLOOD_UNTIL_HELD_BACK
        + """
touch(f"up-{rank}"); wait_for("go")
flood(f"{i:099}\\n" * 1000 for i in range(150))
wait_for("end")
signal.alarm(0)
""",
    )
    job = dslaunch.start("--nproc-per-node", 8, script, stdout=subprocess.PIPE)
    await_files(dslaunch, *(f"up-{r}" for r in range(8)))
    before = peak_memory(job)
    dslaunch.write("go", "")
    await_files(dslaunch, *(f"held-{r}" for r in range(8)))

    counts = [0] * 8
    for _ in range(8 * 150_000):
        line = job.process.stdout.readline()
        r = line[6] - ord("0")
        assert line == b"[rank %d] %099d\n" % (r, counts[r] // 1000)
        counts[r] += 1
    check_growth(job, before, "a stalled reader")
    dslaunch.write("end", "")
    assert job.process.communicate()[0] == b""
    assert job.wait().code == 0


@pytest.mark.full_build
def test_a_400_mib_line_loses_nothing_and_costs_little(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        touch("up"); wait_for("go")
        for _ in range(400): out(b"x" * (1 << 20))
        out("\\n"); wait_for("end")
        """,
    )
    job = dslaunch.start(script, stdout=subprocess.PIPE)
    await_files(dslaunch, "up")
    before = peak_memory(job)
    dslaunch.write("go", "")
    assert job.process.stdout.read(9) == b"[rank 0] "
    for _ in range(400):
        assert job.process.stdout.read(MIB).count(b"x") == MIB
    assert job.process.stdout.read(1) == b"\n"
    check_growth(job, before, "a 400 MiB line")
    dslaunch.write("end", "")
    assert job.wait().code == 0


def test_a_prompt_shows_while_another_rank_floods_a_slow_reader(dslaunch):
    script = printing_rank(
        dslaunch,
        FLOOD_UNTIL_HELD_BACK
        + """
if rank == 0:
    flood(iter(lambda: f"{0:099}\\n" * 1000, None))
wait_for("held-0")
out("Go on? ")
wait_for("never")
""",
    )
    job = dslaunch.start("--nproc-per-node", 2, script, stdout=subprocess.PIPE)
    await_files(dslaunch, "held-0")
    pipe = job.process.stdout
    wait_until(lambda: b"Go on?" in pipe.read(32_768) + pipe.readline(), "the prompt shows")


def test_a_failure_stops_the_ranks_and_is_reported_while_the_reader_is_stalled(dslaunch):
    script = printing_rank(
        dslaunch,
        FLOOD_UNTIL_HELD_BACK
        + """
if rank == 1:
    wait_for("held-0"); err("the reason\\n"); sys.exit(7)
def save(*_):
    out(b"saving\\n" * 3_000_000); touch("saved"); os._exit(0)
signal.signal(signal.SIGTERM, save)
flood(iter(lambda: "x" * 99 + "\\n", None))
""",
    )
    job = dslaunch.start(
        "--nproc-per-node", 2, "--report", "r.json", script, stdout=subprocess.PIPE
    )
    await_files(dslaunch, "saved", "r.json")
    wait_until(lambda: "    | the reason" in job.stderr, "the summary is on stderr")
    assert job.processes("python3") == []
    assert job.process.communicate()[0].count(b"saving\n") == 3_000_000
    assert job.wait().code == 7


def test_a_stop_signal_ends_a_job_whose_reader_never_reads(dslaunch):
    script = printing_rank(
        dslaunch, FLOOD_UNTIL_HELD_BACK + "flood(iter(lambda: 'x' * 99 + '\\n', None))"
    )
    job = dslaunch.start("--shutdown-timeout", 1, script, stdout=subprocess.PIPE)
    await_files(dslaunch, "held-0")
    job.process.send_signal(signal.SIGTERM)
    assert job.wait().code == 143
    assert "dslaunch: job cancelled" in job.stderr
    job.wait_until_gone()
    job.process.stdout.close()


def test_a_stop_signal_while_output_still_waits_is_not_a_success(dslaunch):
    job = dslaunch.start("--report", "report.json", "seq", 50_000, stdout=subprocess.PIPE)
    await_files(dslaunch, "report.json")
    job.process.send_signal(signal.SIGINT)
    assert job.wait().code == 130
    assert dslaunch.read_json("report.json")["status"] == "cancelled"
    job.process.stdout.close()


@pytest.mark.parametrize("afterwards", ["linger()", "while True: out('more\\n')"])
def test_head_ends_the_job(dslaunch, afterwards):
    script = printing_rank(dslaunch, f"out('first\\n')\n{afterwards}")
    job = dslaunch.start("--nproc-per-node", 2, script, stdout=subprocess.PIPE)
    head = subprocess.Popen(["head", "-1"], stdin=job.process.stdout, stdout=subprocess.PIPE)
    job.process.stdout.close()
    assert re.fullmatch(rb"\[rank \d\] first\n", head.communicate()[0])
    result = job.wait()
    assert result.code == 141
    assert "Traceback" not in result.stderr
    assert job.processes() == []


def test_a_closed_stderr_does_not_end_the_job(dslaunch):
    script = printing_rank(dslaunch, "wait_for('go'); err('lost\\n' * 1_000_000); out('kept\\n')")
    job = dslaunch.start(script, stderr=subprocess.PIPE)
    job.process.stderr.close()
    dslaunch.write("go", "")
    result = job.wait()
    assert (result.code, result.stdout) == (0, "[rank 0] kept\n")


def test_output_that_cannot_be_written_is_not_a_success(dslaunch):
    with open("/dev/full", "wb") as full:
        result = dslaunch.run("echo", "hi", stdout=full)
    assert result.code == 125
    assert "No space left on device" in result.stderr


def test_the_users_descriptors_stay_blocking(dslaunch):
    read, write = os.pipe()
    job = dslaunch.start(printing_rank(dslaunch, "out('up\\n'); wait_for('go')"), stdout=write)
    assert os.read(read, 100) == b"[rank 0] up\n"
    assert os.get_blocking(write)
    dslaunch.write("go", "")
    assert job.wait().code == 0
    os.close(read)
    os.close(write)
