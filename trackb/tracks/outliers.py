"""Boxes that are too far off for any weight to be small enough, as when a solver returns kilometres."""

import torch
from torch import Tensor

from trackb.geometry.rotations import norm
from trackb.tracks.tracks import Tracks

WILD = 30  # times the box's size and the spread of its neighbours together
NEIGHBOURS = 15  # keyframes, of which fewer than half may be wild


def wild(tracks: Tracks) -> Tensor:
    """[F] the keyframes whose center is absurdly far from the median of their neighbours."""
    found, keys = torch.zeros_like(tracks.measured), tracks.measured.nonzero()[:, 0]
    center, size, track = tracks.noisy.center[keys], tracks.noisy.dims[keys].amax(-1), tracks.track[keys]
    leaps = (norm(center.diff(dim=0))[:, 0] > WILD / 2 * size[1:].minimum(size[:-1])) & (track.diff() == 0)
    if not leaps.any():
        return found
    around = torch.arange(NEIGHBOURS) - NEIGHBOURS // 2
    suspect = (leaps.nonzero() + around + 1).clamp(0, len(keys) - 1).unique()
    first, end = (torch.searchsorted(track, track[suspect], right=side)[:, None] for side in (False, True))
    start = (suspect[:, None] + around[0]).minimum(end - NEIGHBOURS).maximum(first)
    near = start + torch.arange(NEIGHBOURS) % (end - start)  # a short track's keyframes are taken more than once
    middle = center[near].median(1).values
    scale = size[near].median(1).values + norm(center[near] - middle[:, None])[..., 0].median(1).values
    apart = (tracks.seconds[keys[near]] - tracks.seconds[keys[suspect], None]).abs().median(1).values
    close_in_time = apart < 10 * NEIGHBOURS * tracks.step_seconds[track[suspect]]  # or it may really have travelled
    found[keys[suspect]] = (
        (norm(center[suspect] - middle)[:, 0] > WILD * scale) & close_in_time & (end - first > 2)[:, 0]
    )
    return found
