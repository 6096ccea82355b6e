"""Saving, stopping and resuming."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from support.jobs import BUILD, wait_until

from workers import cifar
from workers.runs import assert_same_weights, config_flags, distance, pid_of_rank, train

# Written by `own_model --width 4 --depth 1 --steps 3 --save-every 3` on 2 ranks. Never replace it.
FORMAT_1 = Path(__file__).with_name("checkpoint-format-1")
ENDLESS = ("--epochs", 100_000, "--output-dir", "out")


def saved_steps(output):
    return sorted(int(path.name[5:]) for path in (output / "checkpoints").glob("step-" + "?" * 8))


def same_bits(one, other):
    return (one / "model.safetensors").read_bytes() == (other / "model.safetensors").read_bytes()


def test_a_killed_job_restarts_mid_epoch_and_ends_bit_for_bit_as_if_unharmed(worker, tmp_path):
    # Noisy gates need the random state back, and fp16 its scale.
    config = {"fp16": {"enabled": True, "initial_scale_power": 20, "loss_scale_window": 8}}
    flags = ("--moe", "--num-experts", 2, "--ep-world-size", 2, "--noisy-gate-policy", "RSample")
    flags += ("--stage", 2, "--batch-size", 4, *config_flags(worker, config))

    # The first attempt runs until rank 1 is killed. The second does 30 steps more than were saved.
    script = """
        if [ "$TORCHELASTIC_RESTART_COUNT" = 1 ]; then
            saved=$(expr "$(ls out/checkpoints | tail -n 1)" : 'step-0*\\(.*\\)')
            exec "$@" --max-steps $((saved + 30))
        fi
        "$@" --epochs 100000 --keep-checkpoints 100000 & worker=$!
        if [ "$RANK" = 1 ]; then
            until [ -e out/checkpoints/step-00000025 ]; do sleep 0.01; done
            kill -KILL $worker
        fi
        wait $worker"""
    result = worker.launcher.run(
        *("--nproc-per-node", 2, "--max-restarts", 1, "sh", "-c", script, "sh", worker.path),
        *(*flags, "--save-every", 25, "--output-dir", "out"),
    )
    assert result.code == 0, result.stderr
    saved = int(re.search(r"Resumed from \S+ at step (\d+)\n", result.stdout)[1])
    unharmed, _ = train(worker, *flags, "--max-steps", saved + 30, ranks=2)
    assert same_bits(tmp_path / "out", unharmed)
    assert saved_steps(tmp_path / "out") == [saved, saved + 25, saved + 30]


def test_batch_norm_and_augmentation_resume_bit_for_bit_under_stage_3(worker):
    flags = ("--model", "convnet", "--batch-size", 8, "--stage", 3)
    whole, _ = train(worker, *flags, "--max-steps", 4, "--save-every", 2, ranks=2)
    halfway = whole / "checkpoints/step-00000002"
    resumed, _ = train(worker, *flags, "--max-steps", 4, "--resume", halfway, ranks=2)
    assert same_bits(resumed, whole)


def test_a_checkpoint_loads_under_another_world_size_and_stage(worker):
    start, expected = (cifar.read_weights(train(worker, "--max-steps", n)[0]) for n in (0, 16))
    config = {"zero_optimization": {"stage": 3, "reduce_bucket_size": 3000}}
    first, _ = train(worker, "--max-steps", 8, "--save-every", 8, config=config, ranks=3)
    for ranks, stage in ((1, 0), (2, 1)):
        flags = ("--max-steps", 16, "--resume", first, "--stage", stage)
        output, stdout = train(worker, *flags, ranks=ranks)
        assert "at step 8" in stdout
        assert_same_weights(cifar.read_weights(output), expected, start)


def test_torn_checkpoints_are_passed_over_and_replaced(worker, tmp_path):
    flags = ("--max-steps", 8, "--save-every", 2, "--keep-checkpoints", 4, "--output-dir", "out")
    worker.succeed(*flags, ranks=2)
    shutil.copytree(tmp_path / "out", tmp_path / "whole")
    folder = tmp_path / "out/checkpoints"
    os.truncate(folder / "step-00000008/manifest.json", 100)
    (folder / "step-00000006/rank-00001.safetensors").unlink()
    with next((folder / "step-00000004").glob("shared-*")).open("r+b") as file:
        file.seek(5000)
        file.write(b"\x55\xaa")

    result = worker.succeed(*flags, "--resume", ranks=2)
    reasons = re.findall(r"passing over \S+: \S+ (.*)", result.stderr)
    assert reasons == ["is malformed or cut short", "is missing", "fails its checksum"]
    assert "at step 2" in result.stdout and same_bits(tmp_path / "out", tmp_path / "whole")
    assert saved_steps(tmp_path / "out") == [2, 4, 6, 8]
    assert len(list(folder.glob("*.damaged-*"))) == 3


def test_what_another_program_saved_is_never_deleted(worker, tmp_path):
    for step in (1, 2):
        worker.launcher.write(f"checkpoints/step-0000000{step}/model.pth", "precious")
    worker.succeed("--max-steps", 6, "--save-every", 2, "--keep-checkpoints", 1)
    assert saved_steps(tmp_path) == [1, 6]
    assert len(list(tmp_path.rglob("model.pth"))) == 2


def test_two_live_jobs_do_not_share_a_folder(worker):
    flags = (*ENDLESS, "--save-every", 1_000_000)
    worker.start(*flags).wait_for_stdout("loss:")
    result = worker.run(*flags)
    assert result.code == 2 and "another job is saving in out/checkpoints" in result.stderr


def test_no_run_goes_on_from_or_over_a_checkpoint_that_is_not_its_own(worker, tmp_path):
    flags = ("--max-steps", 2, "--save-every", 2, "--output-dir", "out")
    assert "starting from step 0" in worker.succeed(*flags, "--resume").stderr

    def refusal(*more, code=2, **options):
        result = worker.run(*flags, *more, **options)
        assert result.code == code
        return result.stderr

    assert refusal(flags=("--max-restarts", 1)).count("holds an earlier run, up to step 2") >= 2
    nameless_restart = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_RESTART_COUNT": "1"}
    assert "holds an earlier run" in refusal(env=nameless_restart)
    assert "the batch size 16, but this run has 8" in refusal("--resume", "--batch-size", 8)
    assert "there is no whole checkpoint in absent" in refusal("--resume", "absent")
    manifest = tmp_path / "out/checkpoints/step-00000002/manifest.json"
    manifest.write_text(manifest.read_text().replace('"schema": 1', '"schema": 2'))
    assert "is in checkpoint format 2" in refusal("--resume", code=1)


def test_sigusr1_saves_and_a_stop_signal_saves_and_ends(worker, tmp_path):
    job = worker.start(*ENDLESS, "--save-every", 1_000_000, ranks=2)
    job.wait_for_stdout("loss:")
    os.kill(pid_of_rank(job, 1), signal.SIGUSR1)  # one rank's word is enough
    job.wait_for_stdout("Saved")
    job.process.send_signal(signal.SIGTERM)
    result = job.wait()
    assert result.code == 128 + signal.SIGTERM
    asked, stopped = saved_steps(tmp_path / "out")
    assert f"Stopped at step {stopped}" in result.stdout and asked < stopped

    more = ("--epochs", 100_000, "--max-steps", stopped + 5)
    resumed, _ = train(worker, *more, "--resume", "out", ranks=2)
    assert same_bits(resumed, train(worker, *more, ranks=2)[0])


def test_after_a_peer_has_failed_the_ranks_do_not_save(worker, tmp_path):
    job = worker.start(*ENDLESS, "--save-every", 1_000_000, ranks=3, flags=("--report", "r.json"))
    job.wait_for_stdout("loss:")
    os.kill(pid_of_rank(job, 2), signal.SIGKILL)
    assert job.wait().code == 128 + signal.SIGKILL
    assert [path.name for path in (tmp_path / "out/checkpoints").iterdir()] == [".lock"]
    # They went when they were asked to, and did not have to be killed.
    ranks = worker.launcher.read_json("r.json")["ranks"]
    assert [rank["signal"] for rank in ranks[:2]] == ["SIGTERM"] * 2


def test_checkpoints_are_off_by_default_even_on_sigusr1(worker, tmp_path):
    job = worker.start(*ENDLESS, ranks=2)
    job.wait_for_stdout("loss:")
    job.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: "SIGUSR1 saves nothing without --save-every" in job.stderr, "it answers")
    job.process.send_signal(signal.SIGTERM)
    job.wait()
    assert not list(tmp_path.rglob("checkpoints"))


def test_a_folder_that_the_ranks_do_not_share_is_found_at_the_start(worker):
    script = 'mkdir "$RANK" && cd "$RANK" && exec "$1" --save-every 1000'
    result = worker.launcher.run("--nproc-per-node", 2, "sh", "-c", script, "sh", worker.path)
    assert result.code == 2 and "loss:" not in result.stdout
    assert "rank 1 does not see the file that rank 0 made" in result.stderr


def test_format_1_still_resumes(dslaunch, tmp_path):
    def own_model(output, steps, *more):
        command = (BUILD / "examples/own_model", "--width", 4, "--depth", 1, "--steps", steps)
        result = dslaunch.run("--nproc-per-node", 2, *command, "--output-dir", output, *more)
        assert result.code == 0, result.stderr
        return cifar.read_weights(tmp_path / output)

    resumed = own_model("resumed", 8, "--resume", FORMAT_1, "--seed", 99)
    assert distance(resumed, own_model("whole", 8)) == pytest.approx(0, abs=1e-5)
