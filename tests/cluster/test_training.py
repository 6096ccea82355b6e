"""Real Gloo jobs across three nodes, one of which has no dslaunch."""

import re

import pytest
from support.jobs import BUILD, DSLAUNCH, ROOT

from cluster.ranks import said
from cluster.ways import KEY, share_key

WORKER = BUILD / "bin" / "worker_cifar10"
FITTED = [f"rank {rank} of 3: y = 3.00 x + 2.00" for rank in range(3)]

pytestmark = pytest.mark.full_build


def test_an_unmodified_pytorch_script_trains(cluster):
    cluster.nodes[1].hide(BUILD)

    result = cluster.login.run("--hostfile", cluster.hostfile(), ROOT / "examples/pytorch_ddp.py")

    assert [lines.splitlines()[-1] for lines in said(result)] == FITTED
    cluster.wait_until_idle()


def test_the_records_of_all_nodes_name_a_rank_that_makes_another_call(cluster):
    job = (ROOT / "bench/faulty_job.py", "other-collective", 2, 3)

    result = cluster.login.run("--hostfile", cluster.hostfile(), *job)

    assert result.code == 124, result.stderr
    assert "rank 2 disagrees with the rest about collective #20" in result.stderr
    cluster.wait_until_idle()


def test_worker_cifar10_trains(cluster):
    cluster.nodes[2].shell(f"mount --bind /dev/null {DSLAUNCH}")

    result = cluster.login.run(
        "--hostfile", cluster.hostfile(), WORKER.name, "--max-steps=200", "--device=cpu"
    )

    assert result.code == 0, result.stderr
    assert "Training: 3 ranks" in result.stdout
    (correct,) = re.findall(r"Correct: (\d+) of 1000", result.stdout)
    assert int(correct) > 600  # Guessing gets 100.
    cluster.wait_until_idle()


def test_the_command_of_the_kubernetes_example(cluster):
    manifest = (ROOT / "examples/kubernetes/job.yaml").read_text()
    args = re.findall(r"- (\S+)", manifest.partition("args:")[2].partition("env:")[0])
    share_key(cluster)

    pods = []
    for index, node in enumerate(cluster.nodes):
        node.shell(f"echo {cluster.nodes[0].address} train-0.train >>/etc/hosts")
        node.shell(f"install -m 400 /run/home/{KEY} /run/key; rm /run/home/{KEY}")
        own = [
            word.replace("$(NODE_RANK)", str(index)).replace("/etc/dslaunch", "/run")
            for word in args
        ]
        pods.append(node.start(*own, cwd=ROOT / "examples"))

    for pod, line in zip(pods, FITTED, strict=True):
        assert pod.wait().code == 0, pod.stderr
        assert pod.stdout.endswith(f"] {line}\n")
