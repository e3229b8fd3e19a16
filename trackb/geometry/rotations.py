"""Rotations as matrices [..., 3, 3], unit quaternions [..., 4] (w, x, y, z), rotation vectors and rot6d.

Leading axes are free and broadcast. Values and gradients are finite at angles of 0 and π. The bilinear maps are
products with constant tables, which takes two kernels where the textbook formula takes dozens.

Components are on the last axis. With `axis=-2` they are on the one before, as in [..., 4, N] and [..., 3, 3, N]; see
`trackb.geometry.columnwise`.
"""

from itertools import permutations

import torch
from torch import Tensor

from trackb.geometry.precision import Constant


def _hamilton_table() -> Tensor:
    """[4, 4, 4]: the coefficient of a_i b_j in component k of the product a b."""
    table = torch.zeros(4, 4, 4, dtype=torch.float64)
    for i in range(4):
        table[i, i, 0] = -1
        table[0, i, i] = table[i, 0, i] = 1
    for i, j, k in permutations((1, 2, 3)):
        table[i, j, k] = (j - i) * (k - j) * (k - i) / 2
    return table


_HAMILTON = _hamilton_table()
_CONJUGATE = Constant(torch.tensor([1.0, -1, -1, -1], dtype=torch.float64))
_PRODUCT = Constant(_HAMILTON.reshape(16, 4))
# The coefficient of q_a q_b in entry (i, j) of the matrix of v -> q v q*.
_SANDWICH = torch.einsum("ajk,kbi,b->abij", _HAMILTON, _HAMILTON, _CONJUGATE.value)[..., 1:, 1:]
_TO_MATRIX = Constant(((_SANDWICH + _SANDWICH.transpose(0, 1)) / 2).reshape(16, 9))
_FROM_MATRIX = Constant(_TO_MATRIX.value.T / 2)
_HALF_IDENTITY = Constant(torch.eye(4, dtype=torch.float64).flatten() / 2)
_DIAGONAL = Constant(torch.eye(16, dtype=torch.float64)[:, ::5].contiguous())


def dot(a: Tensor, b: Tensor, axis: int = -1) -> Tensor:
    """The inner product [..., 1]."""
    return (a * b).sum(axis, keepdim=True)


def norm(v: Tensor, axis: int = -1) -> Tensor:
    """The length [..., 1], never zero, so that it can be divided by and differentiated."""
    return dot(v, v, axis).clamp_min(1e-30).sqrt()


def normalize(v: Tensor, axis: int = -1) -> Tensor:
    """`v` at unit length. Zero stays zero."""
    return v / norm(v, axis)


def rotate(R: Tensor, v: Tensor, axis: int = -1) -> Tensor:
    """R v for matrices [..., 3, 3] and vectors [..., 3]."""
    return (R * v.unsqueeze(axis - 1)).sum(axis)


def rotate_back(R: Tensor, v: Tensor, axis: int = -1) -> Tensor:
    """Rᵀ v."""
    return (R * v.unsqueeze(axis)).sum(axis - 1)


def linear_map(x: Tensor, table: Tensor, axis: int = -1) -> Tensor:
    """[..., outputs] from x [..., inputs] and a table [inputs, outputs]."""
    return x @ table if axis == -1 else table.T @ x


def _along(constant: Constant, x: Tensor, axis: int) -> Tensor:
    return constant.like(x) if axis == -1 else constant.like(x)[:, None]


def _outer(a: Tensor, b: Tensor, axis: int) -> Tensor:
    return (a.unsqueeze(axis) * b.unsqueeze(axis - 1)).flatten(axis - 1, axis)


def quaternion_product(a: Tensor, b: Tensor, axis: int = -1) -> Tensor:
    """The rotation b followed by a, as in the matrix product A B."""
    return linear_map(_outer(a, b, axis), _PRODUCT.like(a), axis)


def quaternion_inverse(q: Tensor, axis: int = -1) -> Tensor:
    """The inverse of a unit quaternion."""
    return q * _along(_CONJUGATE, q, axis)


def same_hemisphere(q: Tensor, reference: Tensor, axis: int = -1) -> Tensor:
    """q or -q, whichever is nearer to `reference`. Only then may quaternions be averaged."""
    return q * torch.where(dot(q.detach(), reference.detach(), axis) < 0, -1.0, 1.0)


def quaternion_to_matrix(q: Tensor, axis: int = -1) -> Tensor:
    """The matrix of a unit quaternion."""
    return linear_map(_outer(q, q, axis), _TO_MATRIX.like(q), axis).unflatten(axis, (3, 3))


def matrix_to_quaternion(R: Tensor, squarings: int = 0, axis: int = -1) -> Tensor:
    """The unit quaternion of a rotation, with its largest component positive.

    For a weighted mean of rotations, `squarings` steps of power iteration lead to the nearest rotation.
    """
    # Twice q qᵀ. Its largest eigenvalue lies between a half and two, so squaring neither vanishes nor overflows.
    outer = linear_map(R.flatten(axis - 1, axis), _FROM_MATRIX.like(R), axis) + _along(_HALF_IDENTITY, R, axis)
    outer = outer.unflatten(axis, (4, 4))
    for _ in range(squarings):
        outer = (outer.unsqueeze(axis) * outer.unsqueeze(axis - 2)).sum(axis - 1)
    diagonal = linear_map(outer.detach().flatten(axis - 1, axis), _DIAGONAL.like(R), axis)
    largest = diagonal.max(axis, keepdim=True).indices.expand_as(diagonal)
    return normalize(outer.gather(axis - 1, largest.unsqueeze(axis - 1)).squeeze(axis - 1), axis)


def rotvec_to_quaternion(rotvec: Tensor, axis: int = -1) -> Tensor:
    """Axis times angle to a unit quaternion."""
    angle = norm(rotvec, axis)
    half = angle / 2
    return torch.cat([half.cos(), rotvec * (half.sin() / angle)], axis)


def quaternion_to_rotvec(q: Tensor, axis: int = -1) -> Tensor:
    """Axis times angle, with the angle in [0, π]. At π the sign is arbitrary."""
    w, xyz = q.split_with_sizes([1, 3], axis)
    sine = norm(xyz, axis)
    scale = 2 * torch.atan2(sine, w.abs()) / sine
    return xyz * torch.where(w < 0, -scale, scale)


def rotvec_to_matrix(rotvec: Tensor) -> Tensor:
    """The exponential map."""
    return quaternion_to_matrix(rotvec_to_quaternion(rotvec))


def matrix_to_rotvec(R: Tensor) -> Tensor:
    """The logarithm map."""
    return quaternion_to_rotvec(matrix_to_quaternion(R))


def matrix_to_rot6d(R: Tensor) -> Tensor:
    """The first two rows [..., 6]."""
    return R[..., :2, :].flatten(-2)


def rot6d_to_matrix(rot6d: Tensor, axis: int = -1) -> Tensor:
    """Gram-Schmidt on two rows; the third is their cross product. Ill defined where they are parallel."""
    first, second = rot6d.split_with_sizes([3, 3], axis)
    x = normalize(first, axis)
    z = normalize(torch.linalg.cross(x, second, dim=axis), axis)
    return torch.stack([x, torch.linalg.cross(z, x, dim=axis), z], axis - 1)


def quaternion_angle(q: Tensor, axis: int = -1) -> Tensor:
    """How far a quaternion turns [...], in [0, π]."""
    w, xyz = q.split_with_sizes([1, 3], axis)
    return 2 * torch.atan2(norm(xyz, axis), w.abs()).squeeze(axis)


def angle_between(A: Tensor, B: Tensor) -> Tensor:
    """The geodesic angle [...] between two matrices, in [0, π]."""
    return quaternion_angle(matrix_to_quaternion(A.mT @ B))


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """The quaternion `fraction` [..., 1] of the shorter way from a to b."""
    step = quaternion_to_rotvec(quaternion_product(quaternion_inverse(a), b))
    return quaternion_product(a, rotvec_to_quaternion(fraction * step))
