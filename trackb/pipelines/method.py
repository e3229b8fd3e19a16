"""The choice of what to smooth with."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from trackb.errors import InputError
from trackb.smoother import Smoother
from trackb.tracks.tracks import Estimate, Tracks


@dataclass(frozen=True)
class Method:
    """What to smooth with."""

    name: str = "model"
    checkpoint: str | None = None
    device: str | None = None
    asymmetric: bool = False

    @property
    def on_cpu(self) -> bool:
        """Whether the model runs on the CPU."""
        return self.device == "cpu" if self.device else not torch.cuda.is_available()

    def smoother(self, symmetric: bool) -> Smoother:
        """The model. It treats objects as symmetric only if it was trained to, and they are."""
        device = self.device or ("cpu" if self.on_cpu else "cuda")
        return Smoother.load(self.checkpoint, device, None if symmetric and not self.asymmetric else False)

    def estimator(self, symmetric: bool, with_camera: bool = False) -> Callable[[Tracks], Estimate]:
        """The model, or the filter as it is with no ground truth to tune on."""
        if self.name == "model":
            smoother = self.smoother(symmetric)
            if with_camera and smoother.model.prior == "noisy":
                raise InputError(f"{self.checkpoint} takes no Kalman box, so it cannot use --camera. Drop one of them.")
            return smoother.estimate
        from trackb.filters.baselines import baseline  # SciPy is slow to import, and the model does without it

        return baseline(self.name, None, symmetric)
