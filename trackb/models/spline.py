"""The default smoother: the staged model with the spline head."""

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.geometry.rotations import norm
from trackb.models.coordinates import SENSOR_RANGE
from trackb.models.groups import width
from trackb.models.scene import SceneCues, SceneSums
from trackb.models.spline_head import BiasControls, EstimateCues, Fast, Slow, SplineHead
from trackb.models.staged import StagedModel
from trackb.models.survey import SurveyCues
from trackb.models.timeline import Timeline
from trackb.tracks.outliers import wild
from trackb.tracks.tracks import Tracks

OUTLIER_BURST = 10  # frames for which a box must stay far off to count as far


class Model(StagedModel):
    """Smoothing splines through label-aligned keyframes, steered by a transformer."""

    cue_width = width(SurveyCues, EstimateCues, SceneCues)
    fast_width, slow_width = width(Fast), width(Slow, BiasControls)
    longest_period, trusts_labels = 5000, True
    overlap, replayable = 1 / 8, True

    def prepare(self, tracks: Tracks) -> Tracks:
        """Wild keyframes count as misses."""
        return super().prepare(tracks.changed(measured=tracks.measured & ~wild(tracks)))

    def origin(self, tracks: Tracks) -> Tensor | None:
        """A window that opens far from any sensor is moved to just out of a sensor's range, wherever it was."""
        boxes = tracks.noisy
        beyond = 1.5 * SENSOR_RANGE * boxes.dims.log().mean(-1, keepdim=True).exp()
        far = norm(boxes.center) > beyond
        if not far.any():
            return None
        keyframe, last = tracks.neighbours(tracks.measured)[1], (tracks.starts + tracks.lengths - 1)[tracks.track]
        later = keyframe[(keyframe + OUTLIER_BURST).minimum(last)]
        return (boxes.center - beyond * torch.tensor([0, 0, 1]))[keyframe].where(far[keyframe] & far[later], 0)

    def head(self, batch: Batch, timeline: Timeline, scene: SceneSums | None) -> SplineHead:
        arbitrary_labels = self.symmetric and self.naming is not None
        return SplineHead(batch, timeline, scene, realign=arbitrary_labels, open_bias=bool(self.config.open_bias))
