"""The unscented filter's recursion, compiled. `ukf.py` says what it does.

Time is in the track's median steps. A value is a position [3] or a quaternion [4]; a rate, an error and a correction
are 3-vectors in the outer frame. The covariance [6, 6] is over the value's error and then the rate's.
"""

import math

import numpy as np
from numba import njit

GATE = 16.27  # chi-squared with three degrees of freedom, at 99.9%
MEMORY = 0.6  # how much of the summed corrections lasts a keyframe
WARM_UP = 6  # keyframes before the process noise adapts
WINDOW, NOISE_WINDOW = 50, 40  # keyframes over which the process and the measurement noise are estimated
WIDEST_SPIN = 0.25  # the variance of a first angular rate, in radians a frame; a wider one could lock on an alias
SPREAD = 0.1  # of the sigma points, in deviations; small, so that a wide attitude prior does not wrap round
TINY = 1e-18  # a variance that stands for none

compiled = njit(cache=True, error_model="numpy")
# The quaternion algebra of geometry/rotations.py, which is for tensors, cannot be called from compiled code.
Vector = tuple[float, float, float]
Value = tuple[float, float, float, float]  # a position leaves the last at zero


@compiled
def _product(a: Value, b: Value) -> Value:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


@compiled
def _move(attitude: bool, value: Value, x: float, y: float, z: float) -> Value:
    if not attitude:
        return value[0] + x, value[1] + y, value[2] + z, 0.0
    angle = math.sqrt(x * x + y * y + z * z) + 1e-300
    scale = math.sin(angle / 2) / angle
    return _product((math.cos(angle / 2), scale * x, scale * y, scale * z), value)


@compiled
def _difference(attitude: bool, a: Value, b: Value) -> Vector:
    if not attitude:
        return a[0] - b[0], a[1] - b[1], a[2] - b[2]
    w, x, y, z = _product(a, (b[0], -b[1], -b[2], -b[3]))
    sine = math.sqrt(x * x + y * y + z * z) + 1e-300
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w)
    return scale * x, scale * y, scale * z


@compiled
def _predict(attitude: bool, value: Value, rate: np.ndarray, P: np.ndarray, dt: float, root: np.ndarray) -> Value:
    """The unscented transform through constant-rate motion, about the moved mean. `root` is scratch space."""
    for column in range(6):  # Cholesky
        for row in range(column, 6):
            rest = P[row, column]
            for n in range(column):
                rest -= root[row, n] * root[column, n]
            if row == column:
                root[row, column] = math.sqrt(max(rest, 1e-12 * P[row, row]) + 1e-300)
            else:
                root[row, column] = rest / root[column, column]
    mean = _move(attitude, value, rate[0] * dt, rate[1] * dt, rate[2] * dt)
    P.fill(0.0)
    for column in range(6):
        for sign in (SPREAD, -SPREAD):
            u, v, w = sign * root[3, column], sign * root[4, column], sign * root[5, column]
            point = _move(attitude, value, sign * root[0, column], sign * root[1, column], sign * root[2, column])
            point = _move(attitude, point, (rate[0] + u) * dt, (rate[1] + v) * dt, (rate[2] + w) * dt)
            error = (*_difference(attitude, point, mean), u, v, w)
            for i in range(6):
                for j in range(6):
                    P[i, j] += error[i] * error[j] * (0.5 / SPREAD**2)
    return mean


@compiled
def _update(
    P: np.ndarray,
    innovation: np.ndarray,
    axes: np.ndarray,
    noise: np.ndarray,
    correction: np.ndarray,
    shrink: np.ndarray,
) -> float:
    """Work out the correction [6] and what P would shrink by, for an innovation along `axes`, one axis at a time.

    Returns the innovation's squared Mahalanobis length.
    """
    correction.fill(0.0)
    shrink.fill(0.0)
    length, cross = 0.0, np.zeros(6)
    for axis in range(3):
        cross.fill(0.0)
        variance, surprise = noise[axis], innovation[axis]
        for n in range(3):
            for i in range(6):
                cross[i] += (P[i, n] - shrink[i, n]) * axes[axis, n]
        for n in range(3):
            variance += axes[axis, n] * cross[n]
            surprise -= axes[axis, n] * correction[n]
        variance = max(variance, noise[axis])
        length += surprise**2 / variance
        for i in range(6):
            correction[i] += cross[i] * (surprise / variance)
            for j in range(6):
                shrink[i, j] += cross[i] * cross[j] * (1 / variance)
    return length


@compiled
def _asnc(memory: np.ndarray, density: float, dt: float, correction: np.ndarray, shrink: np.ndarray, n: int) -> float:
    """The density on axis n, by weighted least squares on how far its corrections (x, v) exceed their covariance.

    Corrections are summed with a fading memory first. One alone says so little of Q that the estimate wanders.
    """
    x, v, xx, xv, vv, top, bottom = memory
    x, v = MEMORY * x + correction[n], MEMORY * v + correction[n + 3]
    xx, xv, vv = MEMORY**2 * xx + shrink[n, n], MEMORY**2 * xv + shrink[n, n + 3], MEMORY**2 * vv + shrink[n + 3, n + 3]
    top, bottom = top * (1 - 1 / WINDOW), bottom * (1 - 1 / WINDOW)  # the two sides of the normal equation
    for unit, excess, variance in (
        (dt**3 / 3, x * x - xx, 2 * xx * xx),
        (dt**2 / 2, x * v - xv, xx * vv + xv * xv),
        (dt, v * v - vv, 2 * vv * vv),
    ):
        weight = unit / (variance + 1e-200)
        top, bottom = top + weight * (density * unit + excess * (1 - MEMORY**2)), bottom + weight * unit
    for place, kept in enumerate((x, v, xx, xv, vv, top, bottom)):
        memory[place] = kept
    return min(max(top / bottom, density / 1.2), density * 2)


@compiled
def _add_process_noise(P: np.ndarray, density: np.ndarray, dt: float) -> None:
    for n in range(3):
        P[n, n] += density[n] * dt**3 / 3
        P[n, n + 3] = P[n + 3, n] = P[n, n + 3] + density[n] * dt**2 / 2
        P[n + 3, n + 3] += density[n] * dt


@compiled
def _hear(noise: np.ndarray, P: np.ndarray, axes: np.ndarray, change: np.ndarray, gain: float, most: float) -> None:
    """Rescale the measurement noise, or ASNC would blame the motion for a noisy spell.

    A lag is alike from one keyframe to the next and noise is not, so this goes by the `change` in the innovation. One
    keyframe counts as no more than `most` times the expected variance.
    """
    for n in range(3):
        expected = noise[n]
        for i in range(3):
            for j in range(3):
                expected += axes[n, i] * P[i, j] * axes[n, j]
        ratio = min(change[n] ** 2 / (2 * expected), most)
        noise[n] = max(noise[n] * (1 + gain * (ratio - 1)), TINY)


@compiled
def _first_covariance(P: np.ndarray, axes: np.ndarray, noise: np.ndarray, rate_variance: float) -> None:
    P.fill(0.0)
    for n in range(3):
        P[n + 3, n + 3] = rate_variance
        for i in range(3):
            for j in range(3):
                P[i, j] += axes[n, i] * noise[n] * axes[n, j]


@compiled
def filter_tracks(
    attitude: bool, lengths: np.ndarray, dt: np.ndarray, y: np.ndarray, axes: np.ndarray, first_noise: np.ndarray,
    span: float, pace: float, leeway: float, patience: float,
    values: np.ndarray, rates: np.ndarray, covariances: np.ndarray, densities: np.ndarray, misses: np.ndarray,
) -> None:  # fmt: skip
    """Filter keyframes y [K, 4], with independent errors along the rows of `axes` [K, 3, 3], into the last five."""
    P, root, shrink = np.zeros((6, 6)), np.zeros((6, 6)), np.zeros((6, 6))
    rate, noise, density, innovation, change = np.zeros(3), np.zeros(3), np.zeros(3), np.zeros(3), np.zeros(3)
    correction, memory, end = np.zeros(6), np.zeros((3, 7)), 0
    for track in range(len(lengths)):
        first, end, level = end, end + lengths[track], first_noise[track] + TINY
        noise.fill(level)
        density.fill(level / span**4)
        innovation.fill(0.0)
        value, heard = (0.0, 0.0, 0.0, 0.0), 0
        age, run, doubt = 0, 0, 0.0  # keyframes used; rejected in a row that agree; rejected, less half of those used
        for k in range(first, end):
            z, lost, length = (y[k, 0], y[k, 1], y[k, 2], y[k, 3]), k == first, 0.0
            if k > first:
                value = _predict(attitude, value, rate, P, dt[k], root)
                _add_process_noise(P, density, dt[k])
                miss, changed = _difference(attitude, z, value), 0.0
                for n in range(3):
                    along = axes[k, n, 0] * miss[0] + axes[k, n, 1] * miss[1] + axes[k, n, 2] * miss[2]
                    change[n], innovation[n] = along - innovation[n], along
                    length, changed = length + along**2, changed + change[n] ** 2
                used = _update(P, innovation, axes[k], noise, correction, shrink) < GATE
                if age > 2:  # value and rate are known
                    heard += 1
                    _hear(noise, P, axes[k], change, 1 / min(heard + 2, NOISE_WINDOW), 9.0 if used and not run else 2.0)
                    level = (noise[0] + noise[1] + noise[2]) / 3
                least, most = level / span**4 / leeway, level / span**4 * leeway
                if used:
                    age, run, doubt = age + 1, 0, max(doubt - 0.5, 0.0)
                    value = _move(attitude, value, correction[0], correction[1], correction[2])
                    for n in range(3):
                        rate[n] += correction[n + 3]
                        wanted = _asnc(memory[n], density[n], dt[k], correction, shrink, n) if age > 3 else 0.0
                        if age > WARM_UP:
                            density[n] = min(max(wanted, least), most)
                    for i in range(6):
                        for j in range(6):
                            P[i, j] -= shrink[i, j]
                else:
                    run, doubt = run + 1 if changed < length / 2 else 1, doubt + 1
                    lost = run >= min(patience, age) or doubt >= 3 * patience
                    if lost and age > 2:  # it trusted its motion model too much
                        for n in range(3):
                            density[n] = min(4 * density[n], most)
            if lost:
                value, age, run, doubt = z, 1, 0, 0.0
                rate.fill(0.0)
                memory.fill(0.0)
                _first_covariance(P, axes[k], noise, min(pace**2 * level, WIDEST_SPIN if attitude else math.inf))

            misses[k, 0] = math.sqrt(length)
            for i in range(4):
                values[k, i] = value[i]
            for i in range(3):
                rates[k, i], densities[k, i] = rate[i], density[i]
            for i in range(6):
                for j in range(6):
                    covariances[k, i, j] = P[i, j]
