"""Half turns from one frame to the next. An estimator makes them of a symmetric object, and a camera never does."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trackb.tracks.tracks import Tracks

FLIP_TRACE = 1 + 2 * math.cos(math.radians(30))  # of what is left of a step once its half turn is undone
MAX_STEPS = 3  # usual time steps; across a longer gap anything can turn round
JUMP = 4  # usual steps; a flip that moves the origin further was about another point
UNEXPLAINED = 0.35  # the share of those jumps that may be left once that point is known


class Steps(NamedTuple):
    """The steps between consecutive measurements of a track that have no gap between them."""

    before: Tensor
    after: Tensor
    flips: Tensor  # whether each is a half turn about one of the object's axes
    wild: Tensor  # whether each is over a quarter turn

    @staticmethod
    def of(tracks: Tracks) -> "Steps":
        """`tracks` need not be checked, so long as `measured` is true only where there is a pose."""
        keys = tracks.measured.nonzero()[:, 0]
        before, after = keys[:-1], keys[1:]
        elapsed = (tracks.timestamps_ns[after] - tracks.timestamps_ns[before]).double()
        same = tracks.track[before] == tracks.track[after]
        near = same & (elapsed <= MAX_STEPS * elapsed[same].median())
        before, after = before[near], after[near]
        diagonal = (tracks.noisy.R[before] * tracks.noisy.R[after]).sum(-2)  # of the step, in the object's axes
        trace = diagonal.sum(-1)
        return Steps(before, after, 2 * diagonal.amax(-1) - trace > FLIP_TRACE, trace < 1)


def shows_flips(tracks: Tracks) -> bool:
    """Whether more of the wild steps are flips than chance would make them. One random turn in 40 looks like one."""
    steps = Steps.of(tracks)
    return bool(5 * steps.flips.sum() > steps.wild.sum())


def pivots(tracks: Tracks) -> np.ndarray:
    """[N, 3] the point in each object's own axes that its flips leave in place; zero unless they move its origin."""
    steps, found, poses = Steps.of(tracks), np.zeros((len(tracks), 3)), tracks.noisy
    track, jump = tracks.track[steps.after], poses.center[steps.after] - poses.center[steps.before]
    for number in track[steps.flips].unique().tolist():
        flips, plain = steps.flips & (track == number), ~steps.wild & (track == number)
        # The pivot c stays put: (R_before - R_after) c = the origin's jump. Its place along a flip's axis is free.
        swing = (poses.R[steps.before[flips]] - poses.R[steps.after[flips]]).numpy()
        pivot = np.linalg.lstsq(swing.reshape(-1, 3), jump[flips].numpy().ravel(), rcond=0.2)[0]
        moved, usual = jump[flips].norm(dim=-1).median(), jump[plain].norm(dim=-1).median()
        left = (jump[flips] - torch.from_numpy(swing @ pivot)).norm(dim=-1).median()
        if moved > JUMP * usual and left < UNEXPLAINED * moved:
            found[number] = pivot
    return found
