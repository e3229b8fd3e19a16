"""Choose each track's span by marginal likelihood, among three accounts of what is rough in it.

A keyframe is constant-rate motion plus white jitter, and perhaps one thing more: a wander, which is an error that
lasts a few frames, or a shake, which is real motion like a random walk. Variances are in units of the jitter's,
which is profiled out, so no unit of length enters.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trackb.filters.frames import steps
from trackb.filters.jitter import ENOUGH_FOR_FLOOR, noise_floor
from trackb.tracks.tracks import Tracks

SPANS = np.geomspace(0.1, 300, 17)  # from passing every keyframe on to fitting one line
WANDERS = (0.3, 1.0)  # variances. Were one larger than the jitter really motion, removing it would do harm
WANDER_MEMORY = 6.0  # frames
WANDER_EVIDENCE = 2.0  # nats that it must gain
SHAKES = (2.0, 30.0)  # the variance gained each frame. It hides the jitter, so such a track is left as it is
SHAKE_MEMORY = 1000.0
SHARED_EVIDENCE = 60.0  # the most nats that shake on one axis lends to shake on the others
ROUGHER = 10.0  # but not to one whose steps have this many times the variance, which shake cannot explain
FLOOR_MARGIN = 2.5  # how far the jitter's variance may exceed the noise floor of a long track
ENOUGH = 4  # keyframes; fewer are left as they are


class Account(NamedTuple):
    """What is added to motion and jitter, and what follows for each of the S spans."""

    variance: float
    memory: float
    density: np.ndarray  # [S] of the acceleration
    spans: np.ndarray  # [S] to smooth with


def _wander(variance: float) -> Account:
    """A span is the time scale at which the motion's spectrum crosses that of all the error."""
    spectrum = 1 + 2 * variance * WANDER_MEMORY / (1 + (WANDER_MEMORY / SPANS) ** 2)
    return Account(variance, WANDER_MEMORY, spectrum / SPANS**4, SPANS)


def _shake(gain: float) -> Account:
    return Account(gain * SHAKE_MEMORY / 2, SHAKE_MEMORY, SPANS**-4, np.full_like(SPANS, SPANS[0]))


_ACCOUNTS = [_wander(0.0), *map(_wander, WANDERS), *map(_shake, SHAKES)]
_WHITE, _WANDERING, _SHAKING = 0, slice(1, -len(SHAKES)), slice(-len(SHAKES), None)


class Choice(NamedTuple):
    """For each of N tracks and C axes."""

    span: Tensor  # the posterior mean of its logarithm
    white: Tensor  # the probability that there is neither wander nor shake


def choose(keyframes: Tracks, y: Tensor, weight: Tensor, each_axis: bool) -> Choice:
    """The spans that explain keyframes y [K, 3] of relative precision `weight` [K, 1], for each axis or for all."""
    from trackb.filters.likelihood import innovations  # numba takes a third of a second to start

    y = y - y[keyframes.starts[keyframes.track]]
    lengths, dt, values, weights = [
        x.contiguous().numpy() for x in (keyframes.lengths, steps(keyframes), y, weight[:, 0])
    ]
    sums = [innovations(lengths, dt, values, weights, a.density, a.variance, a.memory) for a in _ACCOUNTS]
    log_variances, squares = (torch.from_numpy(np.stack(x, -2)) for x in zip(*sums))
    # From here the axes are track, axis, account and span.
    count, floor = keyframes.lengths[:, None, None, None], noise_floor(keyframes, y)[..., None, None]
    freedom = (count - 2).clamp_min(1)
    variance, axes = squares / freedom + 1e-30, 1
    if not each_axis:
        variance, floor, axes = variance.mean(1, keepdim=True), floor.mean(1, keepdim=True), 3
    evidence = -axes * (log_variances[:, None] + freedom * variance.log()) / 2

    # The likelihood alone would take a fast vibration for jitter. A short track's floor is low by chance.
    too_loud = (count >= ENOUGH_FOR_FLOOR) & (variance > FLOOR_MARGIN * (1 + 30 / count) * floor)
    barred = too_loud | (count < ENOUGH)
    barred[..., _WHITE, 0] = False
    evidence = evidence.masked_fill(barred, -torch.inf)
    evidence[:, :, _WANDERING] -= WANDER_EVIDENCE
    lead = evidence[:, :, _SHAKING].amax((2, 3)) - evidence[:, :, : _SHAKING.start].amax((2, 3))
    roughness = variance[:, :, -1, -1]  # that of the steps, as the strongest shake with the least motion has it
    lent = (2 * lead).clamp(0, SHARED_EVIDENCE)[:, None] * (roughness[:, :, None] < ROUGHER * roughness[:, None])
    evidence[:, :, _SHAKING] += lent.sum(-1)[..., None, None]

    posterior = evidence.flatten(2).softmax(-1).view_as(evidence)
    log_spans = torch.from_numpy(np.log([account.spans for account in _ACCOUNTS]))
    return Choice((posterior * log_spans).sum((2, 3)).exp(), posterior[:, :, _WHITE].sum(-1))
