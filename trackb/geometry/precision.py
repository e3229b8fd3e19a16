"""What keeps geometry exact and cheap on any device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class Constant:
    """A table that is copied to each device once: a copy inside a training step would stall a GPU."""

    def __init__(self, value: Tensor) -> None:
        self.value = value
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def like(self, other: Tensor) -> Tensor:
        """The table on `other`'s device and, if it holds floats, in `other`'s type."""
        key = other.device, other.dtype if self.value.is_floating_point() else self.value.dtype
        if torch.compiler.is_compiling():
            return self.value.to(*key)
        if key not in self._copies:
            with torch.inference_mode(False):
                self._copies[key] = self.value.to(*key)
        return self._copies[key]


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch autocast and TF32 off. Under bf16 a rotation is two degrees from itself."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
