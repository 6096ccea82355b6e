"""The mixture of experts, spread over real ranks."""

import re

import pytest

from workers import cifar
from workers.runs import assert_same_weights, train

PUBLISHED = "--log-interval 100 --deepspeed --moe --ep-world-size 2 --top-k 1 "
PUBLISHED += "--noisy-gate-policy RSample --moe-param-group --num-experts 2"


@pytest.mark.parametrize("more", ["", " 4 --mlp-type residual"], ids=["standard", "residual"])
def test_the_published_command_lines_train(worker, more):
    output, stdout = train(worker, *(PUBLISHED + more).split(), "--max-steps", 300, ranks=2)
    losses = [float(loss) for loss in re.findall(r"loss: +(\S+)", stdout)]
    assert losses[-1] < losses[0] / 2
    assert cifar.read_result(output)["correct"] > 750


def test_two_ranks_train_and_test_experts_like_plain_pytorch(worker, batches):
    from workers import reference

    # With room for every image and no noise, nothing is left to chance.
    flags = ("--data", batches, "--moe", "--num-experts", 2, 4, "--mlp-type", "residual")
    flags += ("--ep-world-size", 2, "--min-capacity", 16, "--balance-loss", 0.5)
    start = cifar.read_weights(train(worker, *flags, "--max-steps", 0, ranks=2)[0])
    output, _ = train(worker, *flags, "--max-steps", 12, ranks=2)

    net = reference.ExpertNet(start, ranks=2, balance_weight=0.5)
    pytorch = reference.Run(batches, steps=12, batch_size=16, seed=0, net=net)
    weights = cifar.read_weights(output)
    assert_same_weights(weights, pytorch.end, start)
    correct, _ = reference.correct_by_class(weights, batches, net)
    assert cifar.read_result(output)["correct"] == pytest.approx(sum(correct), abs=3)


def test_neither_the_spread_nor_the_stage_changes_noisy_top_2_experts(worker):
    flags = ("--moe", "--num-experts", 4, "--top-k", 2, "--noisy-gate-policy", "Jitter")
    start = cifar.read_weights(train(worker, *flags, "--max-steps", 0)[0])
    expected, *others = (
        cifar.read_weights(train(worker, *flags, "--max-steps", 8, *more, ranks=4)[0])
        for more in (
            (),
            ("--ep-world-size", 2, "--stage", 3),
            ("--ep-world-size", 4, "--stage", 1),
        )
    )
    for actual in others:
        assert_same_weights(actual, expected, start)


def test_testing_gives_one_result_on_any_number_of_ranks(worker):
    flags = ("--moe", "--num-experts", 2, "--noisy-gate-policy", "RSample", "--max-steps", 60)
    first, _ = train(worker, *flags, "--ep-world-size", 2, "--save-every", 60, ranks=2)
    second, _ = train(worker, *flags, "--resume", first)
    assert cifar.read_result(second)["classes"] == cifar.read_result(first)["classes"]


def test_experts_that_do_not_divide_are_refused(worker):
    result = worker.run("--moe", "--num-experts", 3, "--ep-world-size", 2, ranks=2)
    assert result.code == 2
    assert "3 experts cannot be spread evenly over 2 ranks" in result.stderr
