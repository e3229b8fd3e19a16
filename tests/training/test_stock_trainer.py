"""The module and the DataModule under a Trainer that the user makes."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import trackb
from tests.builders import rows_of, run, save_rows
from tests.training.small import quiet_trainer, small_data, small_module
from trackb.config.reading import load_config
from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import seen_videos

SCRIPT = """\
import lightning, trackb
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

data = trackb.TrackDataModule("my-corpus")  # the defaults of both are configs/both.yaml's
module = trackb.SmootherModule()
callbacks = [ModelCheckpoint(monitor="E_pose/model"), EarlyStopping("E_pose/model")]
trainer = lightning.Trainer(max_epochs=5, callbacks=callbacks)
trainer.fit(module, datamodule=data)
module = trackb.SmootherModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
"""


def readme_script():
    blocks = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text())
    return next((block for block in blocks if "SmootherModule" in block), SCRIPT)


class Watch(Callback):
    """Keeps what `look(trainer, module, batch)` sees before each batch."""

    def __init__(self, look):
        self.look, self.seen = look, []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.seen.append(self.look(trainer, module, batch))


def test_the_readme_script_makes_a_checkpoint_that_everything_reads(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my-corpus").symlink_to(corpus)
    names = {}
    exec(readme_script(), names)
    best, module, data = names["trainer"].checkpoint_callback, names["module"], names["data"]
    assert module.config.optimizer == load_config("both").optimizer and data.config.prior == "both"

    score = float(best.best_model_score)
    trainer = quiet_trainer()
    assert trainer.validate(module, data, verbose=False)[0]["E_pose/model"] == pytest.approx(score, rel=1e-5)
    assert trainer.test(module, data, verbose=False)[0]["test/E_pose/model"] == pytest.approx(score, rel=1e-5)
    run("evaluate", "--checkpoint", best.best_model_path, "--data.path", corpus, "--out", "report", "--baselines")
    figures = json.loads(Path("report/metrics.json").read_text())["methods"]["model"]
    assert figures["E_pose"] == pytest.approx(score, rel=1e-4)

    smoother = trackb.Smoother.load(best.best_model_path)
    predicted = [track for shard in trainer.predict(module, data) for track in shard]
    assert [track["object_id"] for track in predicted] == data.corpus.object_id
    expected = smoother.estimate(data.corpus.read(groups=["kalman"])).boxes.center
    torch.testing.assert_close(torch.cat([track["center"] for track in predicted]), expected, atol=1e-4, rtol=0)
    assert seen_videos(data.corpus, smoother.model.trained_on) == data.split.training


def test_a_model_learns_from_scratch(tmp_path):
    run("simulate", "indoor", "--out", tmp_path / "c", "--videos", 120)
    module, data = small_module(optimizer={"anchor": 0.0}), small_data(tmp_path / "c", batch_frames=1024)
    before = quiet_trainer().validate(module, data, verbose=False)[0]
    quiet_trainer(max_steps=45, check_val_every_n_epoch=None, val_check_interval=45).fit(module, data)
    assert module.history[-1]["E_pose/model"] < 0.8 * before["E_pose/model"]
    assert module.history[-1]["E_pose24/model"] < 0.97 * before["E_pose24/model"]


def test_the_trainers_options_and_callbacks_work_together(corpus, tmp_path):
    module, data = small_module(), small_data(corpus)
    watch = Watch(lambda trainer, module, batch: (module.model.bf16, module(batch).pose.q.dtype))
    trainer = quiet_trainer(
        max_epochs=2, limit_train_batches=4, val_check_interval=0.5, accumulate_grad_batches=2, gradient_clip_val=0.5,
        precision="bf16-mixed", logger=CSVLogger(tmp_path), log_every_n_steps=1, num_sanity_val_steps=2,
        callbacks=[LearningRateMonitor(), watch],
    )  # fmt: skip
    trainer.fit(module, data)
    assert watch.seen == [(True, torch.float32)] * 8
    assert [row["step"] for row in module.history] == [1, 2, 3, 4]
    rows = list(csv.DictReader(Path(trainer.logger.log_dir, "metrics.csv").read_text().splitlines()))
    for key in ("loss", "loss/angle", "lr/muon", "E_pose/model", "E_pose24/kalman"):
        assert {row["step"] for row in rows if row[key]} == {"0", "1", "2", "3"}, key


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        ({"max_steps": 7, "max_epochs": 50}, 7),
        ({"max_steps": 50, "max_epochs": 2}, 6),
        ({"max_epochs": 3, "accumulate_grad_batches": 2}, 6),
        ({"fast_dev_run": True}, 1),
    ],
)
def test_the_rate_falls_toward_zero_at_whichever_limit_comes_first(corpus, limits, steps):
    class Rates(Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            rates.append(optimizer.param_groups[0]["lr"])

    rates, module = [], small_module(optimizer={"lr": 0.01, "warmup": 0.01})
    quiet_trainer(limit_train_batches=3, limit_val_batches=0, callbacks=[Rates()], **limits).fit(
        module, small_data(corpus)
    )
    assert rates == pytest.approx([0.01 * (1 - (step + 0.5) / steps) / 0.99 for step in range(steps)])


def test_loaders_given_directly_are_still_prepared_for_the_model(corpus):
    def first_batch(fit):
        watch = Watch(lambda trainer, module, batch: batch.noisy)
        fit(quiet_trainer(fast_dev_run=True, callbacks=[watch]), small_data(corpus))
        return watch.seen[0]

    def module():
        return small_module(prior="kalman", model={"name": "reference", "width": 24, "layers": 1, "heads": 2})

    expected = first_batch(lambda trainer, data: trainer.fit(module(), datamodule=data))
    direct = first_batch(lambda trainer, data: trainer.fit(module(), data.train_dataloader(), data.val_dataloader()))
    assert torch.equal(direct, expected)
    with pytest.raises(trackb.InputError, match="TrackDataModule"):
        first_batch(lambda trainer, data: trainer.fit(module(), [next(iter(data.train_dataloader()))]))


def test_a_checkpoint_needs_neither_its_corpus_nor_its_starting_weights(corpus, trained, tmp_path):
    start = tmp_path / "start.ckpt"
    start.write_bytes((trained / "last.ckpt").read_bytes())
    module, saver = trackb.SmootherModule(init_from=start, loss={"dims": 0.5}), ModelCheckpoint(tmp_path)
    frozen = next(name for name, x in module.named_parameters() if x.ndim == 2 and "blocks" in name)
    before = module.get_parameter(frozen).requires_grad_(False).mul_(0.5).clone()
    quiet_trainer(max_epochs=1, limit_train_batches=1, callbacks=[saver], enable_checkpointing=True).fit(
        module, small_data(corpus)
    )
    start.unlink()
    loaded = trackb.SmootherModule.load_from_checkpoint(saver.best_model_path, weights_only=True)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert loaded.config.loss.dims == 0.5 and torch.equal(loaded.get_parameter(frozen), before)


def test_predicting_needs_no_ground_truth(corpus, tmp_path):
    rows = [{key: value for key, value in row.items() if not key.startswith("gt_")} for row in rows_of(corpus)[:3]]
    (tracks,) = quiet_trainer().predict(small_module(), small_data(save_rows(rows, tmp_path / "c")))
    assert [track["R"].shape for track in tracks] == [(len(row["timestamps_ns"]), 3, 3) for row in rows]


def test_the_test_videos_are_scored_and_never_trained_on(corpus, tmp_path):
    videos = sorted(set(Corpus(corpus).video_id))
    path = save_rows(rows_of(corpus), tmp_path / "c")
    (path / "val_video_ids.json").write_text(json.dumps({"val_video_ids": videos[:1], "test_video_ids": videos[1:3]}))
    module, data = small_module(), small_data(path)
    quiet_trainer(fast_dev_run=True).fit(module, data)
    quiet_trainer().test(module, data, verbose=False)
    assert sorted(set(module.scores.example[0].video_id)) == videos[1:3]
    assert seen_videos(data.corpus, module.model.trained_on) == videos[3:]


def test_mistakes_are_named(corpus):
    with pytest.raises(trackb.InputError, match="widht"):
        trackb.SmootherModule(model={"widht": 3})
    with pytest.raises(trackb.InputError, match="TrackDataModule"):
        trackb.SmootherModule(batch_frames=64)
    with pytest.raises(trackb.InputError, match="prior is noisy"):
        quiet_trainer().fit(small_module(prior="noisy"), small_data(corpus, prior="kalman"))
    with pytest.raises(trackb.InputError, match="bf16-mixed"):
        quiet_trainer(precision="bf16-true").fit(small_module(), small_data(corpus))


def test_the_smoother_imports_no_lightning():
    code = "import sys, trackb; trackb.Smoother.load(); sys.exit('lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
