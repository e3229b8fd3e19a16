"""The metrics of a model on held-out videos, beside those of the Kalman and noisy boxes."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from trackb.metrics import POSE_METRICS, AccelerationError, Calibration, Comparison
from trackb.models.base import TrackModel
from trackb.models.inference import Inference
from trackb.tracks.tracks import Estimate, Tracks
from trackb.tracks.viewpoint import Viewpoint
from trackb.training.loaders import Shard

METHODS = ("model", "kalman", "noisy")
METRICS = (*POSE_METRICS, AccelerationError)
MONITOR = "E_pose/model"


class _Ready:
    """The work on some tracks that does not depend on the weights."""

    def __init__(self, model: TrackModel, tracks: Tracks, viewpoint: Viewpoint) -> None:
        assert tracks.gt is not None
        self.inference, self.gt = Inference(model, tracks), tracks.gt.to(model.device)
        self.scored, self.follows = tracks.scored.to(model.device), tracks.follows.to(model.device)
        self.symmetric, self.ranges = model.symmetric, viewpoint.ranges(tracks).to(model.device)
        boxes = {"kalman": tracks.kalman, "noisy": tracks.noisy}
        self.baselines = {
            name: self.compare(Estimate(x.to(model.device))) for name, x in boxes.items() if x is not None
        }

    def compare(self, estimate: Estimate) -> Comparison:
        return Comparison(estimate, self.gt, self.scored, self.follows, self.symmetric, self.ranges)


class Scores(nn.Module):
    """torchmetrics objects for each method, which add up over shards and ranks."""

    def __init__(self) -> None:
        super().__init__()
        self.metrics = nn.ModuleDict({method: nn.ModuleList(kind() for kind in METRICS) for method in METHODS})
        self.calibration = Calibration()
        self.example: tuple[Tracks, Estimate] | None = None  # the latest shard, for plots

    def update(self, model: TrackModel, shard: Shard, viewpoint: Viewpoint) -> None:
        """Smooth whole tracks, as `evaluate` does, and add their frames."""
        if shard.tracks is None:
            return
        ready = shard.cache = shard.cache or _Ready(model, shard.tracks, viewpoint)
        estimate = ready.inference.run(calibrated=False)
        comparisons = {"model": ready.compare(estimate)} | ready.baselines
        for method, comparison in comparisons.items():
            for metric in self._of(method):
                metric.update(comparison)
        self.calibration.update(comparisons["model"])
        self.example = shard.tracks, estimate

    def _of(self, method: str) -> list[Any]:
        return list(self.metrics[method].children())

    def collect(self) -> tuple[dict[str, float], Tensor]:
        """The scores, by names such as `E_pose/model`, and the bounds' calibration. This starts the sums afresh."""
        metrics = {f"{metric.key}/{method}": metric for method in METHODS for metric in self._of(method)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The ``compute`` method")  # a rank may have had no videos
            scores = dict(zip(metrics, torch.stack([metric.compute() for metric in metrics.values()]).tolist()))
            calibration = self.calibration.compute()
        with torch.inference_mode(False):  # or `fit` could not add to the sums after `validate`
            for metric in (*metrics.values(), self.calibration):
                metric.reset()
        has_kalman = math.isfinite(scores["E_pose/kalman"])
        return {key: value for key, value in scores.items() if has_kalman or not key.endswith("kalman")}, calibration
