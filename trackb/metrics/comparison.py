"""Predicted boxes beside true ones."""

from functools import cached_property

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.iou import box_iou
from trackb.geometry.pose import Pose
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import quaternion_angle, quaternion_inverse, quaternion_product, rotate
from trackb.tracks.tracks import Estimate

_CORNERS = Constant(Boxes(torch.zeros(3), torch.ones(3), torch.eye(3)).corners().T.double())  # [3, 8] of a unit cube


def _sides(boxes: Boxes) -> Tensor:
    """[F, 3, 3] each box's three sides, as columns."""
    return boxes.R * boxes.dims[..., None, :]


class Comparison:
    """F predicted boxes beside the true ones, with the quantities that several metrics share.

    `mask` [F] picks the frames that count. `follows` [F] marks frames whose predecessor is the previous frame of the
    same track; by default the frames are one unbroken track. `ranges` [F] is what the center's error is divided by; by
    default the true center's distance from the origin, which is its range in the camera frame.
    """

    def __init__(
        self,
        prediction: Boxes | Estimate,
        truth: Boxes,
        mask: Tensor | None = None,
        follows: Tensor | None = None,
        symmetric: bool = True,
        ranges: Tensor | None = None,
    ) -> None:
        self.estimate = prediction if isinstance(prediction, Estimate) else Estimate(prediction)
        self.boxes, self.true_boxes = self.estimate.boxes.to(torch.float64), truth.to(torch.float64)
        self.pose, self.truth = Pose.from_boxes(self.boxes), Pose.from_boxes(self.true_boxes)
        later = torch.arange(len(truth), device=truth.center.device) > 0
        self.frames = torch.ones_like(later) if mask is None else mask
        self.steps = self.frames & self.frames.roll(1) & later & (True if follows is None else follows)
        self.triples = self.steps & self.steps.roll(1)
        self.symmetric = symmetric
        self.ranges = self.truth.center.norm(dim=-1) if ranges is None else ranges.to(self.truth.center)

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
        return self.distance / self.ranges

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

    @cached_property
    def corner_distance(self) -> Tensor:
        """[F] the mean distance between corners of the same name, in metres."""
        apart = _sides(self.boxes) - _sides(self.true_boxes)
        return (self.offset[..., None] + apart @ _CORNERS.like(apart)).square().sum(-2).sqrt().mean(-1)

    @cached_property
    def nearest_corner_distance(self) -> Tensor:
        """[F] the mean distance from each true corner to the nearest predicted one, in metres.

        In the predicted box's axes, that is the corner in the same octant.
        """
        R = self.boxes.R
        true_corners = (R.mT @ _sides(self.true_boxes)) @ _CORNERS.like(R) - rotate(R.mT, self.offset)[..., None]
        return (true_corners.abs() - self.boxes.dims[..., None] / 2).square().sum(-2).sqrt().mean(-1)
