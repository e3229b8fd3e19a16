"""The functions of `rotations` for column vectors: N vectors are [..., C, N], and N matrices [..., 3, 3, N].

A CPU works along the last axis many numbers at a time, so this is several times faster than [N, 3] or [N, 4].
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from trackb.geometry import rotations

COLUMNS = -2  # the axis that holds the components

dot = partial(rotations.dot, axis=COLUMNS)
norm = partial(rotations.norm, axis=COLUMNS)
normalize = partial(rotations.normalize, axis=COLUMNS)
rotate = partial(rotations.rotate, axis=COLUMNS)
rotate_back = partial(rotations.rotate_back, axis=COLUMNS)
quaternion_product = partial(rotations.quaternion_product, axis=COLUMNS)
quaternion_inverse = partial(rotations.quaternion_inverse, axis=COLUMNS)
quaternion_angle = partial(rotations.quaternion_angle, axis=COLUMNS)
same_hemisphere = partial(rotations.same_hemisphere, axis=COLUMNS)
quaternion_to_matrix = partial(rotations.quaternion_to_matrix, axis=COLUMNS)
matrix_to_quaternion = partial(rotations.matrix_to_quaternion, axis=COLUMNS)
quaternion_to_rotvec = partial(rotations.quaternion_to_rotvec, axis=COLUMNS)
rotvec_to_quaternion = partial(rotations.rotvec_to_quaternion, axis=COLUMNS)


def to_columns(x: Tensor) -> Tensor:
    """[C, N] from [..., C]."""
    return x.flatten(0, -2).T[None].contiguous()[0]  # torch copies a matrix of two axes by a slower route


def to_rows(x: Tensor, shape: Sequence[int]) -> Tensor:
    """[*shape, C] from [C, N], without a copy."""
    return x.T.view(*shape, x.shape[0])
