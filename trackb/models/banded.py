"""Differentiable solves of symmetric positive definite pentadiagonal systems, in time linear in their size.

`bands` [G, 3, B, T] holds A[t, t], A[t + 1, t] and A[t + 2, t] of G × B matrices, with zeros where those fall outside
one. Right-hand sides are [G, C, B, T]. Everything is float64: a span of 100 frames makes A's condition number 10⁹.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

OPERATOR = "trackb::solve_banded"  # an operator of its own, so that a compiler or an exporter sees one node
torch.library.define(OPERATOR, "(Tensor bands, Tensor rhs, bool in_bulk) -> Tensor")


class _Choice(threading.local):
    in_bulk = False


_choice = _Choice()


@contextmanager
def in_bulk(wanted: bool = True) -> Iterator[None]:
    """Solve in a compiled loop, on this thread. That is several times as fast as LAPACK, but takes 0.3 s to load."""
    before, _choice.in_bulk = _choice.in_bulk, wanted
    try:
        yield
    finally:
        _choice.in_bulk = before


def is_in_bulk() -> bool:
    """Whether this thread is within `in_bulk`."""
    return _choice.in_bulk


def solve(bands: Tensor, rhs: Tensor) -> Tensor:
    """x [G, C, B, T] such that A x = rhs."""
    return torch.ops.trackb.solve_banded(bands, rhs, _choice.in_bulk)


@torch.library.impl(OPERATOR, "Meta")
def _shape_alone(bands: Tensor, rhs: Tensor, in_bulk: bool) -> Tensor:
    return rhs.new_empty(rhs.shape)


@torch.library.impl(OPERATOR, "default")
def _solve(bands: Tensor, rhs: Tensor, in_bulk: bool) -> Tensor:
    if not bands.is_cpu:
        return cyclic_reduction(bands, rhs, rhs.shape[-1]).contiguous()
    x = np.empty(rhs.shape)
    solve_arrays(bands.detach().contiguous().numpy(), rhs.detach().contiguous().numpy(), in_bulk, x)
    return torch.from_numpy(x)


def solve_arrays(bands: np.ndarray, rhs: np.ndarray, in_bulk: bool, out: np.ndarray) -> None:
    """`solve` on a CPU, where matrices laid end to end are one banded matrix."""
    groups, channels = rhs.shape[:2]
    if not in_bulk:
        from scipy.linalg.lapack import dpbsv

        matrix, columns = bands.transpose(0, 2, 3, 1).reshape(-1, 3), rhs.swapaxes(0, 1).reshape(channels, -1)
        _, x, failed = dpbsv(matrix.T, columns.T, lower=True)
        if not failed:  # as it may with weights that have diverged
            out.swapaxes(0, 1)[:] = x.T.reshape(channels, groups, *rhs.shape[2:])
            return
    from trackb.models.banded_loop import solve_in_loop

    solve_in_loop(*(x.reshape(*x.shape[:2], -1) for x in (bands, rhs, out)))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    bands, _, ctx.in_bulk = inputs
    ctx.save_for_backward(bands, output)


def _gradients(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
    """One more solve with the same matrix."""
    bands, x = context.saved_tensors
    adjoint = torch.ops.trackb.solve_banded(bands, upstream, context.in_bulk)
    beside = [
        pad(torch.addcmul(adjoint[..., k:] * x[..., :-k], adjoint[..., :-k], x[..., k:]).sum(1), (0, k)) for k in (1, 2)
    ]
    return -torch.stack([(adjoint * x).sum(1), *beside], 1), adjoint, None


torch.library.register_autograd(OPERATOR, _gradients, setup_context=_remember)


def cyclic_reduction(bands: Tensor, rhs: Tensor, longest: int) -> Tensor:
    """The solution for an even T of at most `longest`, in 2 log T rounds of operations on whole tensors.

    Over pairs of frames, the system is tridiagonal with blocks of 2 × 2.
    """
    (main, main_next), (first, first_next), (second, second_next) = (
        band.unflatten(-1, (-1, 2)).unbind(-1) for band in bands.unbind(1)
    )
    diagonal, upper = _matrix(main, first, first, main_next), _matrix(second, 0 * second, first_next, second_next)
    x = _reduced(diagonal, upper, rhs.permute(0, 2, 3, 1).unflatten(-2, (-1, 2)), -(-longest // 2))
    return x.flatten(-3, -2).permute(0, 3, 1, 2)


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
