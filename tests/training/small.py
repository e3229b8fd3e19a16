"""A model that trains in moments, and ways to look at its run."""

import csv

import lightning
import torch

import trackb
from trackb.models.checkpoint import read_checkpoint

MODEL = {"width": 24, "layers": 2}
SMALL = ["--config=both", "--init_from=null", "--trainer.accelerator=cpu", "--data.batch_frames=256"]
SMALL += [f"--model.{key}={value}" for key, value in MODEL.items()]


def small_module(**settings):
    return trackb.SmootherModule(**{"init_from": None, "model": MODEL} | settings)


def small_data(corpus, **settings):
    return trackb.TrackDataModule(corpus, **{"batch_frames": 256} | settings)


def quiet_trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(**quiet | {"accelerator": "cpu", "num_sanity_val_steps": 0} | options)


def history(folder):
    rows = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    return [{key: float(value) for key, value in row.items() if key != "frames_per_second"} for row in rows]


def assert_same_run(a, b):
    for name in ("last.ckpt", "best.ckpt"):
        torch.testing.assert_close(*(read_checkpoint(x / name)["state_dict"] for x in (a, b)), rtol=0, atol=0)
    assert history(a) == history(b)
