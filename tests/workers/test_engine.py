"""ZeRO, precision, configs and metrics, on real ranks."""

import re

import pytest
from support.jobs import BUILD, ROOT

from workers import cifar
from workers.runs import assert_same_weights, config_flags, train

STEPS = 12


def small_buckets(**more):
    """Four buckets for the small net, so that they travel during the backward pass."""
    return {"zero_optimization": {"reduce_bucket_size": 3000}, **more}


def weights_after(worker, steps, *args, **options):
    return cifar.read_weights(train(worker, "--max-steps", steps, *args, **options)[0])


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_stage_gives_the_weights_of_stage_0(worker, ranks):
    start, expected = weights_after(worker, 0), weights_after(worker, STEPS)
    config = small_buckets(gradient_accumulation_steps=2)
    for stage in range(4):
        actual = weights_after(worker, STEPS, "--stage", stage, config=config, ranks=ranks)
        assert_same_weights(actual, expected, start)


def test_stage_3_works_over_gloo_alone_and_with_a_rank_that_has_no_image(worker):
    flags = ("--batch-size", 2)
    start, expected = weights_after(worker, 0), weights_after(worker, STEPS, *flags)
    output, stdout = train(
        worker,
        *(*flags, "--max-steps", STEPS, "--stage", 3),
        config=small_buckets(),
        ranks=3,
        env={"DSLAUNCH_SHARED_MEMORY": "0"},
    )
    assert "over gloo;" in stdout
    assert_same_weights(cifar.read_weights(output), expected, start)


def test_bf16_learns_and_stage_3_does_not_change_it(worker):
    output, _ = train(worker, "--dtype", "bf16", "--max-steps", 120)
    assert cifar.read_result(output)["correct"] > 500
    assert all(value.dtype == "float32" for value in cifar.read_weights(output).values())
    zero, three = (weights_after(worker, 4, "--dtype", "bf16", "--stage", n, ranks=2) for n in "03")
    assert_same_weights(three, zero, weights_after(worker, 0))


def test_fp16_skips_steps_on_all_ranks_until_the_scale_fits(worker):
    config = small_buckets(fp16={"enabled": True, "initial_scale_power": 24}, steps_per_print=20)
    flags = ("--max-steps", 20, "--log-interval", 1, "--stage", 2)
    output, stdout = train(worker, *flags, config=config, ranks=2)
    steps = cifar.read_metrics(output)[:-1]
    skipped = int(steps[-1]["skipped"])
    assert 3 < skipped < 12 and f"step=20, skipped={skipped}," in stdout
    assert [step["loss_scale"] for step in steps[:3]] == [2**24, 2**23, 2**22]
    assert steps[-1]["loss_scale"] == 2 ** (25 - skipped)
    # The schedule has waited: its first two updates run at a rate of 0.
    updates = [step for step in steps if step["gradient_norm"] is not None]
    assert [step["learning_rate"] > 0 for step in updates[:3]] == [False, False, True]


def test_a_loss_that_turns_nan_fails_the_job_once(worker):
    config = {"optimizer": {"type": "SGD", "params": {"lr": 1e6}}, "gradient_clipping": 0}
    flags = ("--report", "report.json")
    result = worker.run(*config_flags(worker, config), ranks=2, flags=flags)
    assert result.code == 1
    said = r"^\[rank \d\] worker_cifar10: the (?:loss is NaN|gradient is not finite) at step \d+"
    assert len(re.findall(said, result.stderr, re.MULTILINE)) == 1
    assert "at step" in worker.launcher.read_json("report.json")["cause"]["last_lines"][-1]


def test_a_config_gets_one_notice_or_one_error(worker):
    tuned = {"wall_clock_breakdown": True, "zero_optimization": {"cpu_offload": True}}
    result = worker.succeed("--deepspeed", *config_flags(worker, tuned), "--max-steps", 0, ranks=2)
    assert result.stderr.count("zero_optimization.cpu_offload, wall_clock_breakdown") == 1

    error = worker.fail(*config_flags(worker, {"train_batch_size": 16}), ranks=3, code=2)
    assert len(re.findall(r"^\[rank \d\] .*train_batch_size \(16\)", error, re.MULTILINE)) == 1


def test_tensorboard_reads_the_metrics_and_forgets_steps_that_were_run_again(worker, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flags = ("--output-dir", "out", "--log-interval", 5)
    worker.succeed(*flags, "--max-steps", 10, "--save-every", 10)
    for steps in (30, 20):
        worker.succeed(*flags, "--max-steps", steps, "--resume")

    records = cifar.read_metrics(tmp_path / "out")
    losses = {record["step"]: record["loss"] for record in records if "loss" in record}
    assert [record["step"] for record in records] == [5, 10, 10, 15, 20, 20]
    assert round(1000 * records[-1]["accuracy"]) == cifar.read_result(tmp_path / "out")["correct"]
    events = EventAccumulator(str(tmp_path / "out/tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == list(losses)
    assert [event.value for event in events] == pytest.approx(list(losses.values()))


def test_the_example_of_an_own_model_learns(dslaunch):
    config = ("--deepspeed_config", ROOT / "examples/ds_config.json")
    result = dslaunch.run("--nproc-per-node", 2, BUILD / "examples/own_model", *config)
    assert result.code == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert len(losses) == 5 and losses[-1] < 0.05 < losses[0]
