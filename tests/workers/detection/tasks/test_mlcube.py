"""examples/mlcube under the real mlcube and its Docker runner. Only docker is a stand-in."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.jobs import BUILD, CACHE, ROOT

from workers.detection.tasks.archives import DEMO, coco_archives, pack, tiny_coco, write_checksums
from workers.mirror import Mirror

PREFIX = CACHE / "envs" / "mlcube"
CUBE = ROOT / "examples" / "mlcube"


def test_the_four_tasks(worker, dslaunch, tmp_path):
    if not (PREFIX / "layers" / "mlcube-pip.txt").exists():
        pytest.skip("the real mlcube is not installed: run scripts/setup-peers")
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0:
        pytest.skip("the stand-in for docker needs user and mount namespaces")
    stand_in = shlex.join([sys.executable, "-I", str(Path(__file__).with_name("docker.py"))])
    dslaunch.write("bin/docker", f'#!/bin/sh\nexec {stand_in} "$@"\n').chmod(0o755)

    workspace = tmp_path / "workspace"
    workspace.mkdir()
    parameters = yaml.safe_load((CUBE / "workspace" / "parameters.yaml").read_text())
    parameters |= {"PRESET": "small", "SOLVER_MAX_ITER": "2", "SAVE_CHECKPOINTS": "True"}
    parameters |= {"INPUT_MIN_SIZE_TRAIN": 64, "INPUT_MAX_SIZE_TRAIN": 64}
    (workspace / "parameters.yaml").write_text(yaml.safe_dump(parameters))

    wrapped = {f"demo_data/{name}": contents for name, contents in tiny_coco().items()}
    with Mirror(pack(wrapped), DEMO) as mirror:
        mirror.others = coco_archives()
        sums = write_checksums(tmp_path / "sums", mirror.others | {DEMO: mirror.body})
        result = dslaunch.run(
            *("run", f"--mlcube={CUBE}", f"--workspace={workspace}", "--platform=docker"),
            "--task=download_data,train,download_demo,demo",
            command=[PREFIX / "bin" / "mlcube"],
            env={
                "PATH": f"{tmp_path / 'bin'}:{BUILD / 'bin'}:/usr/sbin:/usr/bin:/sbin:/bin",
                "DOCKER_RECORDS": str(tmp_path / "records"),
                "DSLAUNCH_COCO_MIRROR": mirror.url,
                "DSLAUNCH_COCO_CHECKSUMS": str(sums),
            },
        )
    assert result.code == 0, result.stderr

    calls = [json.loads(line) for line in (tmp_path / "records").read_text().splitlines()]
    image = "dslaunch/object_detection:0.1"
    assert ["build", "-t", image, "-f", str(CUBE / "Dockerfile"), str(ROOT)] in calls
    training = [
        "--data_dir=/mlcube_io0",
        "--parameters_file=/mlcube_io1/parameters.yaml",
        "--output_dir=/mlcube_io2",
    ]
    assert [call[call.index(image) + 1 :] for call in calls if call[0] == "run"] == [
        ["download_data", "--data_dir=/mlcube_io0"],
        ["train", *training],
        ["download_demo", "--data_dir=/mlcube_io0"],
        ["demo", *training],
    ]
    assert result.stdout.count("up to 2 steps") == 2
    for output in ("output", "demo_output"):
        assert '"run_stop"' in (workspace / output / "mlperf.log").read_text()
        assert any((workspace / output / "checkpoints").iterdir())
    shutil.rmtree(workspace)
