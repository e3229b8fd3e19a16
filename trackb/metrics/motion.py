"""The error in how a box moves from frame to frame."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.utilities import dim_zero_cat

from trackb.geometry.pose import Pose
from trackb.geometry.rotations import (
    norm,
    quaternion_angle,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    quaternion_to_rotvec,
    rotate,
)
from trackb.metrics.base import BoxMetric, share
from trackb.metrics.comparison import Comparison

FLIP_ANGLE = math.radians(120)


def _previous(pose: Pose) -> Pose:
    return pose.map(lambda part: part.roll(1, 0))


def _step(q: Tensor) -> Tensor:
    return quaternion_product(q, quaternion_inverse(q.roll(1, 0)))


def _bend(x: Tensor) -> Tensor:
    return norm(x - 2 * x.roll(1, 0) + x.roll(2, 0))[:, 0]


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
        before = _previous(c.pose)
        now = c.pose.relabel(c.pose.nearest_labelling(before)) if c.symmetric else c.pose
        step = quaternion_to_rotvec(quaternion_product(now.q, quaternion_inverse(before.q)))
        return (step - step.roll(1, 0)).norm(dim=-1).rad2deg()


class FlipRate(BoxMetric):
    """The share of steps that turn by more than 120°."""

    key, over = "flip_rate", "steps"

    @staticmethod
    def per_frame(c: Comparison) -> Tensor:
        angle = quaternion_angle(_step(c.pose.q))
        return share(angle > FLIP_ANGLE, angle)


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


def _stride(pose: Pose) -> Tensor:
    """[F, 3] the center's step since the previous frame, in the axes that the box had then."""
    before = _previous(pose)
    return rotate(quaternion_to_matrix(before.q).mT, pose.center - before.center)


class RelativeTranslationError(BoxMetric):
    """The translation of the relative pose error over one frame, in millimetres."""

    key, over = "rpe_mm", "steps"
    per_frame = staticmethod(lambda c: 1e3 * (_stride(c.relabelled) - _stride(c.truth)).norm(dim=-1))


class RelativeRotationError(BoxMetric):
    """The angle of the relative pose error over one frame, in degrees, not counting changes of labels."""

    key, over = "rpe_deg", "steps"

    @staticmethod
    def per_frame(c: Comparison) -> Tensor:
        true_step = _previous(c.truth).turn_to(c.truth)
        expected = Pose(c.pose.center, c.pose.log_dims, quaternion_product(c.relabelled.q.roll(1, 0), true_step))
        now = c.pose.relabel(c.pose.nearest_labelling(expected)) if c.symmetric else c.pose
        return quaternion_angle(now.turn_to(expected)).rad2deg()
