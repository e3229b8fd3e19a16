"""The ways in which a row can spell a rotation. NaN passes through each, as a miss."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from trackb.formats.conventions import RADIANS
from trackb.formats.grids.grid import Column
from trackb.geometry import rotations

LENGTH_TOLERANCE = 0.05  # a quaternion further than this from unit length is left for the checks to refuse
_BLOCK_ROWS = 2**13


def _in_blocks(convert: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """A million rows convert several times faster in blocks whose intermediates fit the processor's cache."""
    return torch.cat([convert(block) for block in rows.split(_BLOCK_ROWS)])


@dataclass(frozen=True)
class Turn(ABC):
    """Some columns that hold the rotation from a box's axes to the file's."""

    columns: Sequence[Column]

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def decode(self, values: np.ndarray) -> Tensor:
        """[n, 3, 3] from the columns' values."""

    @abstractmethod
    def encode(self, R: Tensor, old: np.ndarray) -> np.ndarray:
        """The columns' values. Where a rotation has several spellings, it gets the one that is most like `old`."""


class Matrix(Turn):
    """Nine entries, row by row."""

    def __str__(self) -> str:
        return "a matrix, row by row"

    def decode(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values).reshape(-1, 3, 3)

    def encode(self, R: Tensor, old: np.ndarray) -> np.ndarray:
        return R.flatten(1).numpy()


class Quaternion(Turn):
    """The columns of w, x, y and z. Four zeros are a miss."""

    def __str__(self) -> str:
        return "a quaternion's w, x, y, z"

    def decode(self, values: np.ndarray) -> Tensor:
        q = torch.from_numpy(values)
        length = q.norm(dim=-1, keepdim=True)
        divisor = length.where((length - 1).abs() < LENGTH_TOLERANCE, 1).where(length > 0, torch.nan)
        return _in_blocks(rotations.quaternion_to_matrix, q / divisor)

    def encode(self, R: Tensor, old: np.ndarray) -> np.ndarray:
        return rotations.same_hemisphere(_in_blocks(rotations.matrix_to_quaternion, R), torch.from_numpy(old)).numpy()


@dataclass(frozen=True)
class RotationVector(Turn):
    """Axis times angle: OpenCV's rvec, and Vicon's helical angles."""

    unit: str = "rad"

    def __str__(self) -> str:
        return f"a rotation vector, {self.unit}"

    def decode(self, values: np.ndarray) -> Tensor:
        return _in_blocks(rotations.rotvec_to_matrix, torch.from_numpy(values * RADIANS[self.unit]))

    def encode(self, R: Tensor, old: np.ndarray) -> np.ndarray:
        return _in_blocks(rotations.matrix_to_rotvec, R).numpy() / RADIANS[self.unit]


@dataclass(frozen=True)
class Euler(Turn):
    """Turns about the columns' `axes`, multiplied in `order`: "zyx" is R = Rz Ry Rx. One that is absent is zero."""

    axes: str
    order: str
    unit: str = "rad"

    def __str__(self) -> str:
        if len(self.order) == 1:
            return f"{self.unit} about {self.axes}"
        return f"{self.unit} about {', '.join(self.axes)}; R = {' '.join(f'R{axis}' for axis in self.order)}"

    def decode(self, values: np.ndarray) -> Tensor:
        angles = dict(zip(self.axes, values.T * RADIANS[self.unit]))
        steps = [np.outer(angles[axis], np.eye(3)["xyz".index(axis)]) for axis in self.order if axis in angles]
        turns = [rotations.rotvec_to_quaternion(torch.from_numpy(step)) for step in steps]
        return _in_blocks(rotations.quaternion_to_matrix, reduce(rotations.quaternion_product, turns))

    def encode(self, R: Tensor, old: np.ndarray) -> np.ndarray:
        old = np.nan_to_num(old) * RADIANS[self.unit]
        angles = self._nearest_turn(R) if len(self.order) == 1 else self._angles(R)
        past_half = np.abs(old).max(0, initial=0) > np.pi + 1e-3  # such a column counts to a full turn, or on past it
        angles = np.where(past_half, old + wrapped(angles - old), angles)
        one_turn = past_half & ((old >= 0) & (old <= 2 * np.pi)).all(0)
        return np.where(one_turn, angles % (2 * np.pi), angles) / RADIANS[self.unit]

    def _nearest_turn(self, R: Tensor) -> np.ndarray:
        i, j = (("xyz".index(self.order) + step) % 3 for step in (1, 2))
        return torch.atan2(R[:, j, i] - R[:, i, j], R[:, i, i] + R[:, j, j]).numpy()[:, None]

    def _angles(self, R: Tensor) -> np.ndarray:
        from scipy.spatial.transform import Rotation  # slow to import, and only these files need it

        q = _in_blocks(rotations.matrix_to_quaternion, R).numpy()
        known, angles = np.isfinite(q).all(-1), np.full((len(q), 3), np.nan)
        with warnings.catch_warnings(action="ignore"):  # at gimbal lock, any of the answers will do
            angles[known] = Rotation.from_quat(q[known], scalar_first=True).as_euler(self.order.upper())
        if len(self.axes) == 2:  # of a rotation's two sets of angles, take the one whose absent angle is near zero
            absent = next(place for place, axis in enumerate(self.order) if axis not in self.axes)
            other = wrapped(np.pi + angles * [1, -1, 1])
            angles = np.where((np.abs(other) < np.abs(angles))[:, [absent]], other, angles)
        return angles[:, [self.order.index(axis) for axis in self.axes]]


def yaw(column: Column, axis: str, unit: str = "rad") -> Euler:
    """A turn about one axis."""
    return Euler([column], axis, axis, unit)


def three_angles(columns: Sequence[Column], form: str, unit: str) -> Turn:
    """Columns for x, y and z in the form that `--angles` names."""
    return RotationVector(columns, unit) if form == "rvec" else Euler(columns, "xyz", form, unit)


def wrapped(radians: np.ndarray) -> np.ndarray:
    """The same angles, from -π to π."""
    return (radians + np.pi) % (2 * np.pi) - np.pi
