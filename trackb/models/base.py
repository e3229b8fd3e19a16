"""What a model is to the rest of the project."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from trackb import models
from trackb.batching.batch import Batch
from trackb.config import ModelConfig, Prior
from trackb.errors import InputError
from trackb.geometry.pose import Pose
from trackb.geometry.rotations import norm
from trackb.tracks.tracks import Tracks

FAR = 1000  # sizes from the origin, beyond which a track is taken to be in map coordinates


@dataclass(frozen=True)
class Prediction:
    """A model's answer for each cell [B, T] of a batch."""

    pose: Pose
    earlier: list[Pose] = field(default_factory=list)  # estimates on the way, which are trained too
    log_bounds: Tensor | None = None  # [B, T, 2] the 90% bounds on the center (metres) and the angle (radians)
    order_logits: Tensor | None = None  # [B, T, 6] the axis order that the ground truth would give the box


class TrackModel(nn.Module):
    """Subclass this as `Model` in a new module of `trackb.models`, write `forward`, and name the module in a config."""

    label_free = False  # whether `prepare` replaces the input's labels, so that the loss must ignore them
    overlap = 1 / 2  # the share of a window that the next one covers again, on a long track
    replayable = False  # whether `forward` never branches on its tensors' values, so that it can be recorded
    log_calibration: Tensor

    def __init__(self, config: ModelConfig, prior: Prior, symmetric: bool = True, vocabulary: Sequence[str] = ()):
        super().__init__()
        self.config, self.prior, self.symmetric, self.vocabulary = config, prior, symmetric, list(vocabulary)
        self.bf16 = False
        self.trained_on: set[int] = set()  # int64 digests of what these weights or their ancestors trained on
        self.rts: dict[str, Any] | None = None  # the settings of the rts that was its Kalman box in training, if any
        self.register_buffer("log_calibration", torch.zeros(2))  # added to `log_bounds`; set by validation

    def know_categories(self, usual: Tensor) -> None:
        """Hear of the training videos' `shapes.Usual` dims: in row 0 of all objects, and then of each category."""

    def prepare(self, tracks: Tracks) -> Tracks:
        """Work that is done once a track, before batching. Afterwards `noisy` is the box to refine.

        A model that relabels the boxes leaves in `extras["labelling"]` what turns each back into the input's.
        """
        origin = self.origin(tracks)
        tracks = tracks.changed(extrinsics=None, frame_index=None, extras={} if origin is None else {"origin": origin})
        if self.prior == "noisy":
            return tracks.changed(kalman=None, kalman_valid=None)
        if self.prior == "both":
            return tracks
        if tracks.kalman is None:
            raise InputError(
                "This model refines the Kalman box, and the input has none. Make the kalman_* columns with "
                "`trackb smooth --method rts`, or use a model trained on the noisy prior."
            )
        return tracks.changed(noisy=tracks.kalman)

    def origin(self, tracks: Tracks) -> Tensor | None:
        """[F, 3] the point to measure from, in a window that opens at each frame; None keeps the input's origin.

        float32 cannot resolve map coordinates, so by default a far track is put ten sizes before a camera.
        """
        boxes = tracks.noisy
        far = norm(boxes.center)[:, 0] > FAR * boxes.dims.amax(-1).clamp_min(1)
        if not far.any():
            return None
        anchor = boxes[tracks.neighbours(tracks.measured)[0][tracks.starts]]
        origin = anchor.center - 10 * anchor.dims.amax(-1, keepdim=True) * torch.tensor([0, 0, 1])
        return origin.where(~tracks.any(~far & tracks.measured)[:, None], 0)[tracks.track]

    def forward(self, batch: Batch) -> Prediction:
        """Refine the boxes. Frames of one track may be mixed freely; other videos and padding must have no effect."""
        raise NotImplementedError

    def network_precision(self) -> torch.autocast:
        """Wrap the network, and never the geometry, in this."""
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16 and self.training, cache_enabled=False)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.log_calibration.device


def build_model(
    config: ModelConfig, prior: Prior, symmetric: bool = True, vocabulary: Sequence[str] = ()
) -> TrackModel:
    """A new model of the kind that `config.name` names."""
    modules = [module.name for module in pkgutil.iter_modules(models.__path__)]

    def model_in(name: str) -> type[TrackModel] | None:
        return getattr(import_module(f"{models.__name__}.{name}"), "Model", None)

    kind = model_in(config.name) if config.name in modules else None
    if kind is None:
        raise InputError(f"No model is called {config.name!r}. --model.name can be {[*filter(model_in, modules)]}.")
    return kind(config, prior, symmetric, vocabulary)
