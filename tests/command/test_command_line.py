"""The command line, through the real binary. launcher/command/flags has the detailed cases."""

import json
import os
import re
import subprocess

import pytest
from support.jobs import BUILD, DSLAUNCH

LINKS = BUILD / "compat"
PRINT_ARGUMENTS = (
    "import os, sys; print(os.environ['RANK'], os.environ['LOCAL_RANK'], *sys.argv[1:])"
)


def lines(result):
    assert result.code == 0, result.stderr
    return sorted(result.stdout.splitlines())


def test_help_and_version_go_to_stdout(dslaunch):
    shown = dslaunch.run("--help")
    assert (shown.code, shown.stderr) == (0, "")
    assert shown.stdout.startswith("Examples:")
    assert re.fullmatch(r"dslaunch \d+\.\d+\.\d+\n", dslaunch.run("--version").stdout)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--num_gups 2", "did you mean --num_gpus?"),
        ("--autotuning tune", "deepspeed --autotuning tune"),
        ("--rdzv-backend etcd-v2", "--rdzv-backend c10d"),
        ("--logs-specs mine", "--log-dir"),
        ("--hostfile missing", 'cannot read hostfile "missing"'),
        ("--hostfile /dev/zero", "/dev/zero"),
        ("--timeout soon", "90s, 10m"),
    ],
)
def test_a_mistake_starts_nothing_and_replaces_a_stale_report(dslaunch, flags, advice):
    dslaunch.write("report.json", '{"status": "succeeded"}')
    result = dslaunch.run(*flags.split(), "--report", "report.json", "touch", "started")

    assert (result.code, result.stdout) == (2, "")
    assert advice in result.stderr
    assert not (dslaunch.folder / "started").exists()
    report = dslaunch.read_json("report.json")
    assert (report["exit_code"], report["cause"]["kind"]) == (2, "usage")


def test_nothing_after_the_program_is_touched(dslaunch):
    words = [b"--help", b"--report", b"kept", b"--", b"", b"a b", b"${local_rank}", b"\xff\xfe"]
    dslaunch.write("kept", "mine")
    dslaunch.write("show.py", "import os, sys; print([os.fsencode(a) for a in sys.argv[1:]])")

    assert lines(dslaunch.run("--no-tag", "show.py", *words)) == [str(words)]
    assert (dslaunch.folder / "kept").read_text() == "mine"


def test_a_harmless_flag_is_said_once_for_the_whole_job(dslaunch):
    dslaunch.write("hosts", "a slots=2\nb slots=2\n")
    result = dslaunch.run("-H", "hosts", "--launcher", "local", "--monitor_interval", 5, "true")
    assert result.code == 0
    assert result.stderr.count("--monitor_interval has no effect") == 1


def test_each_dialect_numbers_uneven_nodes_as_its_launcher_does(dslaunch):
    dslaunch.write("hosts", "a slots=2\nb slots=4\n")
    dslaunch.write("show.py", PRINT_ARGUMENTS)
    words = ["--no-tag", "-H", "hosts", "--launcher", "local", "show.py", "${local_rank}"]

    assert lines(dslaunch.run(*words, command=[LINKS / "deepspeed"])) == [
        f"{rank} {local} --local_rank={local} ${{local_rank}}"
        for rank, local in enumerate([0, 1, 2, 3, 0, 1])
    ]
    assert lines(dslaunch.run(*words, command=[LINKS / "torchrun"])) == [
        f"{rank} {local} {local}" for rank, local in enumerate([0, 1, 0, 1, 2, 3])
    ]


def test_standalone_ignores_a_schedulers_rendezvous(dslaunch):
    env = {"PET_NNODES": "4", "PET_NODE_RANK": "3", "PET_NPROC_PER_NODE": "2"}
    result = dslaunch.run("--standalone", "printenv", "WORLD_SIZE", env=env)
    assert lines(result) == ["[rank 0] 2", "[rank 1] 2"]


def test_a_hostfile_may_be_a_pipe(dslaunch):
    read, write = os.pipe()
    os.write(write, b"localhost slots=2\n")
    os.close(write)
    result = dslaunch.run("-H", f"/dev/fd/{read}", "printenv", "RANK", pass_fds=[read])
    os.close(read)
    assert lines(result) == ["[rank 0] 0", "[rank 1] 1"]


def test_env_flags_beat_the_env_file_which_builds_on_the_environment(dslaunch):
    dslaunch.write(".deepspeed_env", '# mine\nexport A="/x:$A"\nB=file\n')
    result = dslaunch.run("--no-tag", "--env", "B=$A", "printenv", "A", "B", env={"A": "/y"})
    assert result.stdout.splitlines() == ["/x:/y", "$A"]


def test_stdin_goes_to_the_chosen_rank_alone(dslaunch):
    job = dslaunch.start("--nproc-per-node", 3, "--stdin", 1, "cat", stdin=subprocess.PIPE)
    job.process.communicate(b"hello\n")
    assert lines(job.wait()) == ["[rank 1] hello"]


def test_ranks_get_the_secrets_that_are_never_printed_or_stored(dslaunch):
    dslaunch.write(
        "keep.py", "import os, sys; open('got', 'w').write(os.environ['MY_TOKEN'] + sys.argv[2])"
    )
    words = ["--log-level", "debug", "--report", "report.json", "--junit", "junit.xml"]
    words += ["--env", "MY_TOKEN=hunter2", "keep.py", "--api-key", "hunter3"]
    dry, real = dslaunch.run("--dry-run", *words), dslaunch.run(*words)

    assert (dslaunch.folder / "got").read_text() == "hunter2hunter3"
    assert "MY_TOKEN='<redacted>'" in dry.stdout
    stored = json.dumps(dslaunch.read_json("report.json"))
    stored += (dslaunch.folder / "junit.xml").read_text()
    assert "hunter" not in dry.stdout + dry.stderr + real.stdout + real.stderr + stored


def test_a_dry_run_foretells_the_variables_of_the_real_one(dslaunch):
    dslaunch.write("hosts", "a slots=1\nb slots=2\n")
    dslaunch.write("report.json", "the last job's")
    words = ["-H", "hosts", "--launcher", "local", "--report", "report.json", "env"]
    env = {"CUDA_VISIBLE_DEVICES": "4,5,6"}
    dry = dslaunch.run("--dry-run", *words, env=env)
    assert (dslaunch.folder / "report.json").read_text() == "the last job's"

    real = set(lines(dslaunch.run(*words, env=env)))
    ranks = re.findall(r"^rank (\d) on (\w)\n((?:  .*\n)+)", dry.stdout, re.MULTILINE)
    assert [(rank, host) for rank, host, _ in ranks] == [("0", "a"), ("1", "b"), ("2", "b")]
    for rank, host, text in ranks:
        foretold = re.findall(r"^  (\w+=[^'\n]*)$", text, re.MULTILINE)
        assert len(foretold) > 15
        assert {f"[rank {rank} {host}] {variable}" for variable in foretold} <= real


def test_save_pid_replaces_the_file_of_an_earlier_process_with_its_pid(dslaunch):
    stale = 'export FILE=/tmp/$$.deepspeed && echo stale > $FILE && exec "$@"'
    command = ("sh", "-c", stale, "sh", DSLAUNCH)
    job = dslaunch.start("--save_pid", "sh", "-c", "cat $FILE", command=command)
    assert job.wait().stdout == f"[rank 0] {job.process.pid}\n"


@pytest.mark.parametrize(
    "program", ["dslaunch", pytest.param("worker_cifar10", marks=pytest.mark.full_build)]
)
def test_no_library_is_taken_from_the_working_directory(dslaunch, program):
    for name in ("libc.so.6", "libm.so.6", "libpthread.so.0"):
        dslaunch.write(name, "not a library")
    result = dslaunch.start("--help", command=[BUILD / "bin" / program]).wait()
    assert result.code == 0, result.stderr


@pytest.mark.parametrize(
    ("program", "answer", "verdict"),
    [
        ("ssh", "OpenSSH_7.4p1, OpenSSL 1.0.2k", "OpenSSH 7.4p1 is too old; dslaunch needs 7.6"),
        ("ssh", "OpenSSH_10.0p2 Debian-7", "OpenSSH 10.0p2\n"),
        ("srun", "slurm-wlm 21.08.5", "Slurm 21.08.5 is too old; dslaunch needs 22.05"),
        ("srun", "slurm 22.05.0", "Slurm 22.05.0\n"),
        ("ssh", "a wrapper", "its version is unknown"),
    ],
)
def test_check_knows_the_oldest_ssh_and_slurm(dslaunch, program, answer, verdict):
    dslaunch.write(f"bin/{program}", f"#!/bin/sh\necho '{answer}' >&2; exit 1").chmod(0o755)
    dslaunch.write("hosts", "far.invalid\n")
    path = {"PATH": str(dslaunch.folder / "bin")}
    result = dslaunch.start("check", "-H", "hosts", "--launcher", program, env=path).wait()
    assert result.code == 125
    assert result.stdout.startswith(f"{program}: {verdict}")


def test_an_env_files_command_is_an_error_only_where_it_would_count(dslaunch):
    dslaunch.write(".deepspeed_env", "A=$(hostname)\nB=${C%x}\nMASTER_ADDR=`hostname`\n")
    assert lines(dslaunch.run("--env", "A=1", "printenv", "A", env={"B": ""})) == ["[rank 0] 1"]
    dslaunch.write(".deepspeed_env", "A=$(pwd):$A\n")
    assert ".deepspeed_env:1: the value holds" in dslaunch.run("true", env={"A": "1"}).stderr


@pytest.mark.full_build  # Writing 64 MiB takes minutes under a sanitizer.
def test_the_dry_run_of_the_largest_job_is_cut_short(dslaunch):
    hosts = dslaunch.write("hosts", "a.invalid slots=1000000")
    # A long ID, which each rank's text holds, reaches the limit sooner.
    text = dslaunch.run("--dry-run", "--hostfile", hosts, "--rdzv-id", "a" * 20_000, "true").out
    for output in dslaunch.folder.glob("*.out"):
        output.unlink()  # pytest keeps its scratch folders.
    assert text[:22] == b"Dry run: 1000000 ranks"
    assert text[-19:] == b"limited to 64 MiB.\n"
