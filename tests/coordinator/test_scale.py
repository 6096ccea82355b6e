"""Jobs of many nodes, the limit on open files, and the benchmarks at a small size."""

import sys

import pytest
from support.jobs import BUILD, DSLAUNCH, ROOT


def run_on_nodes(dslaunch, nodes, limits, *program):
    hosts = dslaunch.write("hosts", "".join(f"node-{n} slots=1\n" for n in range(nodes)))
    command = ("sh", "-c", f'{limits} && exec "$@"', "sh", DSLAUNCH)
    return dslaunch.run("--launcher", "local", "--hostfile", hosts, *program, command=command)


def run_benchmark(dslaunch, name, *args):
    command = (sys.executable, "-B", ROOT / "bench" / name)
    result = dslaunch.run("--rounds", 1, *args, command=command, env={"DSLAUNCH_BUILD_DIR": BUILD})
    assert result.code == 0, result.stderr
    return result.stdout


def test_a_low_soft_limit_on_open_files_is_raised_but_not_for_the_ranks(dslaunch):
    result = run_on_nodes(dslaunch, 24, "ulimit -Sn 40", "sh", "-c", "ulimit -Sn")
    assert result.code == 0, result.stderr
    assert [line.split()[-1] for line in result.stdout.splitlines()] == ["40"] * 24


def test_a_low_hard_limit_is_named_before_anything_starts(dslaunch):
    result = run_on_nodes(dslaunch, 24, "ulimit -n 40", "touch", "started")
    assert result.code == 125
    assert "a job on 24 nodes needs at least 80 open files here, and the hard limit is 40" in (
        result.stderr
    )
    assert not (dslaunch.folder / "started").exists()


def test_the_limit_that_is_named_is_enough(dslaunch):
    assert run_on_nodes(dslaunch, 24, "ulimit -n 80", "true").code == 0


@pytest.mark.full_build  # The sanitizers need descriptors of their own, and abort without.
def test_too_many_ranks_for_a_nodes_limit_is_named(dslaunch):
    command = ("sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", DSLAUNCH)
    result = dslaunch.run("--nproc-per-node", 64, "sleep", "infinity", command=command)
    assert result.code == 125
    assert "ulimit -Hn" in result.stderr


@pytest.mark.full_build
def test_real_and_simulated_agents_share_an_nccl_id_and_pass_a_barrier(dslaunch):
    table = run_benchmark(dslaunch, "scale.py", "--real", 16, "--joined", 32, "--simulated", 601)
    assert "| 16 real | 64 |" in table
    assert "| 32 joined | 256 |" in table
    assert "| 601 simulated | 4,808 |" in table
    assert " 199 children |" in table


@pytest.mark.full_build
def test_two_million_lines_arrive_whole(dslaunch):
    table = run_benchmark(dslaunch, "launchers.py", "--launchers", "dslaunch", "--trials", "lines")
    assert "| Lines torn or lost, in the worst run | 0 |" in table
