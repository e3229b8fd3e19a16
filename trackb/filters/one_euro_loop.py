"""The One-Euro recursion, compiled. `one_euro.py` says what it does. Time is in the track's median steps."""

import math

import numpy as np
from numba import njit

RATE_CUTOFF = 0.1  # cycles a frame, for the speed estimate
STEP_GAIN = 0.1  # the most that one keyframe moves the logarithm of the usual step, once there have been a few


@njit(cache=True, error_model="numpy")
def filter_tracks(
    lengths: np.ndarray, dt: np.ndarray, y: np.ndarray, cutoff: float, beta: float, outlier: float, out: np.ndarray
) -> None:
    """Filter N tracks' keyframes y [K, C] into `out`. If C is 4, they are quaternions, whose sign means nothing."""
    width, end = y.shape[1], 0
    rate, step = np.zeros(width), np.zeros(width)
    for length in lengths:
        first, end, usual = end, end + length, math.inf
        for n in range(width):
            out[first, n], rate[n] = y[first, n], 0.0
        for k in range(first + 1, end):
            agreement, size, speed, count = 0.0, 0.0, 0.0, k - first
            for n in range(width):
                agreement += y[k, n] * out[k - 1, n]
            for n in range(width):
                step[n] = (-y[k, n] if width == 4 and agreement < 0 else y[k, n]) - out[k - 1, n]
                size += step[n] ** 2
            size = math.sqrt(size) + 1e-12
            kept = min(1.0, outlier * usual * max(dt[k], 1.0) / size) if count > 2 else 1.0
            usual = size if count == 1 else usual * math.exp(math.copysign(max(STEP_GAIN, 1 / count), size - usual))
            for n in range(width):
                rate[n] += (1 - 1 / (1 + 2 * math.pi * RATE_CUTOFF * dt[k])) * (kept * step[n] / dt[k] - rate[n])
                speed += rate[n] ** 2
            gain = 1 - 1 / (1 + 2 * math.pi * (cutoff + beta * math.sqrt(speed)) * dt[k])
            for n in range(width):  # never slower than a running mean, or the first keyframe would rule
                out[k, n] = out[k - 1, n] + max(gain, 1 / (count + 1)) * kept * step[n]
