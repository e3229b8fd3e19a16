"""What a run will not replace, what it says of its data, and what it will not get worse than."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.builders import refusal, rows_of, run, save_rows
from tests.training.small import SMALL, history, quiet_trainer, small_data, small_module
from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import seen_videos
from trackb.filters.baselines import Baseline
from trackb.models.checkpoint import read_checkpoint, restore_model
from trackb.training.module import SmootherModule

BRIEF = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=2"]


def train(corpus, folder, *more):
    return "train", *SMALL, *BRIEF, f"--data.path={corpus}", f"--run_dir={folder}", *more


@pytest.mark.parametrize("name", ["config.yaml", "metrics.csv", "val_video_ids.json", "best.ckpt"])
def test_a_users_file_in_the_run_folder_is_refused_and_left_alone(corpus, tmp_path, name):
    (tmp_path / name).write_text("seed: 1\n")
    assert name in refusal(*train(corpus, tmp_path, *[f"--config={tmp_path / name}"] * (name == "config.yaml")))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "seed: 1\n"}


@pytest.mark.parametrize("name", ["ablation.md", "both-0/metrics.csv"])
def test_ablate_refuses_a_users_file_before_it_trains(corpus, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert name in refusal("ablate", "--data.path", corpus, "--out", tmp_path, *BRIEF)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_a_fast_dev_run_writes_nothing_and_says_where_the_split_came_from(corpus, tmp_path, capsys):
    run(*train(corpus, tmp_path / "run", "--trainer.fast_dev_run=true", "--trainer.devices=auto", "--skip-faulty"))
    assert f"named by {corpus / 'val_video_ids.json'}" in capsys.readouterr().out
    assert not (tmp_path / "run").exists()


def test_fine_tuning_that_does_harm_keeps_the_starting_weights_and_says_what_they_have_seen(
    corpus, trained, tmp_path, capsys, monkeypatch
):
    objective = SmootherModule.objective
    monkeypatch.setattr(SmootherModule, "objective", lambda *args: -objective(*args))
    resplit, seen = shutil.copytree(corpus, tmp_path / "resplit"), Corpus(corpus).split().training[0]
    (resplit / "val_video_ids.json").write_text(json.dumps([seen]))
    command = "train", "--config=both", *BRIEF, f"--data.path={resplit}", f"--run_dir={tmp_path / 'run'}"
    for epochs in (1, 2):
        run(*command, f"--init_from={trained / 'last.ckpt'}", "--optimizer.lr=0.01", f"--trainer.max_epochs={epochs}")
    printed = capsys.readouterr().out
    assert printed.count("epoch 0/") == 1 and printed.count("Best: epoch 0") == 2
    assert f"were trained on 1 of the videos that they are scored on, such as {seen!r}" in printed
    best, start = (
        restore_model(read_checkpoint(tmp_path / "run")),
        restore_model(read_checkpoint(trained / "last.ckpt")),
    )
    assert best.trained_on == start.trained_on
    assert all(torch.equal(x, start.get_parameter(name)) for name, x in best.named_parameters() if "blocks" in name)
    last = restore_model(read_checkpoint(tmp_path / "run" / "last.ckpt"))
    assert len(seen_videos(Corpus(corpus), last.trained_on)) == 12


def test_a_held_out_copy_of_a_training_video_is_named(corpus, tmp_path, capsys):
    rows, split = rows_of(corpus), Corpus(corpus).split()
    copies = [row | {"video_id": "copy"} for row in rows if row["video_id"] == split.training[0]]
    leaky = save_rows(rows + copies, tmp_path / "leaky", ["copy", *split.validation])
    run(*train(leaky, tmp_path / "run", "--trainer.fast_dev_run=true"))
    assert "too kind: 'copy'." in capsys.readouterr().out


def test_a_run_from_format_1_weights_carries_what_they_trained_on():
    stored = Path(__file__).parents[1] / "fixtures" / "run1"
    old, corpus = read_checkpoint(stored / "run" / "last.ckpt"), Corpus(stored / "corpus.parquet")
    module = SmootherModule(init_from=stored / "run" / "last.ckpt")
    module.adapt(small_data(stored / "corpus.parquet"))
    seen = set(seen_videos(corpus, module.model.trained_on))
    assert seen and seen == set(corpus.video_id) - set(old["run"]["validation_videos"])


def test_rts_makes_the_kalman_box_and_the_weights_remember_it(corpus, tmp_path):
    rows = [{key: value for key, value in row.items() if not key.startswith("kalman")} for row in rows_of(corpus)]
    bare = save_rows(rows, tmp_path / "bare")
    assert "--data.kalman rts" in refusal(*train(bare, tmp_path / "run"))
    run(*train(bare, tmp_path / "run", "--data.kalman=rts"))
    model, data = restore_model(read_checkpoint(tmp_path / "run")), small_data(bare)
    rts = Baseline.restore("rts", model.rts["settings"], True)
    data.attach(model)
    tracks = data.corpus.read(data.validation_rows, ["extrinsics"])
    assert rts.tuned and torch.equal(data.read(data.validation_rows).kalman.center, rts(tracks).boxes.center)
    assert history(tmp_path / "run")[0]["E_pose24/kalman"] < history(tmp_path / "run")[0]["E_pose24/noisy"]


def test_in_map_coordinates_the_monitor_still_counts_translation(corpus, tmp_path, capsys):
    rows, far = rows_of(corpus), np.array([2500.0, 0, -900])
    for row in rows:
        for source in ("noisy", "kalman", "gt"):
            row[f"{source}_center"] = (np.array(row[f"{source}_center"]) + far).tolist()
        camera = np.eye(4) + np.outer([*far, 0], [0, 0, 0, 1])
        row[next(key for key in row if "extrinsics" in key)] = [camera.tolist()] * len(row["timestamps_ns"])
    moved = save_rows(rows, tmp_path / "map", Corpus(corpus).split().validation)
    here, there = (quiet_trainer().validate(small_module(), small_data(x), verbose=False)[0] for x in (corpus, moved))
    assert there["E_t_rel/noisy"] == pytest.approx(here["E_t_rel/noisy"], rel=1e-3)
    assert capsys.readouterr().out.count("range is measured from the camera's poses") == 1
