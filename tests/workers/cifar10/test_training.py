"""The mathematics: against PyTorch, across numbers of ranks, and on the real data."""

import json
import lzma
import re
import shutil

import numpy as np
import pytest
from support.jobs import ROOT

from workers import cifar
from workers.runs import assert_same_weights, distance, train

REAL_DATA = ROOT.parent / "shared/data/cifar-10"
STEPS = 36
SEED = 5


@pytest.fixture(scope="module")
def reference():
    # Imported here, as it takes seconds that a run of other tests should not pay.
    from workers import reference

    return reference


@pytest.fixture(scope="module")
def pytorch(reference, batches):
    return reference.Run(batches, STEPS, batch_size=16, seed=SEED)


def test_a_seed_gives_pytorchs_initial_weights(worker, pytorch):
    output, _ = train(worker, "--seed", SEED, "--max-steps", 0)
    weights = cifar.read_weights(output)
    assert sum(value.size for value in weights.values()) == 62_006
    assert distance(weights, pytorch.start) < 1e-6


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_any_number_of_ranks_trains_and_tests_like_pytorch(
    worker, batches, reference, pytorch, ranks
):
    assert min(pytorch.norms) < 1 < max(pytorch.norms), "some steps must clip, and some not"
    output, _ = train(worker, "--data", batches, "--seed", SEED, "--max-steps", STEPS, ranks=ranks)
    weights = cifar.read_weights(output)
    assert_same_weights(weights, pytorch.end, pytorch.start)

    correct, total = reference.correct_by_class(weights, batches)
    classes = cifar.read_result(output)["classes"].values()
    assert [score["total"] for score in classes] == total
    # Rounding may tip a near tie.
    assert [score["correct"] for score in classes] == pytest.approx(correct, abs=1)


def test_a_loss_line_is_the_mean_of_its_interval(worker, batches, pytorch):
    _, stdout = train(
        worker, "--data", batches, "--seed", SEED, "--max-steps", STEPS, "--log-interval", 12
    )
    lines = re.findall(r"^\[ 1,    (\d\d)\] loss:  (\d\.\d{3})$", stdout, re.MULTILINE)
    assert [int(step) for step, _ in lines] == [12, 24, 36]
    means = np.reshape(pytorch.losses, (3, 12)).mean(axis=1)
    assert [float(loss) for _, loss in lines] == pytest.approx(means, abs=1e-3)


def test_accumulation_changes_no_step(worker, batches, pytorch):
    config = json.loads((ROOT / "examples/ds_config.json").read_text())
    config["train_micro_batch_size_per_gpu"] = 2
    output, stdout = train(
        worker,
        *("--data", batches, "--seed", SEED, "--max-steps", STEPS, "--log-interval", 1),
        config=config,
        ranks=2,
    )
    assert "16 images in 4 passes" in stdout and "ZeRO stage 2" in stdout
    steps = cifar.read_metrics(output)[:-1]
    assert [step["loss"] for step in steps] == pytest.approx(pytorch.losses, rel=1e-4)
    assert [step["gradient_norm"] for step in steps] == pytest.approx(pytorch.norms, rel=1e-3)
    assert_same_weights(cifar.read_weights(output), pytorch.end, pytorch.start)


def test_the_modern_recipe_learns_in_a_few_steps(worker):
    flags = ("--model", "convnet", "--batch-size", 32, "--epochs", 1, "--max-steps", 25)
    output, _ = train(worker, *flags, ranks=2)
    assert cifar.read_result(output)["correct"] > 600


def test_a_short_last_batch_and_the_next_epochs_order_match_pytorch(worker, batches, reference):
    # Ten batches of 4999 leave one of 10.
    pytorch = reference.Run(batches, steps=12, batch_size=4999, seed=0)
    output, _ = train(worker, "--data", batches, "--batch-size", 4999, "--max-steps", 12, ranks=2)
    assert_same_weights(cifar.read_weights(output), pytorch.end, pytorch.start)


def test_ranks_without_an_image_change_nothing(worker):
    start, _ = train(worker, "--max-steps", 0)
    alone, _ = train(worker, "--batch-size", 2, "--max-steps", STEPS)
    result = worker.succeed("--batch-size", 2, "--max-steps", STEPS, "--output-dir", "3", ranks=3)
    assert result.stderr.count("leaves some of the 3 ranks idle: raise --batch-size") == 1
    assert_same_weights(*map(cifar.read_weights, (worker.launcher.folder / "3", alone, start)))


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason=f"no data folder {REAL_DATA}")
def test_two_ranks_reach_54_percent_on_cifar10_in_two_epochs(worker, tmp_path):
    for packed in REAL_DATA.glob("*.bin.xz"):
        with lzma.open(packed) as source, (tmp_path / packed.stem).open("wb") as target:
            shutil.copyfileobj(source, target)
    job = worker.start("--data", tmp_path, "--epochs", 2, "--output-dir", "out", ranks=2)
    run = job.wait(deadline=900)
    assert run.code == 0, run.stderr

    result = cifar.read_result(tmp_path / "out")
    assert (result["data"], result["steps"], result["total"]) == ("cifar-10", 6250, 10_000)
    assert result["correct"] >= 5400
    assert re.findall(r"\[ (\d),  2000\] loss:", run.stdout) == ["1", "2"]
    assert "step=2000, skipped=0, lr=[0.001], mom=[[0.8, 0.999]]" in run.stdout
    assert re.search(r"Accuracy of the network on the 10000 test images:  \d\d %\n", run.stdout)
    assert re.search(r"Accuracy of plane :  \d\d %\n", run.stdout)
