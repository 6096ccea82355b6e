"""The three workers and the engine on the device, with as many ranks as it has GPUs."""

import math
import os
import re
import signal

import pytest
from support.jobs import wait_until
from workers import cifar
from workers.runs import distance, pid_of_rank, read_metric, train

# Of the distance that training moved the weights. cuDNN may use TF32 and sum in any order, and
# Adam magnifies the rounding of tiny gradients.
GPU_ROUNDING = 0.1


def weights_after(worker, steps, *args, **options):
    return cifar.read_weights(train(worker, "--max-steps", steps, *args, **options)[0])


def assert_close(worker, actual, expected):
    start = weights_after(worker, 0, "--device", "cpu")
    assert distance(actual, expected) < GPU_ROUNDING * distance(start, expected)


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
def test_cifar10_learns(worker, machine, dtype):
    output, _ = train(worker, "--dtype", dtype, "--max-steps", 200, ranks=machine.ranks)
    assert cifar.read_result(output)["correct"] > 500


def test_convnet_and_experts_learn(worker, machine):
    convnet = ("--model", "convnet", "--batch-size", 16, "--max-steps", 40, "--log-interval", 10)
    experts = ("--moe", "--num-experts", machine.ranks, "--ep-world-size", machine.ranks)
    for flags in (convnet, (*experts, "--max-steps", 200, "--log-interval", 50)):
        losses = read_metric(train(worker, *flags, ranks=machine.ranks)[0], "loss")
        assert losses[max(losses)] < losses[min(losses)]


@pytest.mark.parametrize("stage", range(4))
def test_each_zero_stage_gives_the_weights_of_one_cpu(worker, machine, stage):
    config = {"zero_optimization": {"reduce_bucket_size": 3000}}
    expected = weights_after(worker, 12, "--device", "cpu", config=config)
    actual = weights_after(worker, 12, "--stage", stage, config=config, ranks=machine.ranks)
    assert_close(worker, actual, expected)


def test_fp16_lowers_its_scale_until_it_fits(worker, machine):
    config = {"fp16": {"enabled": True, "initial_scale_power": 24}}
    flags = ("--max-steps", 30, "--log-interval", 1, "--stage", 2)
    output, _ = train(worker, *flags, config=config, ranks=machine.ranks)
    assert 0 < read_metric(output, "skipped")[30] < 25


@pytest.mark.parametrize("then", [(), ("--device", "cpu")], ids=["there", "on a CPU"])
def test_a_checkpoint_resumes(worker, machine, then):
    whole, _ = train(
        worker, "--max-steps", 12, "--save-every", 6, "--stage", 3, ranks=machine.ranks
    )
    resume = ("--max-steps", 12, "--resume", whole / "checkpoints/step-00000006", *then)
    resumed, stdout = train(worker, *resume, ranks=1 if then else machine.ranks)
    assert "at step 6" in stdout
    assert_close(worker, cifar.read_weights(resumed), cifar.read_weights(whole))


@pytest.mark.parametrize("ranks", [1, 2], ids=["alone", "with a peer in a collective"])
def test_a_killed_rank_is_named_and_the_job_restarts_from_its_checkpoint(
    worker, dslaunch, machine, ranks
):
    machine.need_gpus(ranks)
    job = worker.start(
        *("--epochs", 100_000, "--save-every", 50, "--output-dir", "out"),
        ranks=ranks,
        flags=("--max-restarts", 1, "--shutdown-timeout", 5, "--report", "report.json"),
    )
    wait_until(lambda: list(dslaunch.folder.glob("out/checkpoints/step-*")), "it has saved")
    os.kill(pid_of_rank(job, ranks - 1), signal.SIGKILL)
    job.wait_for_stdout("Resumed from")
    os.kill(pid_of_rank(job, ranks - 1), signal.SIGKILL)

    assert job.wait().code == 128 + signal.SIGKILL
    report = dslaunch.read_json("report.json")
    assert (report["attempts"], report["cause"]["rank"]) == (2, ranks - 1)
    assert job.processes() == []


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_flow_matching_learns_and_draws(make_worker, machine, tmp_path, dtype):
    make_worker("worker_ddp").succeed(
        *("--preset", "small", "--dtype", dtype, "--total-steps", 20, "--warmup", 2),
        *("--batch-size", 8, "--log-interval", 5, "--eval-images", 0),
        *("--grid-side", 1, "--grid-steps", 2, "--output-dir", "out"),
        ranks=machine.ranks,
    )
    losses = read_metric(tmp_path / "out/otcfm", "loss")
    assert losses[20] < losses[5]
    assert list(tmp_path.glob("out/otcfm/*.png"))


def test_detection_learns_and_evaluates(make_worker, machine, tmp_path):
    result = make_worker("worker_detection").succeed(
        *("--max-iter", 30, "--log-interval", 10, "--max-images", 16, "--output-dir", "out"),
        ranks=machine.ranks,
    )
    losses = read_metric(tmp_path / "out", "loss")
    assert losses[30] < losses[10] < math.inf
    assert re.search(r"\bAP\b", result.stdout) and (tmp_path / "out/scores.json").exists()
