"""The metrics, as torchmetrics classes. docs/metrics.md defines them.

Each keeps a float64 sum and a count, so it is the same on any number of ranks, and one NaN makes it NaN.
"""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.iou import box_iou
from trackb.geometry.pose import Pose
from trackb.geometry.rotations import (
    norm,
    quaternion_angle,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_rotvec,
)
from trackb.tracks.tracks import Estimate

COVERAGE = 0.9
FLIP_ANGLE = math.radians(120)


class Comparison:
    """F predicted boxes beside the true ones, with the quantities that several metrics share.

    `mask` [F] picks the frames that count. `follows` [F] marks frames whose predecessor is the previous frame of the
    same track; by default the frames are one unbroken track.
    """

    def __init__(
        self,
        prediction: Boxes | Estimate,
        truth: Boxes,
        mask: Tensor | None = None,
        follows: Tensor | None = None,
        symmetric: bool = True,
    ) -> None:
        self.estimate = prediction if isinstance(prediction, Estimate) else Estimate(prediction)
        self.boxes, self.true_boxes = self.estimate.boxes.to(torch.float64), truth.to(torch.float64)
        self.pose, self.truth = Pose.from_boxes(self.boxes), Pose.from_boxes(self.true_boxes)
        later = torch.arange(len(truth), device=truth.center.device) > 0
        self.frames = torch.ones_like(later) if mask is None else mask
        self.steps = self.frames & self.frames.roll(1) & later & (True if follows is None else follows)
        self.triples = self.steps & self.steps.roll(1)
        self.symmetric = symmetric

    def _matched(self, symmetries: int) -> Pose:
        return self.pose.relabel(self.pose.nearest_labelling(self.truth, symmetries)) if self.symmetric else self.pose

    @cached_property
    def relabelled(self) -> Pose:
        """The prediction under the labelling, of all 24, that is closest to the truth."""
        return self._matched(labellings.ALL)

    @cached_property
    def offset(self) -> Tensor:
        """[F, 3] the center's error."""
        return self.pose.center - self.truth.center

    @cached_property
    def distance(self) -> Tensor:
        """[F] in metres."""
        return self.offset.norm(dim=-1)

    @cached_property
    def relative(self) -> Tensor:
        """[F] over the true range."""
        return self.distance / self.truth.center.norm(dim=-1)

    @cached_property
    def angle(self) -> Tensor:
        """[F] in radians, least over the four flips."""
        return quaternion_angle(self._matched(labellings.FLIPS).turn_to(self.truth))

    @cached_property
    def turn(self) -> Tensor:
        """[F, 4] the rotation's error in the camera frame, least over the 24 labellings."""
        return quaternion_product(self.relabelled.q, quaternion_inverse(self.truth.q))

    @cached_property
    def angle24(self) -> Tensor:
        """[F] in radians."""
        return quaternion_angle(self.turn)

    @cached_property
    def iou(self) -> Tensor:
        """[F]."""
        return box_iou(self.boxes, self.true_boxes)


def _step(q: Tensor) -> Tensor:
    return quaternion_product(q, quaternion_inverse(q.roll(1, 0)))


def _bend(x: Tensor) -> Tensor:
    return norm(x - 2 * x.roll(1, 0) + x.roll(2, 0))[:, 0]


def _share(holds: Tensor, of: Tensor) -> Tensor:
    """1 or 0, but NaN where the quantity is."""
    return holds + 0 * of


class BoxMetric(Metric):
    """The mean of a per-frame value. With `symmetric=False`, angles are plain and nothing is relabelled."""

    key: ClassVar[str]  # its name in tables and files
    over: ClassVar[str] = "frames"  # or steps, or triples: the mask of `Comparison` that it is taken over
    higher_is_better, is_differentiable, full_state_update = False, False, False
    total: Tensor
    count: Tensor

    def __init__(self, symmetric: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.symmetric = symmetric
        for state in ("total", "count"):
            self.add_state(state, torch.zeros((), dtype=torch.float64), "sum")

    @staticmethod
    def per_frame(c: Comparison) -> Tensor:
        """[F] the value at each frame."""
        raise NotImplementedError

    def update(
        self,
        prediction: Boxes | Estimate | Comparison,
        truth: Boxes | None = None,
        mask: Tensor | None = None,
        follows: Tensor | None = None,
    ) -> None:
        """Add frames, given as the arguments of `Comparison` or as one that several metrics share."""
        if not isinstance(prediction, Comparison):
            if truth is None:
                raise TypeError("update needs the true boxes")
            prediction = Comparison(prediction, truth, mask, follows, self.symmetric)
        self.add(self.per_frame(prediction), getattr(prediction, self.over))

    def add(self, values: Tensor, counted: Tensor) -> None:
        """Add per-frame values where the mask holds."""
        self.total = self.total + values.where(counted, 0).sum()
        self.count = self.count + counted.sum()

    def summarise(self) -> Tensor:
        """The figure for what this process has added."""
        return self.total / self.count

    def compute(self) -> Tensor:
        return self.summarise()


class EPose(BoxMetric):
    """Relative center error plus the four-flip angle in radians."""

    key = "E_pose"
    per_frame = staticmethod(lambda c: c.relative + c.angle)


class EPose24(BoxMetric):
    """E_pose with the angle least over all 24 labellings."""

    key = "E_pose24"
    per_frame = staticmethod(lambda c: c.relative + c.angle24)


class CenterError(BoxMetric):
    """In metres."""

    key = "E_t"
    per_frame = staticmethod(lambda c: c.distance)


class RelativeCenterError(BoxMetric):
    """Over the true range."""

    key = "E_t_rel"
    per_frame = staticmethod(lambda c: c.relative)


class AngleError(BoxMetric):
    """In degrees, least over the four flips."""

    key = "E_q"
    per_frame = staticmethod(lambda c: c.angle.rad2deg())


class AngleError24(BoxMetric):
    """In degrees, least over the 24 labellings."""

    key = "E_q24"
    per_frame = staticmethod(lambda c: c.angle24.rad2deg())


class DimsError(BoxMetric):
    """The mean absolute log ratio of the dims, under the closest labelling."""

    key = "dims24"
    per_frame = staticmethod(lambda c: (c.relabelled.log_dims - c.truth.log_dims).abs().mean(-1))


class IoU(BoxMetric):
    """Exact oriented 3D intersection over union."""

    key, higher_is_better = "IoU", True
    per_frame = staticmethod(lambda c: c.iou)


class Recall25(BoxMetric):
    """The share of frames with an IoU of 0.25 or more."""

    key, higher_is_better = "recall_25", True
    per_frame = staticmethod(lambda c: _share(c.iou >= 0.25, c.iou))


class Recall50(BoxMetric):
    """The share of frames with an IoU of 0.5 or more."""

    key, higher_is_better = "recall_50", True
    per_frame = staticmethod(lambda c: _share(c.iou >= 0.5, c.iou))


class AccelerationError(BoxMetric):
    """The second difference of the center's error, in millimetres."""

    key, over = "accel_mm", "triples"
    per_frame = staticmethod(lambda c: 1e3 * _bend(c.offset))


class CenterJitter(BoxMetric):
    """The second difference of the center itself, in millimetres."""

    key, over = "jitter_mm", "triples"
    per_frame = staticmethod(lambda c: 1e3 * _bend(c.pose.center))


class RotationJitter(BoxMetric):
    """The second difference of the rotation itself, in degrees, not counting changes of labels."""

    key, over = "jitter_deg", "triples"

    @staticmethod
    def per_frame(c: Comparison) -> Tensor:
        before = c.pose.map(lambda part: part.roll(1, 0))
        now = c.pose.relabel(c.pose.nearest_labelling(before)) if c.symmetric else c.pose
        step = quaternion_to_rotvec(quaternion_product(now.q, quaternion_inverse(before.q)))
        return (step - step.roll(1, 0)).norm(dim=-1).rad2deg()


class FlipRate(BoxMetric):
    """The share of steps that turn by more than 120°."""

    key, over = "flip_rate", "steps"

    @staticmethod
    def per_frame(c: Comparison) -> Tensor:
        angle = quaternion_angle(_step(c.pose.q))
        return _share(angle > FLIP_ANGLE, angle)


class Wobble(BoxMetric):
    """The median change in the rotation's error from one frame to the next, in degrees."""

    key, over = "wobble_deg", "triples"
    per_frame = staticmethod(lambda c: quaternion_angle(_step(c.turn)).rad2deg())
    values: list[Tensor]

    def __init__(self, symmetric: bool = True, **kwargs: Any) -> None:
        super().__init__(symmetric, **kwargs)
        self.add_state("values", [], "cat")

    def add(self, values: Tensor, counted: Tensor) -> None:
        self.values.append(values[counted])

    def summarise(self) -> Tensor:
        values = dim_zero_cat(self.values).cpu().numpy() if len(self.values) else np.empty(0)
        return torch.tensor(np.median(values) if len(values) else math.nan)


def _covered(error: Tensor, bound: Tensor | None) -> Tensor:
    return torch.full_like(error, math.nan) if bound is None else _share(error <= bound, error + bound)


class CenterCoverage(BoxMetric):
    """The share of frames whose true center lies within the predicted 90% bound."""

    key, higher_is_better = "coverage_center", None  # type: ignore[assignment]
    per_frame = staticmethod(lambda c: _covered(c.distance, c.estimate.center_bound))


class AngleCoverage(BoxMetric):
    """The share of frames whose angle, least over the 24 labellings, lies within the predicted 90% bound."""

    key, higher_is_better = "coverage_angle", None  # type: ignore[assignment]
    per_frame = staticmethod(lambda c: _covered(c.angle24, c.estimate.angle_bound))


POSE_METRICS = (EPose, EPose24, CenterError, RelativeCenterError, AngleError, AngleError24, DimsError)
ALL_METRICS = (
    *POSE_METRICS, IoU, Recall25, Recall50, AccelerationError, CenterJitter, RotationJitter, Wobble, FlipRate,
    CenterCoverage, AngleCoverage,
)  # fmt: skip


class Calibration(Metric):
    """[2] the logs of the factors that would make the center and angle bounds cover nine frames in ten."""

    full_state_update = False
    BINS, SPAN = 2000, 10.0  # a histogram of log(error / bound), because histograms add across ranks
    counts: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", torch.zeros(2, self.BINS, dtype=torch.long), "sum")

    def update(self, c: Comparison) -> None:
        if c.estimate.center_bound is not None and c.estimate.angle_bound is not None:
            excess = torch.stack([c.distance / c.estimate.center_bound, c.angle24 / c.estimate.angle_bound]).log()
            bins = ((excess.nan_to_num(0) / self.SPAN + 0.5) * self.BINS).clamp(0, self.BINS - 1).long()
            self.counts.scatter_add_(1, bins, c.frames.long().expand(2, -1))

    def compute(self) -> Tensor:
        running = self.counts.cumsum(1)
        bins = (running < COVERAGE * running[:, -1:]).sum(1) + 1
        return ((bins / self.BINS - 0.5) * self.SPAN).where(running[:, -1] > 0, 0)
