"""Seeded random numbers and processes, as float64 tensors."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

Option = TypeVar("Option")


class Random:
    """A random generator with the draws that scenes and sensors need."""

    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        """True with that probability."""
        return bool(self.rng.random() < probability)

    def pick(self, options: Sequence[Option]) -> Option:
        """One of the options."""
        return options[int(self.rng.integers(len(options)))]

    def between(self, low: float, high: float) -> float:
        """Uniform."""
        return float(self.rng.uniform(low, high))

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return math.exp(self.between(math.log(low), math.log(high)))

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Uniform."""
        return torch.from_numpy(self.rng.uniform(low, high, shape))

    def flags(self, probability: float | Tensor, *shape: int) -> Tensor:
        """True with that probability."""
        return self.uniform(0, 1, *shape) < probability

    def normal(self, *shape: int) -> Tensor:
        """Standard normal."""
        return torch.from_numpy(self.rng.standard_normal(shape))

    def heavy(self, freedom: float, *shape: int) -> Tensor:
        """Student's t, with one scale along the last axis."""
        return self.normal(*shape) / torch.from_numpy(self.rng.chisquare(freedom, (*shape[:-1], 1)) / freedom).sqrt()

    def wander(self, seconds: Tensor, period: float, count: int, channels: int) -> Tensor:
        """[count, T, channels] smooth motion of unit variance, made of sines with periods around `period`."""
        shape, waves = (count, 1, channels, 5), 5
        phase = seconds[:, None, None] * (2 * math.pi / period) * (0.5 * self.normal(*shape)).exp()
        return (phase + self.uniform(0, 2 * math.pi, *shape)).sin().sum(-1) * math.sqrt(2 / waves)

    def drift(self, memory: float, count: int, frames: int, channels: int) -> Tensor:
        """[count, frames, channels] rough noise of unit variance that forgets in about `memory` frames."""
        keep, noise = math.exp(-1 / memory), self.rng.standard_normal((count, frames, channels))
        noise[:, 1:] *= math.sqrt(1 - keep**2)
        return torch.from_numpy(lfilter([1], [1, -keep], noise, axis=1))

    def bursts(self, share: float | Tensor, length: float, count: int, frames: int) -> tuple[Tensor, Tensor]:
        """[count, frames] where bursts of about `length` frames cover `share` of the time, and where each began."""
        began = (torch.arange(frames) * self.flags(1 / length, count, frames)).cummax(1).values
        return self.uniform(0, 1, count, frames).gather(1, began) < share, began

    def rotations(self, *shape: int) -> Tensor:
        """Uniformly random unit quaternions."""
        return torch.nn.functional.normalize(self.normal(*shape, 4), dim=-1)


def vector(*values: float) -> Tensor:
    """A float64 vector."""
    return torch.tensor(values, dtype=torch.float64)
