"""The Kalman/RTS estimate under a constant-rate model, from one banded solve over all tracks.

The RTS recursion and this solve minimise the same quadratic; the solve has no Python loop over time.
"""

import numpy as np
import torch
from scipy.linalg import solveh_banded
from torch import Tensor


def process_noise(dt: Tensor) -> Tensor:
    """[..., 2, 2] the covariance that white acceleration of unit density adds to (value, rate) in `dt`."""
    return torch.stack([dt**3 / 3, dt**2 / 2, dt**2 / 2, dt], -1).unflatten(-1, (2, 2))


class ConstantRate:
    """The prior on F frames whose steps are `dt` [F] (from the frame before), linked where `continues` holds.

    Time is in units in which the acceleration's density is one. `stillness`, a number or [F, C], is the precision
    of a pseudo-measurement that each rate is zero.
    """

    def __init__(self, dt: Tensor, continues: Tensor, stillness: Tensor | float) -> None:
        # The floor keeps the system definite in float64 when frames nearly coincide.
        (a, b), (_, c) = (process_noise(dt) + 1e-10 * torch.eye(2)).permute(1, 2, 0)
        scale = continues / (a * c - b * b)
        # The inverse covariance of a step's residual (x - x_before - dt v_before, v - v_before) ...
        self.xx, self.xv, vv = (c * scale).numpy(), (-b * scale).numpy(), (a * scale).numpy()
        # ... and what it makes of v_before.
        self.x_carried, self.v_carried = self.xx * dt.numpy() + self.xv, self.xv * dt.numpy() + vv
        self.rate = vv + _next(self.x_carried * dt.numpy() + self.v_carried)
        self.stillness = np.atleast_2d(np.asarray(stillness))
        self._bands: dict[int, np.ndarray] = {}

    def _unturned(self, size: int) -> np.ndarray:
        """The bands of all that depends on neither weights nor turns, which reweighting need not build again."""
        if size not in self._bands:
            bands = self._bands[size] = np.zeros((len(self.xx), 2 * size, 4 * size))
            values, rates = bands[:, :size], bands[:, size:]
            values[..., 0] = (self.xx + _next(self.xx))[:, None]
            values[..., size] = self.xv[:, None]
            rates[..., 0] = self.rate[:, None] + self.stillness
            rates[..., size] = -_next(self.x_carried)[:, None]
            rates[..., 2 * size] = -_next(self.v_carried)[:, None]
        return self._bands[size]

    def information(self, precision: Tensor, turn: Tensor | None = None) -> np.ndarray:
        """The information matrix, as LAPACK's lower bands, over each frame's C values and then its C rates.

        The values are measured with `precision` [F, C, C]. `turn` [F, C, C] rotates them from the frame before.
        """
        size, weights = precision.shape[1], precision.numpy()
        bands = self._unturned(size).copy()  # [frame, column, distance below the diagonal]
        turned = None if turn is None else _next(turn.numpy())
        # What ties a value to this frame's rate, to the next value and to the next rate.
        ties = list(enumerate((_next(self.x_carried), -_next(self.xx), -_next(self.xv)), 1))
        for column in range(size):
            for row in range(column, size):
                bands[:, column, row - column] += weights[:, row, column]
            for block, tie in ties:
                if turned is None:
                    bands[:, column, block * size] += tie
                    continue
                for row in range(size):
                    bands[:, column, block * size + row - column] += tie * turned[:, row, column]
        return bands.reshape(-1, 4 * size).T

    def smooth(self, y: Tensor, precision: Tensor) -> Tensor:
        """The smoothed values [F, C] of measurements y [F, C] with precision [F, 1] in every channel."""
        target = np.zeros((2 * len(y), y.shape[1]), order="F")
        target[::2] = (y * precision).numpy()
        return torch.from_numpy(_solve(self.information(precision[..., None]), target)[::2].copy())

    def smooth_coupled(
        self, y: Tensor, precision: Tensor, turn: Tensor | None = None, advance: Tensor | None = None
    ) -> Tensor:
        """As `smooth`, with precision matrices [F, C, C].

        With `turn` and `advance` [F, C], y is the error of a nominal rotation that takes that step from the frame
        before, as a matrix and as a vector, and the result is its Gauss-Newton correction.
        """
        target = np.zeros((len(y), 2, y.shape[1]))
        target[:, 0] = (precision * y[:, None]).sum(-1).numpy()
        if advance is not None:
            step = advance.numpy()  # `turn` leaves its own axis unchanged, so it drops out here
            target[:, 0] += _next(self.xx[:, None] * step) - self.xx[:, None] * step
            target[:, 1] += _next(self.x_carried[:, None] * step) - self.xv[:, None] * step
        solved = _solve(self.information(precision, turn), target.ravel())
        return torch.from_numpy(solved.reshape(target.shape)[:, 0].copy())

    def variances(self, precision: Tensor) -> Tensor:
        """[F, C] the variance of the smoothed values. This inverts the whole matrix, so give it one short track."""
        bands = self.information(precision)
        return torch.from_numpy(
            _solve(bands, np.eye(bands.shape[1])).diagonal().reshape(len(precision), 2, -1)[:, 0].copy()
        )


def _next(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x[1:], x[:1]])  # the first frame has no link, so what wraps round counts for nothing


def _solve(bands: np.ndarray, target: np.ndarray) -> np.ndarray:
    return solveh_banded(bands[: bands.shape[1]], target, overwrite_ab=True, lower=True, check_finite=False)
