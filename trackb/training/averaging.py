"""A run ends on the mean of its later weights, which holds less of any one batch's luck than the last ones do."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class WeightMean:
    """The mean of the weights over the last `share` of a run's steps."""

    def __init__(self, weights: Iterable[Tensor], share: float) -> None:
        self.weights, self.share = list(weights), share
        self._means: list[Tensor] = []
        self._steps = 0

    @torch.no_grad()
    def update(self, progress: float) -> None:
        """Count the step that has brought the run to `progress`. At one, the weights become their mean."""
        if progress <= 1 - self.share:  # as it may again, once a run is lengthened
            self._means, self._steps = [], 0
            return
        self._means, self._steps = self._means or [x.clone() for x in self.weights], self._steps + 1
        torch._foreach_lerp_(self._means, self.weights, 1 / self._steps)
        if progress >= 1:
            torch._foreach_copy_(self.weights, self._means)

    def state_dict(self) -> dict[str, Any]:
        """For the optimiser's own."""
        return {"means": self._means, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """From `state_dict`, on any device."""
        self._means = [mean.to(weight, copy=True) for mean, weight in zip(state["means"], self.weights)]
        self._steps = state["steps"]
