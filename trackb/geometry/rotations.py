"""Rotations as matrices [..., 3, 3], unit quaternions [..., 4] (w, x, y, z), rotation vectors and rot6d.

Leading axes are free and broadcast. Values and gradients are finite at angles of 0 and π. The bilinear maps are
products with constant tables, which takes two kernels where the textbook formula takes dozens.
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
_IDENTITY4 = Constant(torch.eye(4, dtype=torch.float64).flatten())


def norm(v: Tensor) -> Tensor:
    """Length along the last axis [..., 1], never zero, so that it can be divided by and differentiated."""
    return torch.linalg.vector_norm(v, dim=-1, keepdim=True).clamp_min(1e-15)


def normalize(v: Tensor) -> Tensor:
    """`v` at unit length. Zero stays zero."""
    return v / norm(v)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Inner product along the last axis [..., 1]."""
    return (a * b).sum(-1, keepdim=True)


def rotate(R: Tensor, v: Tensor) -> Tensor:
    """R v for matrices [..., 3, 3] and vectors [..., 3]."""
    return (R * v.unsqueeze(-2)).sum(-1)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2)


def quaternion_product(a: Tensor, b: Tensor) -> Tensor:
    """The rotation b followed by a, as in the matrix product A B."""
    return _outer(a, b) @ _PRODUCT.like(a)


def quaternion_inverse(q: Tensor) -> Tensor:
    """The inverse of a unit quaternion."""
    return q * _CONJUGATE.like(q)


def same_hemisphere(q: Tensor, reference: Tensor) -> Tensor:
    """q or -q, whichever is nearer to `reference`. Only then may quaternions be averaged."""
    return torch.where(dot(q, reference) < 0, -q, q)


def quaternion_to_matrix(q: Tensor) -> Tensor:
    """The matrix of a unit quaternion."""
    return (_outer(q, q) @ _TO_MATRIX.like(q)).unflatten(-1, (3, 3))


def matrix_to_quaternion(R: Tensor, squarings: int = 0) -> Tensor:
    """The unit quaternion of a rotation, with its largest component positive.

    For a weighted mean of rotations, `squarings` steps of power iteration lead to the nearest rotation.
    """
    # Twice q qᵀ. Its largest eigenvalue lies between a half and two, so squaring neither vanishes nor overflows.
    outer = (R.flatten(-2) @ _TO_MATRIX.like(R).T + _IDENTITY4.like(R)).unflatten(-1, (4, 4)) / 2
    for _ in range(squarings):
        outer = outer @ outer
    largest = outer.flatten(-2)[..., ::5].argmax(-1)
    return normalize(outer.gather(-2, largest[..., None, None].expand(*largest.shape, 1, 4)).squeeze(-2))


def rotvec_to_quaternion(rotvec: Tensor) -> Tensor:
    """Axis times angle to a unit quaternion."""
    angle = norm(rotvec)
    half = angle / 2
    return torch.cat([half.cos(), rotvec * (half.sin() / angle)], -1)


def quaternion_to_rotvec(q: Tensor) -> Tensor:
    """Axis times angle, with the angle in [0, π]. At π the sign is arbitrary."""
    w, xyz = q[..., :1], q[..., 1:]
    sine = norm(xyz)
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


def rot6d_to_matrix(rot6d: Tensor) -> Tensor:
    """Gram-Schmidt on two rows; the third is their cross product. Ill defined where they are parallel."""
    x = normalize(rot6d[..., :3])
    z = normalize(torch.linalg.cross(x, rot6d[..., 3:]))
    return torch.stack([x, torch.linalg.cross(z, x), z], -2)


def quaternion_angle(q: Tensor) -> Tensor:
    """How far a quaternion turns [...], in [0, π]."""
    return 2 * torch.atan2(norm(q[..., 1:]).squeeze(-1), q[..., 0].abs())


def angle_between(A: Tensor, B: Tensor) -> Tensor:
    """The geodesic angle [...] between two matrices, in [0, π]."""
    return quaternion_angle(matrix_to_quaternion(A.mT @ B))


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """The quaternion `fraction` [..., 1] of the shorter way from a to b."""
    step = quaternion_to_rotvec(quaternion_product(quaternion_inverse(a), b))
    return quaternion_product(a, rotvec_to_quaternion(fraction * step))
