"""One part of the boxes, fitted under the constant-rate prior: vectors directly, rotations by Gauss-Newton on SO(3)."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from trackb.filters.constant_rate import ConstantRate
from trackb.filters.frames import Measurements, steps
from trackb.geometry.rotations import (
    dot,
    matrix_to_quaternion,
    norm,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_rotvec,
    rotvec_to_matrix,
    rotvec_to_quaternion,
)
from trackb.tracks.tracks import Tracks

LEAST_WEIGHT = 1e-6  # of a keyframe; less would leave a track of outliers undetermined
PerFrame = Tensor | float  # [F, 1], or one number for all frames


class Prior:
    """Constant-rate motion that averages over `span` frames either way, its rate drawn to zero by `stillness`."""

    def __init__(self, tracks: Tracks, span: PerFrame, stillness: PerFrame) -> None:
        dt = steps(tracks)[:, None] / span
        self.motion = ConstantRate(dt[:, 0].where(tracks.continues, 1), tracks.continues, stillness / span)
        blind = ~tracks.any(tracks.measured)[tracks.track]  # such a track is solved like any other, and discarded
        self.precision = (tracks.measured | blind)[:, None].double() / span


def cauchy(residual: Tensor) -> Tensor:
    """The weight of a residual that is given in units of the Cauchy scale."""
    return (1 + residual.square()).reciprocal().clamp_min(LEAST_WEIGHT)


class Fit(ABC):
    """A smooth curve through measurements, as it improves."""

    tracks: Tracks
    value: Tensor
    miss: Tensor  # [F, 3] from the curve to the measurement

    @abstractmethod
    def solve(self, prior: Prior, weight: PerFrame) -> None:
        """Fit the keyframes, each with its weight."""

    def solve_robustly(self, prior: Prior, outlier: float, rounds: int, weight: PerFrame = 1.0) -> None:
        """Solve again and again, with Cauchy weights whose scale is `outlier` times the track's typical residual."""
        tracks, measured = self.tracks, self.tracks.measured[:, None].double()
        share = measured / tracks.sum(measured).clamp_min(1)[tracks.track]
        self.solve(prior, weight)
        for _ in range(rounds):
            residual = norm(self.miss) + 1e-9
            typical = tracks.sum(residual.log() * share).exp()[tracks.track]
            self.solve(prior, cauchy(residual / (outlier * typical)))


class VectorFit(Fit):
    """Centers or log dims [F, C]. Along `ray`, their noise is `depth` times that across it."""

    def __init__(self, tracks: Tracks, y: Tensor, ray: Tensor | None = None, depth: float = 1.0) -> None:
        self.tracks, self.origin = tracks, y[tracks.starts[tracks.track]]
        self.y, self.ray, self.depth = y - self.origin, ray if depth != 1 else None, depth
        if self.ray is not None:
            self.shape = depth * (torch.eye(3) - (1 - depth**-2) * self.ray[:, :, None] * self.ray[:, None])

    def solve(self, prior: Prior, weight: PerFrame) -> None:
        precision = prior.precision * weight
        if self.ray is None:
            smoothed = prior.motion.smooth(self.y, precision)
            self.miss = self.y - smoothed
        else:
            smoothed = prior.motion.smooth_coupled(self.y, self.shape * precision[..., None])
            self.miss = self.y - smoothed - (1 - 1 / self.depth) * dot(self.y - smoothed, self.ray) * self.ray
        self.value = smoothed + self.origin


def turn_between(origin: Tensor, to: Tensor) -> Tensor:
    """The rotation vector, in the outer frame, that leads from one quaternion to another."""
    return quaternion_to_rotvec(quaternion_product(to, quaternion_inverse(origin)))


class RotationFit(Fit):
    """Quaternions [F, 4], starting from a weighted average of the matrices over `span` frames."""

    def __init__(self, seen: Measurements, span: PerFrame, weight: PerFrame = 1.0) -> None:
        prior = Prior(seen.tracks, span, 1.0)
        mean = prior.motion.smooth(seen.boxes.R.flatten(1), (prior.precision + 1e-3 / span) * weight)
        self.tracks, self.measured = seen.tracks, seen.quaternion
        self._move_to(matrix_to_quaternion(mean.unflatten(1, (3, 3)), squarings=5))

    def _move_to(self, q: Tensor) -> None:
        self.value, self.miss, self.advance = q, turn_between(q, self.measured), turn_between(q.roll(1, 0), q)

    def solve(self, prior: Prior, weight: PerFrame) -> None:
        precision = (prior.precision * weight)[..., None] * torch.eye(3)
        correction = prior.motion.smooth_coupled(self.miss, precision, rotvec_to_matrix(self.advance), self.advance)
        self._move_to(quaternion_product(rotvec_to_quaternion(correction), self.value))

    def unrolled(self) -> Tensor:
        """[F, 3] the measurements, in coordinates where a steady spin is a straight line."""
        return (self.advance * self.tracks.continues[:, None]).cumsum(0) + self.miss
