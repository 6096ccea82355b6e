"""However its agents were started, every node runs the job that the user described."""

import json
import re
from pathlib import Path

from cluster.ranks import MEET, SAY_HOSTNAME, STAY, cause, said, shell
from cluster.ways import KEY

AWKWARD = [b"a b", b"it's", b'{"k":1}', b"$HOME", b"%n", b":", b"", b"`id`;\n*", b"\xff\xfe", b"-n"]


def test_ranks_run_on_their_nodes_and_leave_nothing(cluster, way):
    result = way.run(*SAY_HOSTNAME)

    assert said(result) == ["node1", "node2", "node3"]
    assert f"[rank 1 {way.hosts[1]}] node2\n" in result.stdout
    assert cluster.login.processes() == []
    cluster.wait_until_idle()


def test_ranks_meet_although_no_name_resolves_usefully(cluster, way):
    assert said(way.run(*MEET)) == [f"node1 {cluster.nodes[0].address} eth0"] * 3


def test_arguments_arrive_byte_for_byte(cluster, way):
    result = way.run(*shell('printf "%s\\0" "$@" >"arguments$RANK"'), "sh", *AWKWARD)

    assert result.code == 0, result.stderr
    for rank in range(3):
        assert (cluster.shared / f"arguments{rank}").read_bytes().split(b"\0")[:-1] == AWKWARD


def test_the_folder_path_and_training_variables_are_carried_over(cluster, way):
    folder = cluster.shared / "it's a $folder"
    program = cluster.write("own bin/show", "#!/bin/sh\nexec env -0 >environment$RANK\n")
    program.chmod(0o755)
    folder.mkdir()
    carried = {
        "PATH": f"{program.parent}:{cluster.login.environment['PATH']}",
        "PYTHONPATH": "/some/where",
        "VIRTUAL_ENV": "/some/venv",
        "NCCL_DEBUG": "INFO",
        "TORCH_SHOW_CPP_STACKTRACES": "1",
        "GLOO_SOCKET_IFNAME": "chosen0",
        "HF_HOME": "/a b/$c",
        "NAMED": "by --env",
    }
    withheld = {"CUDA_VISIBLE_DEVICES": "7", "RANK": "41", "LOCAL_RANK": "42", "WORLD_SIZE": "43"}

    result = way.run(
        "--env", "NAMED", "--env", "GIVEN=x=$y\nz", "show", env=carried | withheld, cwd=folder
    )

    assert result.code == 0, result.stderr
    for rank in range(3):
        entries = (folder / f"environment{rank}").read_text().split("\0")[:-1]
        seen = dict(entry.split("=", 1) for entry in entries)
        assert {name: seen.get(name) for name in carried} == carried
        assert seen["GIVEN"] == "x=$y\nz"
        assert (seen["LOCAL_RANK"], seen["WORLD_SIZE"]) == ("0", "3")
        assert "CUDA_VISIBLE_DEVICES" not in seen
        assert "LD_LIBRARY_PATH" not in seen


def test_secrets_reach_the_ranks_and_nothing_that_we_print_or_store(cluster, way):
    secrets = {"HF_TOKEN": "hf_hush1", "WANDB_API_KEY": "hush2"}
    records = ["--report", "out/report.json", "--junit", "out/junit.xml", "--log-dir", "out"]
    flags = ["--env", "DB_PASSWORD=hush3"]
    rank = shell('echo "$HF_TOKEN $WANDB_API_KEY $DB_PASSWORD" >"seen$RANK"')
    (cluster.shared / "out").mkdir()

    real = way.run(*records, *flags, *rank, "--api-key=hush4", env=secrets)
    dry = way.run("--dry-run", *flags, *rank, "--api-key=hush4", env=secrets)

    assert (real.code, dry.code) == (0, 0), real.stderr + dry.stderr
    assert (cluster.shared / "seen2").read_text() == "hf_hush1 hush2 hush3\n"
    assert "DB_PASSWORD" in dry.stdout
    assert all(host in dry.stdout for host in way.hosts)
    stored = [path.read_text() for path in (cluster.shared / "out").rglob("*") if path.is_file()]
    assert "hush" not in "".join([real.stdout, real.stderr, dry.stdout, dry.stderr, *stored])


def test_no_process_shows_a_credential_or_a_secret(cluster, way):
    job = way.start(*STAY, env={"HF_TOKEN": "hf_hush"})
    job.wait_for_stdout("up", 3)

    processes = [process for node in cluster.machines for process in node.processes()]
    commands = "\n".join(" ".join(process.argv) for process in processes)
    variables = "\n".join(Path(f"/proc/{p.pid}/environ").read_text() for p in processes)
    everything = "\n".join([commands, variables, job.stdout, job.stderr])

    assert "hf_hush" in variables
    assert "hf_hush" not in commands
    assert "PRIVATE KEY" not in everything
    # How every P-256 key in PKCS #8 begins, in base64 and in hex.
    assert not re.search("MIGHAgEAMBMGByqGSM49|308187020100301306072a", everything)
    if way.name == "daemon":
        assert (cluster.login.home / KEY).read_text().splitlines()[-2] not in everything


def test_a_failing_rank_ends_the_job_on_every_node(cluster, way):
    script = 'if [ "$RANK" = 2 ]; then echo last words >&2; exit 7; fi; exec sleep 3000'

    result = way.run("--report", "report.json", *shell(script))

    assert result.code == 7, result.stderr
    found = cause(cluster)
    assert (found["kind"], found["rank"], found["host"]) == ("exit", 2, way.hosts[2])
    assert "last words" in json.dumps(found["last_lines"])
    cluster.wait_until_idle()


def test_stdin_reaches_rank_0_alone(cluster, way):
    with cluster.write("input", "typed\n").open() as typed:
        result = way.run(*shell('echo "<$(cat)>"'), stdin=typed)

    assert said(result) == ["<typed>", "<>", "<>"]
