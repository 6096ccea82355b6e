"""--log-dir, and the layouts of torchrun and deepspeed."""

import re
import subprocess

import pytest
from support.jobs import DSLAUNCH, wait_until
from support.printing import printing_rank

BOTH_STREAMS = "out(f'out {rank}\\n'); err(f'err {rank}\\n')"


def contents(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_files_keep_exact_bytes_even_of_hidden_ranks(dslaunch):
    data = b"1%\r2%\r\n\xff\x00\x1b[31m no newline"
    script = printing_rank(dslaunch, f"out({data!r})")
    result = dslaunch.run("--nproc-per-node", 2, "--show-ranks", 0, "--log-dir", "a/b", script)
    (folder,) = (dslaunch.folder / "a/b").iterdir()
    assert contents(folder) == {
        f"attempt-1/rank-{r}.{stream}.log": text
        for r in range(2)
        for stream, text in (("stdout", data), ("stderr", b""))
    }
    assert re.search(rf"  logs: .*a/b/{folder.name}\n", result.stderr)


@pytest.mark.parametrize("flag", ["--log-dir", "--enable_each_rank_log"])
def test_jobs_never_share_a_file(dslaunch, flag):
    jobs = [dslaunch.start(flag, "logs", "echo", word) for word in "abc"]
    assert [job.wait().code for job in jobs] == [0, 0, 0]
    texts = contents(dslaunch.folder / "logs").values()
    assert sorted(filter(None, texts)) == [b"a\n", b"b\n", b"c\n"]


def test_a_log_folder_that_is_a_file_is_refused_before_any_rank_runs(dslaunch):
    dslaunch.write("logs", "mine")
    result = dslaunch.run("--log-dir", "logs", "touch", "ran")
    assert result.code == 2
    assert "cannot keep logs in logs" in result.stderr
    assert not (dslaunch.folder / "ran").exists()


@pytest.mark.parametrize("already_full", [False, True])
def test_a_full_disk_gives_one_warning_and_the_job_goes_on(dslaunch, already_full):
    (dslaunch.folder / "disk").mkdir()
    size = "nr_inodes=1" if already_full else "size=64k"
    small_disk = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {size} none disk && exec "$@"']
    probe = subprocess.run([*small_disk, "-", "true"], cwd=dslaunch.folder, capture_output=True)
    if probe.returncode != 0:
        pytest.skip("needs a mount namespace for a small disk")
    flags = ["--nproc-per-node", 2, "--log-dir", "disk/logs"]
    result = dslaunch.run(*flags, "seq", 200_000, command=[*small_disk, "-", DSLAUNCH])
    assert result.code == 0
    assert result.out.count(b"\n") == 400_000
    (warning,) = [line for line in result.stderr.splitlines() if "warning" in line]
    assert "No space left on device" in warning


def test_a_file_size_limit_is_like_a_full_disk(dslaunch):
    limited = ["prlimit", "--fsize=4096", DSLAUNCH]
    job = dslaunch.start(
        "--log-dir", "logs", "seq", 50_000, command=limited, stdout=subprocess.PIPE
    )
    assert job.process.communicate()[0].count(b"\n") == 50_000
    assert job.wait().code == 0
    assert job.stderr.count("dslaunch: warning: cannot write logs") == 1


def test_a_script_may_clear_the_folder_that_holds_its_logs(dslaunch):
    script = printing_rank(
        dslaunch,
        """
        import shutil
        out("before\\n"); wait_for("clear")
        shutil.rmtree("out"); os.mkdir("out")
        out("between\\n"); touch("cleared"); wait_for("end")
        shutil.rmtree("out")
        out("last\\n")
        """,
    )
    job = dslaunch.start("--log-dir", "out/logs", "--redirects", 3, script)

    def logged():
        return [x.read_text() for x in dslaunch.folder.glob("out/logs/*/*/rank-0.stdout.log")]

    wait_until(lambda: logged() == ["before\n"], "the first line is logged")
    dslaunch.write("clear", "")
    wait_until((dslaunch.folder / "cleared").exists, "the folder is cleared")
    wait_until(lambda: logged() == ["before\nbetween\n"], "the file is back while the job runs")
    dslaunch.write("end", "")
    result = job.wait()
    assert (result.code, logged()) == (0, ["before\nbetween\nlast\n"])
    assert "warning" not in result.stderr


def test_logs_that_cannot_be_put_back_give_a_warning(dslaunch):
    script = (
        "until [ -e logs/*/*/*err.log ]; do sleep 0.01; done; rm -r logs; touch logs; echo lost"
    )
    result = dslaunch.run("--quiet", "--log-dir", "logs", "sh", "-c", script)
    assert "warning: cannot write logs" in result.stderr


def test_torchrun_layout_with_redirects_tee_and_filters(dslaunch):
    result = dslaunch.run(
        *("--compat", "torchrun", "--nproc-per-node", 3, "--log-dir", "logs"),
        *("--redirects", "0:3,1:1", "--tee", "0:1", "--duplicate-stdout-filters", "t 1,nothing"),
        printing_rank(dslaunch, BOTH_STREAMS),
    )
    assert sorted(result.stdout.splitlines()) == ["[rank 0] out 0", "[rank 2] out 2"]
    assert sorted(re.findall(r"err \d", result.stderr)) == ["err 1", "err 2"]
    (folder,) = (dslaunch.folder / "logs").iterdir()
    assert re.fullmatch(r".+_\w{8}", folder.name)
    assert contents(folder) == {
        "attempt_0/0/stdout.log": b"out 0\n",
        "attempt_0/0/stderr.log": b"err 0\n",
        "attempt_0/1/stdout.log": b"out 1\n",
        "attempt_0/filtered_stdout.log": b"[rank 1] out 1\n",
    }


def test_redirects_without_a_log_dir_say_where_they_went(dslaunch):
    result = dslaunch.run("--redirects", 3, "echo", "hi", env={"TMPDIR": str(dslaunch.folder)})
    assert result.stdout == ""
    (folder,) = dslaunch.folder.glob("dslaunch-*")
    assert f"logs go to {folder}\n" in result.stderr
    assert b"hi\n" in contents(folder).values()


def test_local_ranks_filter(dslaunch):
    result = dslaunch.run("--nproc-per-node", 3, "--local-ranks-filter", "1", "echo", "hi")
    assert result.stdout == "[rank 1] hi\n"


def test_deepspeed_layout(dslaunch):
    script = printing_rank(dslaunch, BOTH_STREAMS)
    result = dslaunch.run("--nproc-per-node", 2, "--enable_each_rank_log", "logs", script)
    assert "[rank" not in result.stdout + result.stderr
    files = contents(dslaunch.folder / "logs")
    assert {re.sub(r"^\d{14}", "", name): sorted(x.splitlines()) for name, x in files.items()} == {
        f"_rank{r}.log": [b"err %d" % r, b"out %d" % r] for r in range(2)
    }
