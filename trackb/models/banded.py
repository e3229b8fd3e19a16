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

OPERATOR = "trackb::solve_banded"  # an operator of its own, so that a compiler or an exporter sees one node
torch.library.define(OPERATOR, "(Tensor bands, Tensor rhs) -> Tensor")
torch.library.register_fake(OPERATOR, lambda bands, rhs: rhs.new_empty(rhs.shape))


def solve(bands: Tensor, rhs: Tensor) -> Tensor:
    """x [C, ..., T] such that A x = rhs."""
    return torch.ops.trackb.solve_banded(bands, rhs)


@torch.library.impl(OPERATOR, "default")
def _solve(bands: Tensor, rhs: Tensor) -> Tensor:
    if bands.is_cpu:  # end to end, the matrices are one banded matrix, for LAPACK's Cholesky
        matrix, columns = bands.detach().numpy().reshape(3, -1), rhs.detach().numpy().reshape(len(rhs), -1).T
        _, x, failed = lapack.dpbsv(matrix, columns, lower=True)
        if not failed:  # as it may once training diverges
            return torch.from_numpy(x.T.reshape(rhs.shape))
    return cyclic_reduction(bands, rhs, rhs.shape[-1]).contiguous()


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
    """The solution for an even T of at most `longest`, in 2 log T rounds of operations on whole tensors.

    Over pairs of frames, the system is tridiagonal with blocks of 2 × 2.
    """
    (main, main_next), (first, first_next), (second, second_next) = (
        band.unflatten(-1, (-1, 2)).unbind(-1) for band in bands.unbind()
    )
    diagonal, upper = _matrix(main, first, first, main_next), _matrix(second, 0 * second, first_next, second_next)
    y = rhs.permute(*range(1, rhs.ndim), 0).unflatten(-2, (-1, 2))
    x = _reduced(diagonal, upper, y, -(-longest // 2))
    return x.flatten(-3, -2).permute(rhs.ndim - 1, *range(rhs.ndim - 1))


def _reduced(diagonal: Tensor, upper: Tensor, y: Tensor, most: int) -> Tensor:
    """x [..., n, 2, C] for at most `most` blocks: eliminate the odd ones, solve for the even, and substitute back."""
    if most == 1:
        return _product(_inverse(diagonal), y)
    blocks = y.shape[-3]

    def even_and_odd(x: Tensor, spare: Tensor) -> tuple[Tensor, ...]:
        whole = torch.cat([x, spare], -3).narrow(-3, 0, (blocks + 1) // 2 * 2)
        return whole.unflatten(-3, (-1, 2)).unbind(-3)

    diagonal, odd_diagonal = even_and_odd(diagonal, diagonal[..., :1, :, :])  # the spare block is coupled to nothing
    (to_odd, from_odd), (y, odd_y) = (even_and_odd(x, 0 * x[..., :1, :, :]) for x in (upper, y))
    inverse = _inverse(odd_diagonal)
    # x_odd = alone - left x_even - right x_next_even
    left, right, alone = (_product(inverse, x) for x in (to_odd.mT, from_odd, odd_y))
    diagonal = diagonal - _product(to_odd, left) - _product(from_odd.mT, right).roll(1, -3)
    y = y - _product(to_odd, alone) - _product(from_odd.mT, alone).roll(1, -3)
    even = _reduced(diagonal, -_product(to_odd, right), y, -(-most // 2))
    odd = alone - _product(left, even) - _product(right, even.roll(-1, -3))
    return torch.stack([even, odd], -3).flatten(-4, -3).narrow(-3, 0, blocks)


def _matrix(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.stack([a, b, c, d], -1).unflatten(-1, (2, 2))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a b for a [..., 2, 2]. Matrices this small are faster element by element."""
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def _inverse(matrix: Tensor) -> Tensor:
    a, b, c, d = matrix.flatten(-2).unbind(-1)
    return _matrix(d, -b, -c, a) / (a * d - b * c)[..., None, None]
