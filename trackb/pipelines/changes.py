"""What smoothing did to some tracks, in the user's terms."""

import math
from collections import Counter

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.geometry.labellings import nearest_labelling
from trackb.tracks.tracks import Tracks
from trackb.wording import counted

OUTLIER = 5  # times the track's median correction
# and at least this much, since on a clean track five times the median is still nothing:
LEAST_SHIFT, LEAST_TURN = 0.02, math.radians(2)  # of the box's longest side; radians


def _angles(A: Tensor, B: Tensor) -> Tensor:
    """[F] radians between rotations, from their chord. For counting, that is exact enough and much the quickest."""
    return 2 * (torch.linalg.matrix_norm(A - B) / 8**0.5).clamp_max(1).asin()


def renamings(R: Tensor, target: Tensor) -> Tensor:
    """[F] `nearest_labelling`, which is sought only for the few frames that are far enough off to have another."""
    labelling, far = torch.zeros(len(R), dtype=torch.long), _angles(R, target) > math.pi / 4
    labelling[far] = nearest_labelling(R[far], target[far])
    return labelling


class Changes:
    """A running count."""

    def __init__(self) -> None:
        self.counts = Counter({"outliers replaced": 0, "flips undone": 0, "misses filled": 0})
        self._shifts: list[Tensor] = []
        self._turns: list[Tensor] = []

    def add(self, tracks: Tracks, smoothed: Boxes, symmetric: bool) -> None:
        """Compare checked tracks with their smoothed boxes."""
        noisy, measured = tracks.noisy, tracks.measured
        labelling = renamings(noisy.R, smoothed.R) if symmetric else torch.zeros_like(tracks.track)
        shift, turn, flipped = (
            (smoothed.center - noisy.center).norm(dim=-1),
            _angles(noisy.R, smoothed.R),
            labelling != 0,
        )
        turn[flipped] = _angles(noisy[flipped].relabel(labelling[flipped]).R, smoothed.R[flipped])
        outlier = torch.zeros_like(measured)
        for moved, least in ((shift, LEAST_SHIFT * smoothed.dims.amax(-1)), (turn, LEAST_TURN)):
            outlier |= (moved > OUTLIER * tracks.median(moved, measured)[tracks.track]) & (moved > least)
        self.counts["outliers replaced"] += int((measured & outlier).sum())
        self.counts["flips undone"] += int((measured & ~outlier & flipped).sum())
        self.counts["misses filled"] += int((~measured & tracks.any(measured)[tracks.track]).sum())
        self._shifts.append(shift[measured])
        self._turns.append(turn[measured])

    @property
    def boxes(self) -> int:
        """How many were measured."""
        return sum(map(len, self._shifts))

    def __str__(self) -> str:
        shift, turn = (float(torch.cat(x).median()) for x in (self._shifts, self._turns))
        said = f"The median box moved {1000 * shift:,.1f} mm and {math.degrees(turn):.2f} degrees"
        return "; ".join(filter(None, [said, counted(self.counts) or "there was no outlier, flip or miss"])) + "."
