"""The marginal likelihood of a track's keyframes under many spans at once, by a compiled Kalman filter.

A keyframe is constant-rate motion, plus white jitter, plus a wander: an error that fades like exp(-t / memory).
Variances are in units of the jitter's, which the caller profiles out.
"""

import numpy as np
from numba import njit

_DIFFUSE = 1e8  # the variance of the first rate


@njit(cache=True, fastmath=True, error_model="numpy")
def innovations(
    lengths: np.ndarray,
    dt: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    density: np.ndarray,
    level: float,
    memory: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Filter N tracks' keyframes y [K, 3] under each `density` [S] of acceleration, with a wander of variance `level`.

    Returns the sums of the innovations' log variances [N, S] and of their normalised squares [N, 3, S].
    """
    count, end = len(density), 0
    logs, squares = np.zeros((len(lengths), count)), np.zeros((len(lengths), 3, count))
    # The state is the value x, its rate v and the wander e; the three axes share one covariance.
    x, v, e = np.zeros((3, count)), np.zeros((3, count)), np.zeros((3, count))
    xx, xv, xe, vv, ve, ee, product = np.zeros((7, count))
    for n in range(len(lengths)):
        first, end = end, end + lengths[n]
        for s in range(count if end > first else 0):
            xx[s], xv[s], xe[s], vv[s], ve[s], ee[s] = 1 / weight[first] + level, 0.0, -level, _DIFFUSE, 0.0, level
            product[s] = 1.0
            for axis in range(3):
                x[axis, s], v[axis, s], e[axis, s] = y[first, axis], 0.0, 0.0
        for k in range(first + 1, end):
            h, kept, noise = dt[k], np.exp(-dt[k] / memory), 1 / weight[k]
            for s in range(count):
                q = density[s] * h
                Pxx = xx[s] + h * (2 * xv[s] + h * (vv[s] + q / 3))
                Pxv, Pvv = xv[s] + h * (vv[s] + q / 2), vv[s] + q
                Pxe, Pve, Pee = kept * (xe[s] + h * ve[s]), kept * ve[s], level + kept**2 * (ee[s] - level)
                cx, cv, ce = Pxx + Pxe, Pxv + Pve, Pxe + Pee  # covariances with the measurement
                variance = max(cx + ce, 0.0) + noise  # rounding can leave less than nothing after a clock jump
                for axis in range(3):
                    value, wander = x[axis, s] + h * v[axis, s], kept * e[axis, s]
                    pull = (y[k, axis] - value - wander) / variance
                    x[axis, s], v[axis, s], e[axis, s] = value + cx * pull, v[axis, s] + cv * pull, wander + ce * pull
                    squares[n, axis, s] += pull**2 * variance
                xx[s], xv[s], xe[s] = Pxx - cx * cx / variance, Pxv - cx * cv / variance, Pxe - cx * ce / variance
                vv[s], ve[s], ee[s] = Pvv - cv * cv / variance, Pve - cv * ce / variance, Pee - ce * ce / variance
                product[s] *= variance
            if (k - first) % 8 == 0 or k == end - 1:  # logarithms would take most of the time
                for s in range(count):
                    logs[n, s], product[s] = logs[n, s] + np.log(product[s]), 1.0
    return logs, squares
