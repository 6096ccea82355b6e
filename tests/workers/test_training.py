"""The mathematics: against PyTorch, across numbers of ranks, and on the real data."""

import lzma
import re
import shutil

import numpy as np
import pytest
from support.jobs import ROOT

from workers import cifar

REAL_DATA = ROOT.parent / "shared/data/cifar-10"
STEPS = 36
SEED = 5

# Of the distance that training moved the weights. Adam magnifies the rounding of tiny gradients.
ROUNDING = 1e-3


@pytest.fixture(scope="module")
def reference():
    # Imported here, as it takes seconds that a run of other tests should not pay.
    from workers import reference

    return reference


@pytest.fixture(scope="module")
def pytorch(reference, batches):
    return reference.Run(batches, STEPS, batch_size=16, seed=SEED)


def distance(one, other):
    assert {name: one[name].shape for name in one} == {name: other[name].shape for name in other}
    return np.linalg.norm(np.concatenate([(one[name] - other[name]).ravel() for name in one]))


def assert_same_weights(actual, expected, start):
    assert distance(actual, expected) < ROUNDING * distance(start, expected)


def train(worker, *args, **options):
    """Returns the output folder and stdout."""
    output = worker.launcher.folder / f"output-{len(worker.launcher.jobs)}"
    return output, worker.succeed(*args, "--output-dir", output, **options).stdout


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


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason=f"the real CIFAR-10 is not in {REAL_DATA}")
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
