"""Boxes in the form that is cheap to average and differentiate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.columnwise import COLUMNS, to_columns, to_rows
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
    """Boxes as center [..., 3], log dims [..., 3] and a unit quaternion [..., 4]; as columns, if `axis` is -2."""

    center: Tensor
    log_dims: Tensor
    q: Tensor
    axis: int = -1

    @staticmethod
    def from_repr(box_repr: Tensor, axis: int = -1) -> "Pose":
        """Decode box_repr [..., 12]."""
        center, log_dims, rot6d = box_repr.split_with_sizes([3, 3, 6], axis)
        return Pose(center, log_dims, matrix_to_quaternion(rot6d_to_matrix(rot6d, axis), axis=axis), axis)

    @staticmethod
    def from_boxes(boxes: Boxes) -> "Pose":
        """The same boxes."""
        return Pose(boxes.center, boxes.dims.log(), matrix_to_quaternion(boxes.R))

    def to_boxes(self) -> Boxes:
        """The same boxes."""
        return Boxes(self.center, self.log_dims.exp(), quaternion_to_matrix(self.q))

    def to_columns(self) -> "Pose":
        """The same boxes, as columns."""
        return Pose(to_columns(self.center), to_columns(self.log_dims), to_columns(self.q), COLUMNS)

    def to_rows(self, shape: Sequence[int]) -> "Pose":
        """The inverse of `to_columns`, for leading axes of this shape."""
        return Pose(to_rows(self.center, shape), to_rows(self.log_dims, shape), to_rows(self.q, shape))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pose":
        """Apply a function of the leading axes to each part."""
        return Pose(function(self.center), function(self.log_dims), function(self.q), self.axis)

    def where(self, keep: Tensor, other: "Pose") -> "Pose":
        """These where `keep` [..., 1] holds, and `other` elsewhere."""
        center, log_dims = self.center.where(keep, other.center), self.log_dims.where(keep, other.log_dims)
        return Pose(center, log_dims, self.q.where(keep, other.q), self.axis)

    def relabel(self, labelling: Tensor) -> "Pose":
        """The same boxes with their axes renamed by `labelling` [...], an index into the 24."""
        turn = labellings.look_up(labellings.QUATERNIONS.like(self.q), labelling, self.axis)
        log_dims = labellings.reorder(self.log_dims, labelling, self.axis)
        return Pose(self.center, log_dims, quaternion_product(self.q, turn, self.axis), self.axis)

    def turn_to(self, other: "Pose") -> Tensor:
        """`other`'s quaternion in these boxes' axes."""
        return quaternion_product(self.inverse_q, other.q, self.axis)

    def nearest_labelling(self, target: "Pose", symmetries: int = labellings.ALL) -> Tensor:
        """The labelling [...], out of the first `symmetries`, that turns these closest to `target`."""
        return labellings.closeness(self.turn_to(target), symmetries, self.axis).max(self.axis).indices

    @property
    def inverse_q(self) -> Tensor:
        """[..., 4] the turn from the frame's axes to the box's."""
        return quaternion_inverse(self.q, self.axis)

    @property
    def size(self) -> Tensor:
        """[..., 1] the geometric mean of the dims."""
        return self.log_dims.mean(self.axis, keepdim=True).exp()

    @property
    def distance(self) -> Tensor:
        """[..., 1] the range, kept above a third of the size so that a box at the camera can be divided by it."""
        return torch.sqrt(dot(self.center, self.center, self.axis) + 0.1 * self.size.square())
