"""Smoothing splines along the tracks of a batch, with settings that may change at every frame."""

import torch
from torch import Tensor

from trackb.models import banded
from trackb.models.timeline import Timeline

LONG_HOLE = 32  # frames; nothing is averaged across a longer hole in a track's times
SHORTEST_STEP = 0.05  # frames; the stiffness between two frames grows as the cube of their closeness
FILL_WEIGHT = 1e-6  # interpolated frames count only where no keyframe is within reach
LEAST_WEIGHT = 1e-13  # over the stiffness; with less, rounding could make the matrix singular


class SmoothingSpline:
    """Finds the x that minimises Σ w (x − y)² + r x² + μ (Δx)² + λ (Δ²x)², with differences in real time.

    Where w is one, λ is the fourth power of the span, which is the number of frames averaged either way.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.keyframe_weight, self._rows = timeline.measured + FILL_WEIGHT, timeline.shape
        since = timeline.since.abs().double().clamp_min(SHORTEST_STEP)
        back = (timeline.has_before & (since < LONG_HOLE)).double() / since
        ahead = back.roll(-1, 1)
        # Δ²x is a x_before + b x + c x_after. Each difference is weighed by the time that it covers.
        a, b, c = back, -back - ahead, ahead
        self._slope, covered = back, 2 * a * c / (a + c).clamp_min(1e-9)
        self._bend = (torch.stack([a * a, a * b, a * c, b * b, b * c, c * c]) * covered).unbind()

    def fit(self, y: Tensor, weight: Tensor, damping: Tensor, stiffness: Tensor, pull: Tensor | None = None) -> Tensor:
        """x [G, C, N] for G groups of channels y, given each group's w, μ, λ and r, which broadcast to [G, N]."""
        weight, damping, stiffness = weight.double(), damping.double(), stiffness.double()
        slope, (aa, ab, ac, bb, bc, cc) = damping * self._slope, (stiffness * product for product in self._bend)
        diagonal = slope + bb + (slope + aa).roll(-1, 1) + cc.roll(1, 1)
        beside = bc + (ab - slope).roll(-1, 1), ac.roll(-1, 1)
        weight = weight + LEAST_WEIGHT * diagonal.detach()
        diagonal = diagonal + (weight if pull is None else weight + pull.double())
        bands, rhs = torch.stack([diagonal, *beside], 1), weight[:, None] * y.double()
        return banded.solve(*(x.view(*x.shape[:2], *self._rows) for x in (bands, rhs))).flatten(2).to(y.dtype)
