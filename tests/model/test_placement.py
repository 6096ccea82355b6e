"""Hostfiles, devices, program lookup, variables and binding, as real ranks see them."""

import json
import os
from pathlib import Path

import pytest
from support.gpus import gpus
from support.jobs import DSLAUNCH, ROOT
from support.ranks import write_program

PROBE = """
import json, os, sys
seen = dict(os.environ, argv=sys.argv[1:], cpus=sorted(os.sched_getaffinity(0)))
print(json.dumps(seen))
"""

CPUS = sorted(os.sched_getaffinity(0))
two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="binding needs two CPUs to tell ranks apart")


class Ranks(list):
    """What each rank saw, in rank order."""

    stderr = ""

    def each(self, name):
        return [rank.get(name) for rank in self]


@pytest.fixture
def probe(dslaunch):
    dslaunch.write("probe.py", PROBE)

    def run(*flags, args=(), env=None, **options):
        env = gpus("") | (env or {})
        result = dslaunch.run("--no-tag", *flags, "probe.py", *args, env=env, **options)
        assert result.code == 0, result.stderr
        seen = map(json.loads, result.stdout.splitlines())
        ranks = Ranks(sorted(seen, key=lambda rank: int(rank["RANK"])))
        ranks.stderr = result.stderr
        return ranks

    return run


class TestDevices:
    def test_num_gpus_takes_the_first_of_the_inherited_list(self, probe):
        env = gpus("gggggggg") | {"CUDA_VISIBLE_DEVICES": "7,GPU-4000,5,6"}
        assert probe("--num_gpus", 2, env=env).each("CUDA_VISIBLE_DEVICES") == ["7,GPU-4000"] * 2

    def test_without_flags_each_gpu_gets_a_rank(self, probe):
        assert probe(env=gpus("ggg")).each("LOCAL_RANK") == ["0", "1", "2"]
        assert probe().each("LOCAL_RANK") == ["0"]

    def test_too_few_gpus_is_a_usage_error(self, dslaunch):
        result = dslaunch.run("--num_gpus", 3, "echo", "ran", env=gpus("gg"))
        assert (result.code, result.stdout) == (2, "")
        assert "--num_gpus 3 is too many: the node has 2 GPUs" in result.stderr

    def test_no_gpu_at_all_gives_cpu_ranks_and_one_notice_for_the_job(self, dslaunch, probe):
        dslaunch.write("hosts", "a\nb\n")
        ranks = probe("--hostfile", "hosts", "--launcher", "local", "--num_gpus", 2)
        assert ranks.each("CUDA_VISIBLE_DEVICES") == [None] * 4
        assert ranks.stderr.count("no GPU was found") == 1

    def test_a_failing_driver_stops_only_a_job_that_needs_it(self, dslaunch, probe):
        broken = gpus("gg", status=18)
        result = dslaunch.run("--num_gpus", 2, "echo", "ran", env=broken)
        assert (result.code, result.stdout) == (125, "")
        assert "the NVIDIA driver does not work: version mismatch" in result.stderr
        assert len(probe("--nproc-per-node", 3, env=broken)) == 3
        assert len(probe("--num_gpus", 2, env=broken | {"CUDA_VISIBLE_DEVICES": ""})) == 2

    def test_a_lost_gpu_is_named_and_can_be_excluded(self, dslaunch, probe):
        result = dslaunch.run("true", env=gpus("glg"))
        assert result.code == 125
        assert "GPU 1 has failed" in result.stderr
        ranks = probe("--exclude", "localhost:1", env=gpus("glg"))
        assert ranks.each("CUDA_VISIBLE_DEVICES") == ["0,2"] * 2

    def test_slots_of_mixed_gpus_are_the_drivers_numbers(self, probe):
        (rank,) = probe("--include", "localhost:1", env=gpus("og"))
        assert (rank["CUDA_VISIBLE_DEVICES"], rank["CUDA_DEVICE_ORDER"]) == ("1", "PCI_BUS_ID")

    def test_ranks_on_mig_instances_each_see_their_own(self, probe):
        ranks = probe("--num_gpus", 2, env=gpus("m"))
        assert ranks.each("CUDA_VISIBLE_DEVICES") == ["MIG-0-0", "MIG-0-3"]
        assert ranks.each("LOCAL_RANK") == ["0", "0"]

    def test_include_chooses_hosts_and_slots(self, dslaunch, probe):
        dslaunch.write("hosts", "a slots=4\nb slots=2\nc slots=4\n")
        ranks = probe("-H", "hosts", "--launcher", "local", "-i", "b@a:3", env=gpus("gggg"))
        assert ranks.each("DSLAUNCH_HOST") == ["a", "b", "b"]
        assert ranks.each("CUDA_VISIBLE_DEVICES") == ["3", "0,1", "0,1"]

    @pytest.mark.parametrize("letters, visible", [("", None), ("g", "0"), ("gggg", "0,1")])
    def test_the_local_example_runs_on_any_machine(self, probe, letters, visible):
        ranks = probe("--hostfile", ROOT / "hostfiles/local", "--standalone", env=gpus(letters))
        assert ranks.each("CUDA_VISIBLE_DEVICES") == [visible] * 2
        assert ("not every rank has one" in ranks.stderr) == (letters == "g")


class TestHostfiles:
    def test_a_powershell_file_is_read(self, dslaunch, probe):
        (dslaunch.folder / "hosts").write_bytes("# café\r\nn[1-2] Slots=1\r\n".encode("utf-16"))
        assert probe("-H", "hosts", "--launcher", "local").each("DSLAUNCH_HOST") == ["n1", "n2"]

    def test_a_mistake_gets_file_line_and_caret(self, dslaunch):
        dslaunch.write("hosts", "localhost slots=1\ngpu-b slots=four\n")
        result = dslaunch.run("-H", "hosts", "--launcher", "local", "echo", "ran")
        assert (result.code, result.stdout) == (2, "")
        assert result.stderr == (
            'dslaunch: hosts:2: slots must be a whole number, got "four"\n'
            "  gpu-b slots=four\n"
            "              ^\n"
        )

    @pytest.mark.parametrize("name", ["missing", ".", "/dev/zero"])
    def test_a_file_that_is_no_hostfile_never_means_a_local_run(self, dslaunch, name):
        result = dslaunch.run("-H", name, "echo", "ran")
        assert (result.code, result.stdout) == (2, "")
        assert name in result.stderr


class TestProgramLookup:
    def test_beside_dslaunch_then_path_then_working_directory(self, dslaunch):
        path = {"PATH": f"{dslaunch.folder}/bin"}
        write_program(dslaunch, "tool", "here")
        assert dslaunch.run("--no-tag", "tool", env=path).stdout == "here\n"
        dslaunch.write("bin/tool", "not executable")
        assert dslaunch.run("--no-tag", "tool", env=path).stdout == "here\n"
        write_program(dslaunch, "bin/tool", "path")
        assert dslaunch.run("--no-tag", "tool", env=path).stdout == "path\n"
        write_program(dslaunch, "bin/dslaunch", "impostor")
        beside = dslaunch.run("--no-tag", "dslaunch", "--version", env=path)
        assert beside.stdout == dslaunch.run("--version").stdout

    def test_a_missing_program_lists_where_it_was_looked_for(self, dslaunch):
        dslaunch.write("train.py", "")
        result = dslaunch.run("train", env={"PATH": "/no/bin"})
        assert result.code == 127
        for part in ("did you mean train.py?", DSLAUNCH.parent, "/no/bin", dslaunch.folder):
            assert str(part) in result.stderr

    def test_a_script_is_not_looked_for_on_path(self, dslaunch):
        write_program(dslaunch, "bin/train.py", "ran")
        result = dslaunch.run("train.py", env={"PATH": f"{dslaunch.folder}/bin"})
        assert result.code == 127
        assert "cannot find the script train.py" in result.stderr

    @pytest.mark.parametrize(
        "name, advice",
        [("plain", "chmod +x ./plain"), ("./plain", "chmod +x ./plain"), ("./home", "a folder")],
    )
    def test_what_cannot_be_run_is_126(self, dslaunch, name, advice):
        dslaunch.write("plain", "#!/bin/sh\n")
        result = dslaunch.run(name)
        assert result.code == 126
        assert advice in result.stderr

    def test_python_is_python_exec_else_python3_on_path(self, dslaunch):
        dslaunch.write("train.py", "")
        write_program(dslaunch, "bin/python3", 'path "$@"')
        chosen = write_program(dslaunch, "my python", 'chosen "$@"')
        env = {"PATH": f"{dslaunch.folder}/bin"}
        assert dslaunch.run("--no-tag", "train.py", env=env).stdout == "path -u train.py\n"
        env["PYTHON_EXEC"] = str(chosen)
        assert dslaunch.run("--no-tag", "train.py", env=env).stdout == "chosen -u train.py\n"
        missing = dslaunch.run("train.py", env={"PATH": "/no/bin"})
        assert missing.code == 127
        assert "PYTHON_EXEC" in missing.stderr


class TestVariables:
    def test_uneven_nodes_in_both_numberings(self, dslaunch, probe):
        dslaunch.write("hosts", "a slots=2\nb slots=4\n")
        flags = ("-H", "hosts", "--launcher", "local")
        stale = {"RANK": "9", "TORCHELASTIC_USE_AGENT_STORE": "True"}
        ranks = probe(*flags, args=["$local_rank"], env=stale)
        assert "".join(ranks.each("RANK")) == "012345"
        assert "".join(ranks.each("LOCAL_RANK")) == "010123"
        assert "".join(ranks.each("LOCAL_WORLD_SIZE")) == "224444"
        assert "".join(ranks.each("CROSS_RANK")) == "001111"
        assert ranks.each("TORCHELASTIC_USE_AGENT_STORE") == ["False"] * 6
        assert ranks.each("DSLAUNCH_ATTEMPT") == ["1"] * 6
        assert ranks.each("argv") == [["$local_rank"]] * 6

        ranks = probe("--compat", "deepspeed", *flags)
        assert ranks.each("argv") == [[f"--local_rank={n}"] for n in "012301"]

    def test_threads_follow_the_affinity_unless_the_user_chose(self, probe):
        one_cpu = {"preexec_fn": lambda: os.sched_setaffinity(0, CPUS[:1])}
        assert probe(**one_cpu).each("OMP_NUM_THREADS") == ["1"]
        assert len(probe("--nproc-per-node", "cpu", **one_cpu)) == 1
        assert probe(env={"OMP_NUM_THREADS": "7"}, **one_cpu).each("OMP_NUM_THREADS") == ["7"]

    def test_rehearsed_nodes_share_the_machines_cores(self, dslaunch, probe):
        alone = int(probe()[0]["OMP_NUM_THREADS"])
        dslaunch.write("hosts", "a:1\nb:1\n")
        ranks = probe("-H", "hosts", "--launcher", "local")
        assert ranks.each("OMP_NUM_THREADS") == [str(max(alone // 2, 1))] * 2

    def test_env_files_expand_without_a_shell(self, dslaunch, probe):
        dslaunch.write("home/.deepspeed_env", "A=home\nB=home\n")
        dslaunch.write(
            ".deepspeed_env",
            '# lab\r\n\r\nexport B="$B and here"\r\nPATH="/x:$PATH"\r\nC=$HOME\r\n',
        )
        (rank,) = probe()
        assert (rank["A"], rank["B"], rank["C"]) == ("home", "home and here", rank["HOME"])
        assert rank["PATH"] == "/x:" + dslaunch.environment["PATH"]

    def test_what_was_exported_beats_a_forgotten_env_file(self, dslaunch, probe):
        dslaunch.write("home/.deepspeed_env", "HOME=/old\nPATH=/old\nA=old\nB=$C/data\nC=/old\n")
        ranks = probe("--env", "C=/new", env={"A": "new"})
        mine = [dslaunch.environment["HOME"], dslaunch.environment["PATH"], "new", "/new/data"]
        assert [ranks[0][name] for name in ("HOME", "PATH", "A", "B")] == mine
        assert ranks.stderr.count(".deepspeed_env") == 1

    def test_an_env_file_mistake_does_not_show_the_value(self, dslaunch):
        dslaunch.write(".deepspeed_env", 'A=1\nHF_TOKEN="hunter2\n')
        result = dslaunch.run("true")
        assert result.code == 2
        assert ".deepspeed_env:2:" in result.stderr
        assert "hunter2" not in result.stderr


@two_cpus
class TestBinding:
    @pytest.fixture
    def bound(self, probe):
        """Runs on two real CPUs, which hwloc is told are two sockets."""
        machine = f"pack:2 numa:1 core:1 pu:1(indexes={CPUS[0]},{CPUS[1]})"
        return lambda *flags, env=None: probe(
            *flags, env={"HWLOC_SYNTHETIC": machine} | (env or {})
        )

    def test_ranks_get_cores_of_their_own_on_the_real_machine(self, probe):
        ranks = probe("--nproc-per-node", 2, "--bind_cores_to_rank")
        first, second = map(set, ranks.each("cpus"))
        assert first.isdisjoint(second)
        assert first | second <= set(CPUS)

    def test_a_core_list_narrows_the_choice(self, probe):
        (rank,) = probe("--bind_cores_to_rank", "--bind_core_list", CPUS[-1])
        assert (rank["cpus"], rank["OMP_NUM_THREADS"]) == (CPUS[-1:], "1")

    def test_binding_never_leaves_the_cpuset(self, dslaunch, probe):
        last = {"preexec_fn": lambda: os.sched_setaffinity(0, CPUS[-1:])}
        assert probe("--bind_cores_to_rank", **last).each("cpus") == [CPUS[-1:]]
        result = dslaunch.run("--bind_cores_to_rank", "--bind_core_list", CPUS[0], "true", **last)
        assert result.code == 2
        assert f"the CPUs allowed here are {CPUS[-1]}" in result.stderr

    def test_rehearsed_nodes_do_not_take_the_same_cores(self, dslaunch, bound):
        dslaunch.write("hosts", "a:1\nb:1\n")
        ranks = bound("-H", "hosts", "--launcher", "local", "--bind_cores_to_rank")
        assert ranks.each("cpus") == [[CPUS[0]], [CPUS[1]]]

    def test_numa_binding_follows_each_ranks_gpu(self, bound):
        env = gpus("gg") | {"CUDA_VISIBLE_DEVICES": "1,0"}
        ranks = bound("--nproc-per-node", 2, "--numa-binding", "node", env=env)
        assert ranks.each("cpus") == [[CPUS[1]], [CPUS[0]]]

    def test_numa_binding_without_gpus_spreads_and_says_so(self, bound):
        ranks = bound("--nproc-per-node", 2, "--numa-binding", "exclusive")
        assert ranks.each("cpus") == [[CPUS[0]], [CPUS[1]]]
        assert "spreads the ranks" in ranks.stderr

    def test_hwloc_is_loaded_only_for_binding(self, dslaunch):
        def loads_hwloc(*flags):
            job = dslaunch.start(*flags, "sh", "-c", "echo up; exec sleep 600")
            job.wait_for_stdout("up")
            maps = [Path(f"/proc/{pid}/maps").read_text() for pid in job.processes()]
            return any("libhwloc" in text for text in maps)

        assert not loads_hwloc()
        assert loads_hwloc("--bind_cores_to_rank")
