"""Small inputs for tests."""

import json

import datasets
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from trackb.cli import main
from trackb.commands.train import configure
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Tracks


def config_for(name, corpus, *options):
    return configure(["--config", name, f"--data.path={corpus}", "--init_from=null", *options])


def lively(model):
    """An untrained model whose zero-initialised layers have been given something to say."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter += 0.02 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def clean_motion(frames=60, rate=10.0, size=1.0, spin=0.3, growth=0.0, start_ns=0):
    """The arguments of `Smoother.smooth` for a box that glides, sways and spins, with no noise."""
    t = np.arange(frames) / rate
    center = size * np.c_[np.sin(0.7 * t), 0.3 * np.cos(0.4 * t), 6 + np.sin(0.3 * t)]
    dims = size * np.array([1.0, 0.5, 0.7]) * np.exp(growth * np.sin(0.8 * t))[:, None]
    R = (Rotation.from_rotvec(spin * t[:, None] * [0.28, 0.96, 0]) * Rotation.from_rotvec([0.1, 0.4, 0])).as_matrix()
    return {"timestamps_ns": start_ns + np.round(t * 1e9).astype(np.int64), "center": center, "dims": dims, "R": R}


def with_noise(track, seed=0, level=0.05):
    rng, frames = np.random.default_rng(seed), len(track["center"])
    return track | {
        "center": track["center"] + level * track["dims"].max() * rng.normal(size=(frames, 3)),
        "dims": track["dims"] * np.exp(level * rng.normal(size=(frames, 3))),
        "R": Rotation.from_rotvec(level * rng.normal(size=(frames, 3))).as_matrix() @ track["R"],
    }


def boxes_of(track):
    track = track if isinstance(track, dict) else vars(track)
    return Boxes(*(torch.as_tensor(track[part]) for part in ("center", "dims", "R")))


def tracks_of(*many, video="v"):
    return Tracks(
        video_id=[video] * len(many),
        object_id=[str(number) for number in range(len(many))],
        category=["box"] * len(many),
        lengths=torch.tensor([len(track["center"]) for track in many]),
        timestamps_ns=torch.cat([torch.as_tensor(track["timestamps_ns"]) for track in many]),
        measured=torch.cat([torch.as_tensor(x.get("measured_mask", [True] * len(x["center"]))) for x in many]),
        noisy=Boxes.cat([boxes_of(track) for track in many]),
    )


def rows_of(corpus):
    return datasets.load_from_disk(str(corpus)).to_list()


def save_rows(rows, folder, validation=None, features=None):
    datasets.Dataset.from_list(rows, features=features).save_to_disk(str(folder))
    if validation is not None:
        (folder / "val_video_ids.json").write_text(json.dumps({"val_video_ids": validation}))
    return folder


def run(*arguments):
    """A command, in this process."""
    main([str(argument) for argument in arguments])


def refusal(*arguments):
    """The message with which a command refuses."""
    with pytest.raises(SystemExit) as stopped:
        run(*arguments)
    assert str(stopped.value).startswith("error: ")
    return str(stopped.value)
