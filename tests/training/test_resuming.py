"""A run that is stopped anywhere goes on as if it had not been."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import trackb
from tests.builders import refusal, run
from tests.training.small import SMALL, assert_same_run, history
from trackb.corpus.corpus import Corpus
from trackb.models.checkpoint import read_checkpoint
from trackb.training.module import SmootherModule

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "run1"


class Killed(BaseException):
    pass


@pytest.fixture
def interrupt(monkeypatch):
    """Run a command until its n-th batch, during which it is signalled or, with no signal, dies."""

    def interrupted(command, batches, number=None):
        step, count = SmootherModule.training_step, iter(range(1, 10**6))

        def training_step(module, batch, batch_idx):
            if next(count) == batches:
                if number is None:
                    raise Killed
                os.kill(os.getpid(), number)
            return step(module, batch, batch_idx)

        with monkeypatch.context() as patch, pytest.raises(Killed if number is None else SystemExit) as stopped:
            patch.setattr(SmootherModule, "training_step", training_step)
            run(*command)
        assert number is None or stopped.value.code == 128 + number

    return interrupted


def command(corpus, folder, *more):
    limits = ["--trainer.max_epochs=2", "--trainer.limit_train_batches=6"]
    return ["train", *SMALL, f"--data.path={corpus}", f"--run_dir={folder}", *limits, *more]


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--trainer.accumulate_grad_batches=2", "--trainer.val_check_interval=2", "--data.max_memory_gb=0.002"],
        ["--trainer.max_steps=11"],
    ],
    ids=["plain", "accumulating, validating and streaming", "max_steps"],
)
def test_a_run_ends_bit_identical_wherever_it_was_stopped(corpus, tmp_path, interrupt, options):
    run(*command(corpus, tmp_path / "a", *options))
    broken = command(corpus, tmp_path / "b", *options)
    interrupt(broken, 2, signal.SIGTERM)
    assert read_checkpoint(tmp_path / "b" / "last.ckpt")["epoch"] == 0
    interrupt(broken, 4, signal.SIGUSR1)  # in an epoch's last batch
    interrupt([*broken, "--trainer.save_every_seconds=0"], 4)
    assert read_checkpoint(tmp_path / "b" / "last.ckpt")["global_step"] in (4, 9)
    run(*broken)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert history(tmp_path / "b")[-1]["step"] in (6, 11, 12)
    last = read_checkpoint(tmp_path / "b" / "last.ckpt")
    mean, weights = last["optimizer_states"][0]["mean"], trackb.Smoother.load(tmp_path / "b" / "last.ckpt").model
    assert mean["steps"] > 2 and all(map(torch.equal, mean["means"], weights.parameters()))


def test_with_another_batch_size_an_epoch_goes_on_from_the_same_share(corpus, tmp_path, interrupt):
    interrupt(command(corpus, tmp_path), 4, signal.SIGTERM)
    run(*command(corpus, tmp_path, "--trainer.limit_train_batches=3"))
    assert [row["step"] for row in history(tmp_path)] == [5, 8]


def test_the_last_weights_are_scored_however_the_run_ends(corpus, tmp_path, capsys):
    sparse = command(corpus, tmp_path, "--trainer.check_val_every_n_epoch=5", "--trainer.max_steps=3")
    run(*sparse)
    run(*sparse)
    assert "Raise --trainer.max_steps" in capsys.readouterr().out
    run(*sparse, "--trainer.max_steps=-1")
    assert [row["step"] for row in history(tmp_path)] == [3, 9]


def test_a_run_of_format_1_loads_and_resumes_with_its_own_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    began = "train --config both --data.path corpus.parquet --run_dir run --init_from null --model.width 12"
    began = [*began.split(), "--model.heads=1", "--model.layers=2"]
    old, rows = read_checkpoint("run/last.ckpt"), history(Path("run"))
    module = trackb.SmootherModule.load_from_checkpoint("run/last.ckpt")
    torch.testing.assert_close(module.state_dict(), old["state_dict"], rtol=0, atol=0)
    assert (module.config.model.width, module.config.optimizer.anchor) == (12, 0.03)

    assert "optimizer.lr was 0.003, now 0.1" in refusal(*began, "--optimizer.lr=0.1")
    assert "data.prior was both, now noisy" in refusal(*began, "--config=noisy")
    run(*began, "--trainer.max_epochs=3")
    run(*began, "--trainer.max_epochs=4")
    run("train", "--config=run/config.yaml", "--trainer.max_epochs=5")
    new = read_checkpoint("run/last.ckpt")
    assert new["model"]["config"]["name"] == "kernel" and new["run"]["id"] == old["run"]["id"]
    assert history(Path("run"))[:2] == rows and [row["epoch"] for row in new["history"]] == list(range(5))
    assert new["optimizer_states"][0]["state"][0]["step"] == new["global_step"] > old["global_step"]
    assert Path("run/best.ckpt").exists()


def test_a_run_of_format_2_gives_its_boxes_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("run2"), tmp_path / "copy"))
    tracks = Corpus(shutil.copy(FORMAT_1 / "corpus.parquet", ".")).read(groups=["kalman"])
    old = read_checkpoint("run/last.ckpt")
    boxes = trackb.Smoother.load("run/last.ckpt").estimate(tracks).boxes
    np.testing.assert_allclose(boxes.to_repr()[::5], np.load("boxes.npy"), atol=1e-4)
    run("train", "--config=run/config.yaml", "--trainer.max_epochs=4")
    new = read_checkpoint("run/last.ckpt")
    assert (old["format_version"], new["format_version"]) == (2, 3)
    assert new["optimizer_states"][0]["state"][0]["step"] == new["global_step"] > old["global_step"]


def test_a_new_run_takes_the_architecture_of_its_starting_weights_and_resumes_without_them(tmp_path):
    start = Path(shutil.copy(FORMAT_1 / "run" / "last.ckpt", tmp_path / "start.ckpt"))
    assert trackb.SmootherModule(init_from=start).model.config.width == 12
    options = [f"--data.path={FORMAT_1 / 'corpus.parquet'}", f"--run_dir={tmp_path / 'run'}", f"--init_from={start}"]
    run("train", "--config=both", *options, "--trainer.max_epochs=1")
    start.unlink()
    (tmp_path / "run" / "last.ckpt").unlink()
    run("train", "--config=both", *options, "--trainer.max_epochs=2")
    assert [row["epoch"] for row in history(tmp_path / "run")] == [0, 1]


def test_an_interval_longer_than_the_epoch_is_named(corpus, tmp_path):
    assert "val_check_interval" in refusal(*command(corpus, tmp_path, "--trainer.val_check_interval=1000"))
