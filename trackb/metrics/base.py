"""What every metric shares."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric

from trackb.geometry.boxes import Boxes
from trackb.metrics.comparison import Comparison
from trackb.tracks.tracks import Estimate


def share(holds: Tensor, of: Tensor) -> Tensor:
    """1 or 0, but NaN where the quantity is."""
    return holds + 0 * of


class BoxMetric(Metric):
    """The mean of a per-frame value. With `symmetric=False`, angles are plain and nothing is relabelled."""

    key: ClassVar[str]  # its name in tables and files
    over: ClassVar[str] = "frames"  # or steps, or triples: the mask of `Comparison` that it is taken over
    higher_is_better, is_differentiable, full_state_update = False, False, False
    total: Tensor
    count: Tensor

    def __init__(self, symmetric: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.symmetric = symmetric
        for state in ("total", "count"):
            self.add_state(state, torch.zeros((), dtype=torch.float64), "sum")

    @staticmethod
    def per_frame(c: Comparison) -> Tensor:
        """[F] the value at each frame."""
        raise NotImplementedError

    def update(
        self,
        prediction: Boxes | Estimate | Comparison,
        truth: Boxes | None = None,
        mask: Tensor | None = None,
        follows: Tensor | None = None,
        ranges: Tensor | None = None,
    ) -> None:
        """Add frames, given as the arguments of `Comparison` or as one that several metrics share."""
        if not isinstance(prediction, Comparison):
            if truth is None:
                raise TypeError("update needs the true boxes")
            prediction = Comparison(prediction, truth, mask, follows, self.symmetric, ranges)
        self.add(self.per_frame(prediction), getattr(prediction, self.over))

    def add(self, values: Tensor, counted: Tensor) -> None:
        """Add per-frame values where the mask holds."""
        self.total = self.total + values.where(counted, 0).sum()
        self.count = self.count + counted.sum()

    def summarise(self) -> Tensor:
        """The figure for what this process has added."""
        return self.total / self.count

    def compute(self) -> Tensor:
        return self.summarise()
