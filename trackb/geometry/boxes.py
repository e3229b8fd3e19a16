"""Oriented 3D boxes, and the 12 numbers that stand for one in a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import (
    matrix_to_quaternion,
    matrix_to_rot6d,
    quaternion_to_matrix,
    rot6d_to_matrix,
    rotate,
    slerp,
)

PARTS = ("center", "dims", "R")
_CORNERS = Constant(torch.tensor(list(product((-0.5, 0.5), repeat=3)), dtype=torch.float64))


@dataclass(frozen=True)
class Boxes:
    """Boxes with any leading axes: center [..., 3] and full extents [..., 3] in metres, R [..., 3, 3] box to camera."""

    center: Tensor
    dims: Tensor
    R: Tensor

    @staticmethod
    def from_repr(box_repr: Tensor) -> "Boxes":
        """Decode box_repr [..., 12]."""
        return Boxes(box_repr[..., :3], box_repr[..., 3:6].exp(), rot6d_to_matrix(box_repr[..., 6:]))

    def to_repr(self) -> Tensor:
        """box_repr [..., 12]: center, log dims, and the first two rows of R."""
        return torch.cat([self.center, self.dims.log(), matrix_to_rot6d(self.R)], -1)

    @staticmethod
    def cat(many: Sequence["Boxes"]) -> "Boxes":
        """Join along the first axis."""
        return Boxes(*(torch.cat([getattr(boxes, part) for boxes in many]) for part in PARTS))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Boxes":
        """Apply a function of the leading axes to each part."""
        return Boxes(function(self.center), function(self.dims), function(self.R))

    def __getitem__(self, index: Any) -> "Boxes":
        return self.map(lambda part: part[index])

    def take(self, places: Tensor) -> "Boxes":
        """As `self[places]` for positions [K] from zero, and several times as fast."""
        return self.map(lambda part: part.index_select(0, places))

    def assign(self, index: Any, other: "Boxes") -> None:
        """Overwrite some of these boxes in place."""
        self.center[index], self.dims[index], self.R[index] = other.center, other.dims, other.R

    def __len__(self) -> int:
        return len(self.center)

    def to(self, *args: Any) -> "Boxes":
        """As `Tensor.to`."""
        return self.map(lambda part: part.to(*args))

    def where(self, keep: Tensor, other: "Boxes") -> "Boxes":
        """These boxes where `keep` [...] holds, and `other` elsewhere."""
        keep = keep[..., None]
        center, dims = self.center.where(keep, other.center), self.dims.where(keep, other.dims)
        return Boxes(center, dims, self.R.where(keep[..., None], other.R))

    def only(self, keep: Tensor) -> "Boxes":
        """These boxes where `keep` [...] holds, and NaN elsewhere."""
        return self.where(keep, self.map(lambda part: part * torch.nan))

    def relabel(self, labelling: Tensor) -> "Boxes":
        """The same boxes with their axes renamed by `labelling` [...], an index into the 24."""
        turn = labellings.look_up(labellings.MATRICES.like(self.R).flatten(1), labelling).view(*labelling.shape, 3, 3)
        return Boxes(self.center, labellings.reorder(self.dims, labelling), self.R @ turn)

    def labelled_like(self, R: Tensor, symmetries: int = labellings.ALL) -> "Boxes":
        """The same boxes, each under the labelling that brings it closest to R."""
        return self.relabel(labellings.nearest_labelling(self.R, R, symmetries))

    def transform(self, T_new_old: Tensor) -> "Boxes":
        """The boxes in another frame, given the rigid transform [..., 4, 4] into it."""
        turn = T_new_old[..., :3, :3]
        return Boxes(rotate(turn, self.center) + T_new_old[..., :3, 3], self.dims, turn @ self.R)

    def blend(self, other: "Boxes", fraction: Tensor) -> "Boxes":
        """The boxes `fraction` [...] of the way to `other`, which must be labelled alike."""
        fraction = fraction[..., None].to(self.center)
        q = slerp(matrix_to_quaternion(self.R), matrix_to_quaternion(other.R), fraction)
        dims = self.dims * (other.dims / self.dims) ** fraction
        return Boxes(self.center.lerp(other.center, fraction), dims, quaternion_to_matrix(q))

    def corners(self) -> Tensor:
        """[..., 8, 3]. Bits 2, 1 and 0 of a corner's index are its side along x, y and z."""
        return self.center[..., None, :] + (_CORNERS.like(self.dims) * self.dims[..., None, :]) @ self.R.mT


def invert_transform(T: Tensor) -> Tensor:
    """The inverse of rigid transforms [..., 4, 4]."""
    return rigid_transform(T[..., :3, :3].mT, -rotate(T[..., :3, :3].mT, T[..., :3, 3]))


def rigid_transform(R: Tensor, t: Tensor) -> Tensor:
    """[..., 4, 4] from a rotation [..., 3, 3] and a translation [..., 3]."""
    T = R.new_zeros(*R.shape[:-2], 4, 4)
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = R, t, 1
    return T
