"""Whether the predicted 90% bounds hold."""

import math
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from trackb.metrics.base import BoxMetric, share
from trackb.metrics.comparison import Comparison

COVERAGE = 0.9


def _covered(error: Tensor, bound: Tensor | None) -> Tensor:
    return torch.full_like(error, math.nan) if bound is None else share(error <= bound, error + bound)


class CenterCoverage(BoxMetric):
    """The share of frames whose true center lies within the predicted 90% bound."""

    key, higher_is_better = "coverage_center", None  # type: ignore[assignment]
    per_frame = staticmethod(lambda c: _covered(c.distance, c.estimate.center_bound))


class AngleCoverage(BoxMetric):
    """The share of frames whose angle, least over the 24 labellings, lies within the predicted 90% bound."""

    key, higher_is_better = "coverage_angle", None  # type: ignore[assignment]
    per_frame = staticmethod(lambda c: _covered(c.angle24, c.estimate.angle_bound))


class Calibration(Metric):
    """[2] the logs of the factors that would make the center and angle bounds cover nine frames in ten."""

    full_state_update = False
    BINS, SPAN = 2000, 10.0  # a histogram of log(error / bound), because histograms add across ranks
    counts: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", torch.zeros(2, self.BINS, dtype=torch.long), "sum")

    def update(self, c: Comparison) -> None:
        if c.estimate.center_bound is not None and c.estimate.angle_bound is not None:
            excess = torch.stack([c.distance / c.estimate.center_bound, c.angle24 / c.estimate.angle_bound]).log()
            bins = ((excess.nan_to_num(0) / self.SPAN + 0.5) * self.BINS).clamp(0, self.BINS - 1).long()
            self.counts.scatter_add_(1, bins, c.frames.long().expand(2, -1))

    def compute(self) -> Tensor:
        running = self.counts.cumsum(1)
        bins = (running < COVERAGE * running[:, -1:]).sum(1) + 1
        return ((bins / self.BINS - 0.5) * self.SPAN).where(running[:, -1] > 0, 0)
