"""What a track's keyframes show of their own errors, whatever the motion. K counts the keyframes of all tracks."""

from collections.abc import Callable

import torch
from torch import Tensor

from trackb.filters.fits import LEAST_WEIGHT, cauchy
from trackb.filters.frames import steps
from trackb.geometry.rotations import norm
from trackb.tracks.tracks import Tracks

LEAST_OUTLIER = 0.02  # in box sizes or radians: added to the usual jump, or on exact input everything would stand out
SUSPECT = 2.0  # usual jumps, beyond which a jump or a residual begins to lose weight
VIBRATION = 20.0  # the usual jump squared over the noise floor; white noise gives about 2
ENOUGH_FOR_FLOOR = 13  # keyframes
WILD = 300.0  # usual steps, in one frame's time
BURST = 16  # keyframes; so far from the jump that began it can a run of outliers reach


class Jitter:
    """The jumps in keyframes y [K, 3], and the weights that they justify. `unit` is a box size [K, 1] or a radian.

    A jump is the part of a step whose rate lies outside those of the steps before and after. Speeding up, stopping
    and bouncing leave next to none; noise and outliers do.
    """

    def __init__(self, keyframes: Tracks, y: Tensor, unit: Tensor | float) -> None:
        self.keyframes, self.y = keyframes, y
        dt = steps(keyframes).clamp_min(1e-9)[:, None]
        rate = (y - y.roll(1, 0)) / dt
        before, after = rate.roll(1, 0), rate.roll(-1, 0)
        excess = rate - rate.clamp(before.minimum(after), before.maximum(after))
        shortest = dt.minimum(dt.roll(1, 0)).minimum(dt.roll(-1, 0))
        inner = _preceded(keyframes, 3).roll(-1, 0)
        self.jumps = (excess * shortest).where(inner, 0)
        for side in (1, -1):  # a track's first and last steps have others on one side only
            beside, beyond = rate.roll(side, 0), rate.roll(2 * side, 0)
            plausible = 2 * norm(beside) + norm(beside - beyond)  # enough for a bounce
            jump = (rate - beside) * (1 - plausible / norm(rate - beside)).clamp_min(0) * dt.minimum(dt.roll(side, 0))
            self.jumps = jump.where(inner.roll(side, 0) & ~inner, self.jumps)

        nearby = self.local(2)
        self.usual = keyframes.median(nearby[:, 0], keyframes.measured)[:, None]  # [N, 1]
        self._limit = SUSPECT * (self.usual[keyframes.track] ** 2 + (LEAST_OUTLIER * unit) ** 2).sqrt()
        self.suspect = nearby > self._limit  # [K, 1]
        self.first_weights = self._trust(nearby.maximum(self.local(4))).sqrt()  # the middle of a burst is calm
        self._least_weights = self._trust(around(keyframes, norm(self.jumps), BURST, torch.maximum))

    def _trust(self, jump: Tensor) -> Tensor:
        return ((self._limit / jump) ** 4).clamp(LEAST_WEIGHT, 1)

    def local(self, radius: int) -> Tensor:
        """[K, 1] the RMS jump within `radius` steps of each keyframe."""
        return around(self.keyframes, norm(self.jumps), radius, torch.hypot) / (2 * radius) ** 0.5

    def vibrates(self) -> Tensor:
        """[N, 1] whether the usual jump is far more than noise can explain."""
        floor = noise_floor(self.keyframes, self.y).sum(1, keepdim=True)
        return (self.usual**2 > VIBRATION * floor) & (self.keyframes.lengths[:, None] >= ENOUGH_FOR_FLOOR)

    def weights(self, miss: Tensor) -> Tensor:
        """[K, 1] Geman-McClure weights for residuals [K, 3]. With no jump nearby, a residual is the fit's own fault."""
        return cauchy(norm(miss) / self._limit).square().maximum(self._least_weights)


def tamed(keyframes: Tracks, y: Tensor, unit: Tensor | float) -> Tensor:
    """y [K, 3] with wild values drawn in to where they are mere outliers. No weight is small enough for them."""
    step = norm(y - y.roll(1, 0)) * (keyframes.continues / steps(keyframes).clamp_min(1))[:, None]
    usual = keyframes.median(step[:, 0], keyframes.continues)[keyframes.track, None]
    leash = WILD * (usual + LEAST_OUTLIER * unit)
    if not (step > leash).any():
        return y
    rows = around(keyframes, step > leash, BURST, torch.logical_or).nonzero()[:, 0]
    first = keyframes.starts[keyframes.track[rows], None]
    last = first + keyframes.lengths[keyframes.track[rows], None] - 1
    near = (rows[:, None] + torch.arange(-BURST, BURST + 1) - first).abs() + first
    middle = y[(last - (last - near).abs()).maximum(first)].median(1).values  # the ends are mirrored
    off = y[rows] - middle
    return y.index_put((rows,), middle + off * (leash[rows] / norm(off)).clamp_max(1))


def _preceded(keyframes: Tracks, count: int) -> Tensor:
    """[K, 1] whether `count` keyframes of the same track come before."""
    return (torch.arange(keyframes.frames) - keyframes.starts[keyframes.track] >= count)[:, None]


def around(keyframes: Tracks, values: Tensor, radius: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combine `values` [K, 1] over the `radius` steps on either side of each keyframe, a power of two, by doubling."""
    here, first = torch.arange(keyframes.frames), keyframes.starts[keyframes.track]
    last = first + keyframes.lengths[keyframes.track] - 1
    values = combine(values, values[(here + 1).minimum(last)])
    for stride in (2**n for n in range(radius.bit_length() - 1)):
        values = combine(values[(here - stride).maximum(first)], values[(here + stride).minimum(last)])
    return values


def noise_floor(keyframes: Tracks, y: Tensor) -> Tensor:
    """[N, 3] the variance of y [K, 3] at its quietest frequencies, which that of white noise cannot exceed.

    Second differences remove slow motion, and a notch filter, tried at each frequency, removes a vibration.
    """
    bend = y - 2 * y.roll(1, 0) + y.roll(2, 0)
    sides, middle, counted = bend + bend.roll(2, 0), bend.roll(1, 0), _preceded(keyframes, 4)
    ss, sm, mm = (keyframes.sum(x * counted)[..., None] for x in (sides * sides, sides * middle, middle * middle))
    notch = torch.linspace(-0.5, 2, 51)  # twice the cosine of the frequency that is removed
    gain = 2 + 2 * (2 + notch) ** 2 + (2 + 2 * notch) ** 2  # of both filters, for white noise
    return ((ss - 2 * notch * sm + notch**2 * mm) / gain).amin(-1) / keyframes.sum(counted.long())
