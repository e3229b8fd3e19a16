"""How a causal filter tunes itself: at each keyframe, follow whichever rival has lately predicted keyframes best."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trackb.filters.fits import turn_between
from trackb.filters.frames import steps
from trackb.geometry.rotations import norm
from trackb.tracks.tracks import Tracks

RECORDS = (8, 64)  # keyframes. A filter must beat the input over both: lately, and for long enough to rule out luck
GAP = 5.0  # steps; after a longer gap, the records start afresh
HEAD_START = 0.1  # the share of the input's misses that is forgiven, besides one keyframe's


class Rival(NamedTuple):
    """A filter's work on K keyframes."""

    value: Tensor  # [K, 3] or quaternions [K, 4]
    miss: Tensor  # [K, 1] how far each keyframe lay from where the filter expected it


def difference(origin: Tensor, to: Tensor) -> Tensor:
    """[..., 3] between vectors [..., 3] or quaternions [..., 4]."""
    return turn_between(origin, to) if to.shape[-1] == 4 else to - origin


def best_so_far(keyframes: Tracks, y: Tensor, rivals: Sequence[Rival]) -> Tensor:
    """The best rival's value at each keyframe, or y itself where holding or extending it has predicted as well.

    A lag counts more against the next keyframe than against the truth, so this errs toward smoothing too little.
    """
    here, first = torch.arange(len(y)), keyframes.starts[keyframes.track]
    step, dt = difference(y.roll(1, 0), y), steps(keyframes).clamp_min(1e-9)[:, None]
    first = first.maximum(here.where(dt[:, 0] > GAP, 0).cummax(0).values)
    held, extended = norm(step), norm(step - (step / dt).roll(1, 0) * dt)
    misses = torch.cat([held, extended, *(rival.miss for rival in rivals)], 1)
    totals = misses.where((here > first + 1)[:, None], 0).cumsum(0)
    ahead = torch.ones(len(y), len(rivals), dtype=torch.bool)
    for length in RECORDS:
        since = (here - length).maximum(first)
        record = totals - totals[since]
        to_beat = record[:, :2].amin(1) * (1 - HEAD_START - 1 / (here - first + 1))
        ahead &= record[:, 2:] < to_beat[:, None]
    least, best = record[:, 2:].where(ahead, torch.inf).min(1)
    return torch.stack([rival.value for rival in rivals], 1)[here, best].where(least.isfinite()[:, None], y)
