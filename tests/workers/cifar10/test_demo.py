"""What a first run shows."""

import contextlib
import os
import pty
import re

import pytest
from support.jobs import ROOT

from workers import cifar


def test_the_first_command_of_the_readme_learns_and_says_that_it_is_a_demo(worker, dslaunch):
    flags = ("--hostfile", ROOT / "hostfiles/local", "--standalone", "--report", "report.json")
    stdout = worker.succeed("--output_dir", "out", flags=flags).stdout
    assert all(line.startswith("[rank 0] ") for line in stdout.splitlines())
    assert "\r" not in stdout

    start, result = stdout.split("Finished Training")
    assert "DEMO SET" in start and "--download" in start and "2 ranks on CPUs over gloo" in start
    losses = [float(loss) for loss in re.findall(r"loss: +(\S+)", start)]
    assert losses[0] > 1 and losses[-1] < 0.2
    assert re.search(r"Throughput: [1-9]\d* images/s \(9600 images", result)
    assert result.count("Accuracy of") == 11
    assert "% (demo data, not CIFAR-10)" in result and "--download" in result

    saved = cifar.read_result(dslaunch.folder / "out")
    assert (saved["schema"], saved["data"], saved["total"]) == (1, "demo", 1000)
    assert saved["correct"] > 900
    for rank in dslaunch.read_json("report.json")["ranks"]:
        assert rank["progress"]["step"] == 600
        assert rank["progress"]["values"]["accuracy"] == pytest.approx(saved["correct"] / 1000)


def test_started_bare_it_is_one_rank_and_writes_nothing(worker, tmp_path):
    result = worker.succeed("--epochs", 1)
    assert "Training: 1 rank on a CPU; 200 steps" in result.stdout
    assert result.stderr == ""
    assert [file for file in tmp_path.rglob("*") if file.suffix not in (".out", ".err")] == [
        tmp_path / "home"
    ]


@pytest.mark.parametrize("ranks", [None, 2], ids=["bare", "launched"])
def test_a_terminal_gets_a_progress_bar(worker, ranks):
    screen, terminal = pty.openpty()
    job = worker.start(
        "--epochs", 1, ranks=ranks, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}
    )
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while block := reader.read(4096):
            shown += block
    assert job.wait().code == 0
    assert re.search(rb"epoch 1/1 \[[#.]{16}\] +\d+% loss \d\.\d{3}, 0:\d\d left", shown)


def test_an_unusable_output_folder_is_found_before_training(worker, dslaunch):
    dslaunch.write("taken", "")
    assert "cannot create the folder taken/out" in worker.fail("--output-dir", "taken/out")


def test_cuda_does_not_fall_back(worker):
    assert "--device cuda needs a GPU for each rank" in worker.fail("--device", "cuda", code=2)
