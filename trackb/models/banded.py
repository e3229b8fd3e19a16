"""Differentiable solves of symmetric positive definite pentadiagonal systems, in time linear in their size.

`bands` [3, ..., T] holds A[t, t], A[t + 1, t] and A[t + 2, t], with zeros where those fall outside the matrix.
Right-hand sides are [C, ..., T], and share the matrices. Everything is float64: a span of 100 frames makes A's
condition number 10⁹.
"""

from typing import Any

import torch
from scipy.linalg import lapack
from torch import Tensor
from torch.nn.functional import pad

from trackb.geometry.precision import Constant

_IDENTITY = Constant(torch.eye(2))
OPERATOR = "trackb::solve_banded"  # an operator of its own, so that a compiler or an exporter sees one node
torch.library.define(OPERATOR, "(Tensor bands, Tensor rhs) -> Tensor")
torch.library.register_fake(OPERATOR, lambda bands, rhs: rhs.new_empty(rhs.shape))


def solve(bands: Tensor, rhs: Tensor) -> Tensor:
    """x [C, ..., T] such that A x = rhs."""
    return torch.ops.trackb.solve_banded(bands, rhs)


@torch.library.impl(OPERATOR, "default")
def _solve(bands: Tensor, rhs: Tensor) -> Tensor:
    if not bands.is_cpu:
        return cyclic_reduction(bands, rhs, rhs.shape[-1]).contiguous()
    # End to end, the matrices are one banded matrix, for LAPACK's Cholesky.
    _, x, _ = lapack.dpbsv(
        bands.detach().numpy().reshape(3, -1), rhs.detach().numpy().reshape(len(rhs), -1).T, lower=True
    )
    return torch.from_numpy(x.T.reshape(rhs.shape))


def _gradients(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
    """One more solve with the same matrix."""
    bands, x = context.saved_tensors
    adjoint = solve(bands, upstream)
    beside = [
        pad(torch.addcmul(adjoint[..., k:] * x[..., :-k], adjoint[..., :-k], x[..., k:]).sum(0), (0, k)) for k in (1, 2)
    ]
    return -torch.stack([(adjoint * x).sum(0), *beside]), adjoint


torch.library.register_autograd(
    OPERATOR,
    _gradients,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0], output),
)


def cyclic_reduction(bands: Tensor, rhs: Tensor, longest: int) -> Tensor:
    """The solution for an even T of at most `longest`, in log T rounds of operations on whole tensors.

    Over pairs of frames the system is block tridiagonal: each pair's two equations read L x_before + x + U x_after = y.
    Each round substitutes the neighbours' equations, which doubles the distance to "before" and "after".
    """
    (main, main_next), (first, first_next), (second, second_next) = (
        x.unflatten(-1, (-1, 2)).unbind(-1) for x in bands.unbind()
    )
    upper = _matrix(second, 0 * second, first_next, second_next)  # [..., T / 2, 2, 2]
    y = rhs.permute(*range(1, rhs.ndim), 0).unflatten(-2, (-1, 2))
    lower, upper, y = _divided(_matrix(main, first, first, main_next), upper.mT.roll(1, -3), upper, y)
    pair, identity, stride = torch.arange(main.shape[-1], device=rhs.device), _IDENTITY.like(rhs), 1
    while 2 * stride < longest:
        # Past either end the coupling is zero, so any equation may stand in.
        before, after = (pair - stride).clamp_min(0), (pair + stride).minimum(pair[-1])
        LL, LU, Ly = (_product(lower, x.index_select(-3, before)) for x in (lower, upper, y))
        UL, UU, Uy = (_product(upper, x.index_select(-3, after)) for x in (lower, upper, y))
        (lower, upper, y), stride = _divided(identity - LU - UL, -LL, -UU, y - Ly - Uy), 2 * stride
    return y.flatten(-3, -2).permute(rhs.ndim - 1, *range(rhs.ndim - 1))


def _matrix(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.stack([a, b, c, d], -1).unflatten(-1, (2, 2))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a b for a [..., 2, 2]. Matrices this small are faster element by element."""
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def _divided(divisor: Tensor, *matrices: Tensor) -> list[Tensor]:
    """Each matrix, times the inverse of `divisor` [..., 2, 2] on its left."""
    a, b, c, d = divisor.flatten(-2).unbind(-1)
    inverse = _matrix(d, -b, -c, a) / (a * d - b * c)[..., None, None]
    return [_product(inverse, x) for x in matrices]
