"""A causal unscented Kalman filter with outlier gating, whose process noise adapts by ASNC.

Position with velocity, and attitude with angular velocity, are two filters of six states that share this code.
Errors and angular velocity are in the frame of the measurements. ASNC follows Park and D'Amico (arXiv 2206.03796).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trackb.filters.constant_rate import process_noise
from trackb.filters.frames import Measurements
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import (
    matrix_to_quaternion,
    normalize,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    quaternion_to_rotvec,
    rotvec_to_quaternion,
)
from trackb.tracks.tracks import Tracks

GATE = 16.27  # chi-squared with three degrees of freedom, at 99.9%
MEMORY = 0.6  # how much of the summed corrections lasts a frame
WARM_UP = 10  # frames before it adapts
WINDOW = 100  # frames over which the process noise is estimated
PATIENCE = 10  # keyframes rejected in a row before the filter starts afresh
DENSITY_RANGE = 1e4  # how far the process noise may move from its first value, either way
LOUDNESS_RANGE = 100.0  # likewise for the measurement noise's variance
_SPREAD = 0.1  # of the sigma points, in deviations; small, so that a wide attitude prior does not wrap round


@dataclass(frozen=True)
class Settings:
    """Measurement noise, as deviations, and the first process noise, as the frames it would average over."""

    across: float = 0.01  # of the range
    along: float = 0.03
    angle: float = 0.07  # radians, about each axis
    center_span: float = 4.0
    rotation_span: float = 4.0
    upright: bool = False  # name the vertical axis y, rather than keep the input's labels


UNTUNED = Settings()


class Space(NamedTuple):
    """How to step from a value by a 3-vector, and how to find the 3-vector between two values."""

    move: Callable[[Tensor, Tensor], Tensor]
    difference: Callable[[Tensor, Tensor], Tensor]


POSITION = Space(torch.add, torch.sub)
ATTITUDE = Space(
    lambda q, turn: quaternion_product(rotvec_to_quaternion(turn), q),
    lambda a, b: quaternion_to_rotvec(quaternion_product(a, quaternion_inverse(b))),
)


class Filtered(NamedTuple):
    """The state after each frame's update."""

    value: Tensor  # [F, 3] or [F, 4]
    rate: Tensor  # [F, 3] a second
    covariance: Tensor  # [F, 6, 6]
    density: Tensor  # [F, 3] of the process noise


def _predict(space: Space, value: Tensor, rate: Tensor, covariance: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
    """The unscented transform through constant-rate motion, about the moved mean."""
    root = _SPREAD * torch.linalg.cholesky_ex(covariance).L.mT
    offsets = torch.cat([root, -root], 1)
    points = space.move(space.move(value[:, None], offsets[..., :3]), (rate[:, None] + offsets[..., 3:]) * dt[:, None])
    value = space.move(value, rate * dt)
    errors = torch.cat([space.difference(points, value[:, None]), offsets[..., 3:]], -1)
    return value, errors.mT @ errors / (2 * _SPREAD**2)


def _per_axis(matrix: Tensor) -> Tensor:
    """[n, 3, 2, 2] each axis's (value, rate) block of [n, 6, 6]."""
    return matrix.view(-1, 2, 3, 2, 3).diagonal(dim1=2, dim2=4).permute(0, 3, 1, 2)


class _Adaptation:
    """Estimates each axis's process noise, and the scale of its measurement noise, from the filter's own behaviour."""

    def __init__(self, density: Tensor) -> None:
        self.first = self.density = density
        self.loudness, self.surprise = torch.ones_like(density), torch.zeros_like(density)
        self.correction = density.new_zeros(len(density), 3, 2, 1)
        self.expected = density.new_zeros(len(density), 3, 2, 2)
        self.evidence = density.new_zeros(len(density), WINDOW, 2, 3)  # both sides of each frame's normal equation

    def keep(self, count: int) -> None:
        """Drop the tracks that have ended."""
        vars(self).update({name: state[:count] for name, state in vars(self).items()})

    def hear(self, surprise: Tensor, used: Tensor, misses: Tensor) -> None:
        """Scale the measurement noise, or ASNC would blame the motion for a noisy spell.

        A lag is alike from frame to frame and noise is not, so this goes by the change in the normalised innovation.
        """
        change = ((surprise - self.surprise).square() / 2).where(used[:, None], 1 + 2 * (misses[:, None] > 1))
        self.loudness = (self.loudness * (1 + (change - 1) / WINDOW)).clamp(1 / LOUDNESS_RANGE, LOUDNESS_RANGE)
        self.surprise = surprise.where(used[:, None], self.surprise)

    def learn(self, frame: int, correction: Tensor, shrink: Tensor, unit_noise: Tensor, used: Tensor) -> None:
        """ASNC: corrections beyond those expected are process noise; fit one density an axis by weighted least squares.

        Corrections are summed with a fading memory first. One alone says so little of Q that the estimate wanders.
        """
        self.correction = MEMORY * self.correction + correction.view(-1, 2, 3, 1).transpose(1, 2)
        self.expected = MEMORY**2 * self.expected + _per_axis(shrink)
        excess = (self.correction * self.correction.mT - self.expected) * (1 - MEMORY**2)
        observed = self.density[..., None, None] * unit_noise + excess
        variance = self.expected.diagonal(dim1=2, dim2=3)
        weight = (unit_noise / (variance[..., None] * variance[..., None, :] + self.expected.square() + 1e-300)).triu()
        sides = torch.stack([weight * observed, weight * unit_noise], 1).sum((-2, -1))
        self.evidence[:, frame % WINDOW] = sides.where(used[:, None, None], 0)
        if frame >= WARM_UP:
            top, bottom = self.evidence.sum(1).unbind(1)
            self._set((top / bottom).where(bottom > 0, self.density).clamp(self.density / 1.2, self.density * 2))

    def restart(self, lost: Tensor) -> None:
        """A filter that lost its object trusted its motion model too much."""
        self._set(self.density * (1 + 9 * lost[:, None]))
        for state in (self.correction, self.expected, self.evidence):
            state[lost] = 0

    def _set(self, density: Tensor) -> None:
        self.density = density.clamp(self.first / DENSITY_RANGE, self.first * DENSITY_RANGE)


def run(space: Space, tracks: Tracks, y: Tensor, noise: Tensor, first_density: Tensor) -> Filtered:
    """Filter measurements y [F, ...] of covariance `noise` [F, 3, 3], from the process noise `first_density` [F]."""
    order, counts = tracks.lockstep()
    dt = tracks.seconds.diff(prepend=tracks.seconds[:1]).where(tracks.continues, 0)[:, None]
    step, eye = tracks.step_seconds[tracks.track, None, None], torch.eye(3, dtype=torch.float64)
    fresh = torch.zeros(len(y), 6, 6, dtype=torch.float64)
    fresh[:, :3, :3], fresh[:, 3:, 3:] = noise, 100 * noise / step**2
    first_keyframe = tracks.neighbours(tracks.measured)[1][tracks.starts][tracks.track] == torch.arange(len(y))
    columns = [
        x[order].split(counts) for x in (y, noise, dt, process_noise(dt), fresh, tracks.measured, first_keyframe)
    ]
    leading = order[: counts[0]]
    value, covariance, rate, misses = (
        y[leading],
        fresh[leading],
        y.new_zeros(len(leading), 3),
        torch.zeros(len(leading)),
    )
    adapted, history = _Adaptation(first_density[leading, None].expand(-1, 3)), []
    for frame, (z, R, h, unit_noise, start, measured, opens) in enumerate(zip(*columns)):
        if len(z) < len(value):
            value, rate, covariance, misses = (x[: len(z)] for x in (value, rate, covariance, misses))
            adapted.keep(len(z))
        value, covariance = _predict(space, value, rate, covariance, h)
        added = adapted.density[..., None, None] * unit_noise
        covariance = covariance + (added.permute(0, 2, 1, 3)[..., None] * eye[:, None]).reshape(-1, 6, 6)

        spread = covariance[:, :3, :3] + R * (adapted.loudness[..., None] * adapted.loudness[:, None]).sqrt()
        innovation, inverse = space.difference(z, value)[..., None], torch.linalg.inv_ex(spread)[0]
        used = measured & ((innovation.mT @ inverse @ innovation)[:, 0, 0] < GATE)
        gain = covariance[..., :3] @ inverse * used[:, None, None]
        correction, shrink = gain @ innovation, gain @ covariance[:, :3]
        value, rate = space.move(value, correction[:, :3, 0]), rate + correction[:, 3:, 0]
        covariance = covariance - (shrink + shrink.mT) / 2

        misses = (misses + measured) * ~used
        adapted.hear(innovation[..., 0] / spread.diagonal(dim1=1, dim2=2).sqrt(), used, misses * measured)
        adapted.learn(frame, correction, shrink, unit_noise, used)
        if (lost := opens | (misses >= PATIENCE)).any():
            keep = ~lost[:, None]
            value, rate, covariance = value.where(keep, z), rate * keep, covariance.where(keep[..., None], start)
            misses = misses * ~lost
            adapted.restart(lost & ~opens)
        history.append((value, rate, covariance, adapted.density))
    return Filtered(*(torch.cat(column)[order.argsort()] for column in zip(*history)))


def filter_pose(seen: Measurements, settings: Settings) -> tuple[Filtered, Filtered]:
    """Position and attitude, with their rates and covariances."""
    tracks, eye = seen.tracks, torch.eye(3, dtype=torch.float64)
    step = tracks.step_seconds[tracks.track]
    # The range and ray that shape the noise are medians of the past, or an outlier would set its own gate.
    past = (torch.arange(tracks.frames)[:, None] - torch.arange(9)).maximum(tracks.starts[tracks.track, None])
    past = tracks.neighbours(tracks.measured)[0][past]
    distance = torch.maximum(seen.distance[:, 0], seen.boxes.dims.amax(-1))[past].median(1).values
    ray = normalize(seen.ray[past].median(1).values)
    on_ray = ray[:, :, None] * ray[:, None]
    center_noise = distance[:, None, None] ** 2 * (settings.across**2 * (eye - on_ray) + settings.along**2 * on_ray)
    center_density = distance**2 * settings.across * settings.along / (step**3 * settings.center_span**4)
    angle_noise = (settings.angle**2 * eye).expand(tracks.frames, 3, 3)
    angle_density = settings.angle**2 / (step**3 * settings.rotation_span**4)
    position = run(POSITION, tracks, seen.boxes.center, center_noise, center_density)
    return position, run(ATTITUDE, tracks, matrix_to_quaternion(seen.boxes.R), angle_noise, angle_density)


def smooth(seen: Measurements, settings: Settings) -> Boxes:
    """[F] boxes in the camera frame. Dims are the running geometric mean of the keyframes'."""
    position, attitude = filter_pose(seen, settings)
    tracks, weight = seen.tracks, seen.tracks.measured[:, None] + 1e-6
    terms = torch.cat([seen.boxes.dims.log() * weight, weight], -1)
    running = terms.cumsum(0)
    running = running - (running - terms)[tracks.starts][tracks.track]
    boxes = Boxes(position.value, (running[:, :3] / running[:, 3:]).exp(), quaternion_to_matrix(attitude.value))
    return seen.to_camera(boxes, settings.upright)
