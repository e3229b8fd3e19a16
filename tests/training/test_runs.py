"""One process: what a run folder holds, refuses and survives."""

import csv
import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.builders import config_for, refusal, rows_of, run, save_rows
from trackb.config import LossConfig
from trackb.geometry.pose import Pose
from trackb.models.base import Prediction
from trackb.models.checkpoint import read_checkpoint
from trackb.training.augment import DRAWS, augment
from trackb.training.datamodule import TrackDataModule
from trackb.training.loss import loss_terms
from trackb.training.module import SmootherModule
from trackb.training.run_folder import RunFolder


@pytest.fixture
def folder(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "run"))


@pytest.fixture
def again(corpus, folder):
    return "train", "--config=both", f"--data.path={corpus}", f"--run_dir={folder}", "--trainer.max_epochs=2"


def snapshot(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir() if path.is_file()}


def history(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


def test_validation_figures_are_those_of_evaluate(trained, corpus, tmp_path):
    run("evaluate", "--checkpoint", trained / "last.ckpt", "--data.path", corpus, "--out", tmp_path, "--baselines")
    methods, row = json.loads((tmp_path / "metrics.json").read_text())["methods"], history(trained)[-1]
    for method in ("model", "kalman", "noisy"):
        for key in ("E_pose", "E_pose24", "E_t", "E_q"):
            assert float(row[f"{key}/{method}"]) == pytest.approx(methods[method][key], rel=1e-4)
    assert methods["model"]["E_pose24"] < methods["kalman"]["E_pose24"]
    assert methods["model"]["coverage_center"] == pytest.approx(0.9, abs=0.02)
    assert methods["model"]["coverage_angle"] == pytest.approx(0.9, abs=0.02)


def test_a_finished_run_changes_nothing_and_its_config_reads_back(folder, again, capsys):
    before = snapshot(folder)
    run(*again)
    run("train", "--config", folder / "config.yaml", "--run_dir", folder)
    assert capsys.readouterr().out.count("is finished") == 2
    assert snapshot(folder) == before


def test_more_epochs_and_a_moved_corpus_are_allowed(folder, again, corpus, tmp_path):
    run(*again, "--trainer.max_epochs=3", f"--data.path={shutil.copytree(corpus, tmp_path / 'moved')}")
    rows = history(folder)
    assert [row["epoch"] for row in rows] == ["0", "1", "2"]
    scores = [read_checkpoint(folder / "last.ckpt")["starting_scores"], *rows]
    best = min(range(4), key=lambda epoch: float(scores[epoch]["E_pose/model"]))
    assert len(read_checkpoint(folder / "best.ckpt")["history"]) == best


def test_another_model_or_other_data_is_refused(folder, again, corpus, tmp_path):
    before = snapshot(folder)
    assert "seed was 0, now 1" in refusal(*again, "--seed=1")
    assert "model.scene was True, now False" in refusal(*again, "--model.scene=false")
    assert "data.prior was both, now noisy" in refusal(*again, "--data.prior=noisy")
    shutil.copytree(corpus, tmp_path / "resplit")
    (tmp_path / "resplit" / "val_video_ids.json").write_text('["indoor-0-000003"]')
    assert "other validation videos" in refusal(*again, f"--data.path={tmp_path / 'resplit'}")
    rows = rows_of(corpus)
    rows[0]["gt_center"][0][0] += 1
    edited = save_rows(rows, tmp_path / "edited", read_checkpoint(folder)["run"]["validation_videos"])
    assert "other numbers" in refusal(*again, f"--data.path={edited}")
    assert snapshot(folder) == before


def test_two_jobs_cannot_share_a_folder(folder, again):
    with RunFolder(folder).locked():
        assert "Another job" in refusal(*again)


def test_a_full_disk_leaves_the_checkpoints(folder, again, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        write(path, data[:1000] if path.suffix == ".ckpt" else data)
        if path.suffix == ".ckpt":
            raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(folder)
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert "No space left" in refusal(*again, "--trainer.max_epochs=3")
    assert snapshot(folder) | {"config.yaml": 0} == before | {"config.yaml": 0}


def test_a_truncated_checkpoint_is_named_and_the_other_one_resumes(folder, again):
    (folder / "last.ckpt").write_bytes((folder / "last.ckpt").read_bytes()[:50_000])
    assert "last.ckpt is truncated" in refusal(*again)
    (folder / "last.ckpt").unlink()
    run(*again)
    assert len(read_checkpoint(folder / "last.ckpt")["history"]) == 2


def test_a_nan_loss_stops_the_run_and_spares_the_checkpoints(folder, again, monkeypatch):
    objective, before = SmootherModule.objective, snapshot(folder)
    monkeypatch.setattr(SmootherModule, "objective", lambda *args: objective(*args) * torch.nan)
    assert "NaN" in refusal(*again, "--trainer.max_epochs=3")
    assert snapshot(folder) | {"config.yaml": 0} == before | {"config.yaml": 0}


def test_starting_from_weights_is_a_new_run_and_streaming_trains(trained, corpus, tmp_path):
    options = f"--data.path={corpus}", f"--run_dir={tmp_path}", "--trainer.max_epochs=1", "--data.max_memory_gb=0.002"
    run("train", "--config=noisy", *options, f"--init_from={trained}", "--optimizer.lr=1e-9", "--optimizer.muon_lr=0")
    assert len(history(tmp_path)) == 1
    new, old = (read_checkpoint(path)["state_dict"]["model.stages.0.read.weight"] for path in (tmp_path, trained))
    torch.testing.assert_close(new, old)
    assert "model.width 96, not 48" in refusal(
        "train", "--config=both", *options, "--model.width=48", f"--run_dir={tmp_path / 'b'}"
    )


@pytest.fixture
def batch(corpus):
    return next(iter(TrackDataModule(corpus).train_dataloader()))


def test_the_loss_forgives_flips_and_only_what_it_is_told_to(batch):
    def terms(labelling, symmetries):
        pose = Pose.from_repr(batch.gt).relabel(torch.tensor(labelling))
        return loss_terms(Prediction(pose), batch, LossConfig(), symmetries)[:3] / batch.gt_valid.sum()

    assert terms(2, 4).max() < 1e-5 and terms(9, 24).max() < 1e-5
    assert terms(2, 1)[2] == pytest.approx(torch.pi, abs=1e-4)
    assert terms(4, 4)[2] == pytest.approx(torch.pi / 2, abs=1e-4)


def test_pre_training_minds_one_harmed_keyframe_more_than_the_same_error_spread_out(batch):
    truth = Pose.from_repr(batch.gt)
    noisy = batch.gt + 0.01 * truth.size * torch.eye(12)[0]
    batch = replace(batch, noisy=noisy, kalman=None, measured=batch.mask)

    def center_term(shift):
        pose = replace(truth, center=truth.center + shift[:, None] * truth.size * torch.eye(3)[0])
        return loss_terms(Prediction(pose), batch, LossConfig(scale_free=True), 4)[0]

    frame = torch.arange(batch.track.shape[1])
    assert center_term(0.04 * (frame % 8 == 0)) > 3 * center_term(0.005 + 0 * frame)


def test_augmentation_moves_prior_and_truth_together(batch):
    keeping_errors = config_for("both", "unused", "--augment.flip_turns=0", "--augment.swap_scale=0").augment
    changed = augment(batch, torch.rand(*batch.track.shape, DRAWS), keeping_errors)
    assert not torch.allclose(changed.gt, batch.gt)
    gaps = [
        torch.cdist(*(Pose.from_repr(x).to_boxes().corners().double() for x in (b.noisy, b.gt)))
        for b in (batch, changed)
    ]
    torch.testing.assert_close(*(gap.flatten(-2).sort().values for gap in gaps), atol=1e-4, rtol=0)
