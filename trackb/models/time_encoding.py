"""Encodings of real time, not of the position in an array."""

import math

import torch
from torch import Tensor, nn


class Phases(nn.Module):
    """Turns times [...] into angles [..., count], at periods spaced evenly in log from `shortest` to `longest`."""

    rates: Tensor

    def __init__(self, count: int, shortest: float, longest: float) -> None:
        super().__init__()
        periods = torch.logspace(math.log10(shortest), math.log10(longest), count)
        self.register_buffer("rates", 2 * math.pi / periods, persistent=False)

    def forward(self, time: Tensor) -> Tensor:
        return time[..., None] * self.rates


def sinusoidal(phases: Tensor) -> Tensor:
    """[..., 2 × count], to be added to tokens."""
    return torch.cat([phases.sin(), phases.cos()], -1)


class Rotary:
    """Turns queries and keys by their phases [B, T, head / 2], so that attention sees differences of time only."""

    def __init__(self, phases: Tensor) -> None:
        cos, sin = phases.cos()[:, None], phases.sin()[:, None]
        self.cos, self.sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)

    def __call__(self, x: Tensor) -> Tensor:
        """Turn x [..., B, heads, T, head]."""
        low, high = x.chunk(2, -1)
        return x * self.cos.to(x.dtype) + torch.cat([high, low], -1) * self.sin.to(x.dtype)
