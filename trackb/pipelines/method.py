"""The choice of what to smooth with."""

from dataclasses import dataclass

import torch

from trackb.smoother import Smoother


@dataclass(frozen=True)
class Method:
    """What to smooth with."""

    name: str = "model"
    checkpoint: str | None = None
    device: str | None = None
    asymmetric: bool = False

    def smoother(self, symmetric: bool) -> Smoother:
        """The model. It treats objects as symmetric only if it was trained to, and they are."""
        device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        return Smoother.load(self.checkpoint, device, None if symmetric and not self.asymmetric else False)
