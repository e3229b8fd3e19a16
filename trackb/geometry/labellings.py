"""The 24 ways to name a box's axes.

Labelling g turns (R, dims) into (R G_g, dims[ORDERS[g]]), which is the same box. Index g is 4 × order + flip:
g // 4 says which of six axis orders it has, the first four are the 180° flips, and 0 changes nothing.
"""

from itertools import permutations, product

import torch
from torch import Tensor

from trackb.geometry.precision import Constant
from trackb.geometry.rotations import linear_map, matrix_to_quaternion

AXIS_ORDERS = 6
PLAIN, FLIPS, ALL = 1, 4, 24  # how many leading labellings count as the same pose

_SIGNED = torch.stack(
    [
        torch.eye(3, dtype=torch.float64)[:, list(order)] * torch.tensor(signs)
        for order in permutations(range(3))
        for signs in product((1, -1), repeat=3)
    ]
)
MATRICES = Constant(_SIGNED[torch.linalg.det(_SIGNED) > 0])  # [24, 3, 3]
QUATERNIONS = Constant(matrix_to_quaternion(MATRICES.value))  # [24, 4]
ORDERS = Constant(MATRICES.value.abs().argmax(-2))  # [24, 3]
_EACH_ORDER = Constant(ORDERS.value[::FLIPS].flatten())


def nearest_labelling(R: Tensor, target: Tensor, symmetries: int = ALL) -> Tensor:
    """The index [...] of the labelling, out of the first `symmetries`, that brings R closest to `target`."""
    return ((R.mT @ target).flatten(-2) @ MATRICES.like(R)[:symmetries].flatten(-2).T).argmax(-1)


def look_up(table: Tensor, labelling: Tensor, axis: int = -1) -> Tensor:
    """Each labelling's row of a table [24, C], as [..., C] or, with `axis=-2`, as columns [C, N]."""
    return torch.embedding(table, labelling) if axis == -1 else table.T.contiguous().index_select(1, labelling)


def reorder(per_axis: Tensor, labelling: Tensor, axis: int = -1) -> Tensor:
    """Values that belong to the box's axes [..., 3], such as dims, under a labelling [...]."""
    return per_axis.gather(axis, look_up(ORDERS.like(per_axis), labelling, axis).expand_as(per_axis))


def in_each_order(per_axis: Tensor, axis: int = -1) -> Tensor:
    """[..., 6, 3] such values [..., 3] in each of the axis orders."""
    return per_axis.index_select(axis, _EACH_ORDER.like(per_axis)).unflatten(axis, (AXIS_ORDERS, 3))


INVERSE = nearest_labelling(MATRICES.value, torch.eye(3, dtype=torch.float64))  # [24]
COMPOSE = nearest_labelling(torch.eye(3, dtype=torch.float64), MATRICES.value[:, None] @ MATRICES.value)  # a then b


def closeness(turn: Tensor, symmetries: int = ALL, axis: int = -1) -> Tensor:
    """[..., symmetries] the cosine of half the angle that each labelling leaves of a `turn` [..., 4]."""
    return linear_map(turn, QUATERNIONS.like(turn)[:symmetries].T, axis).abs()


def mismatch(
    turn: Tensor, log_dims: Tensor, target_log_dims: Tensor, dims_weight: Tensor | float = 1.0, axis: int = -1
) -> Tensor:
    """[..., 24] how far a box is from a target under each labelling: the angle plus the mean log-dims difference.

    `turn` [..., 4] is the target's quaternion in the box's own axes.
    """
    angle = 2 * closeness(turn, ALL, axis).clamp_max(1).acos()
    shape = (in_each_order(log_dims, axis) - target_log_dims.unsqueeze(axis - 1)).abs().sum(axis) * (dims_weight / 3)
    return (angle.unflatten(axis, (AXIS_ORDERS, FLIPS)) + shape.unsqueeze(axis)).flatten(axis - 1, axis)
