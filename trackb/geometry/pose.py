"""Boxes in the form that is cheap to average and differentiate."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import (
    dot,
    matrix_to_quaternion,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    rot6d_to_matrix,
)


@dataclass(frozen=True)
class Pose:
    """Boxes as center [..., 3], log dims [..., 3] and a unit quaternion [..., 4]."""

    center: Tensor
    log_dims: Tensor
    q: Tensor

    @staticmethod
    def from_repr(box_repr: Tensor) -> "Pose":
        """Decode box_repr [..., 12]."""
        return Pose(box_repr[..., :3], box_repr[..., 3:6], matrix_to_quaternion(rot6d_to_matrix(box_repr[..., 6:])))

    @staticmethod
    def from_boxes(boxes: Boxes) -> "Pose":
        """The same boxes."""
        return Pose(boxes.center, boxes.dims.log(), matrix_to_quaternion(boxes.R))

    def to_boxes(self) -> Boxes:
        """The same boxes."""
        return Boxes(self.center, self.log_dims.exp(), quaternion_to_matrix(self.q))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pose":
        """Apply a function of the leading axes to each part."""
        return Pose(function(self.center), function(self.log_dims), function(self.q))

    def where(self, keep: Tensor, other: "Pose") -> "Pose":
        """These where `keep` [..., 1] holds, and `other` elsewhere."""
        center, log_dims = self.center.where(keep, other.center), self.log_dims.where(keep, other.log_dims)
        return Pose(center, log_dims, self.q.where(keep, other.q))

    def relabel(self, labelling: Tensor) -> "Pose":
        """The same boxes with their axes renamed by `labelling` [...], an index into the 24."""
        q = quaternion_product(self.q, labellings.QUATERNIONS.like(self.q)[labelling])
        return Pose(self.center, labellings.reorder(self.log_dims, labelling), q)

    def turn_to(self, other: "Pose") -> Tensor:
        """`other`'s quaternion in these boxes' axes."""
        return quaternion_product(self.inverse_q, other.q)

    def nearest_labelling(self, target: "Pose", symmetries: int = labellings.ALL) -> Tensor:
        """The labelling [...], out of the first `symmetries`, that turns these closest to `target`."""
        return (self.turn_to(target) @ labellings.QUATERNIONS.like(self.q)[:symmetries].T).abs().argmax(-1)

    @property
    def inverse_q(self) -> Tensor:
        """[..., 4] the turn from the frame's axes to the box's."""
        return quaternion_inverse(self.q)

    @property
    def size(self) -> Tensor:
        """[..., 1] the geometric mean of the dims."""
        return self.log_dims.mean(-1, keepdim=True).exp()

    @property
    def distance(self) -> Tensor:
        """[..., 1] the range, kept above a third of the size so that a box at the camera can be divided by it."""
        return torch.sqrt(dot(self.center, self.center) + 0.1 * self.size.square())
