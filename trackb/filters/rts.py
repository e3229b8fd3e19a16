"""A label-aligned, outlier-robust Kalman/RTS smoother, with rotation on SO(3) and real time steps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from trackb.filters.constant_rate import ConstantRate
from trackb.filters.frames import Measurements
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import (
    dot,
    matrix_to_quaternion,
    norm,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    quaternion_to_rotvec,
    rotvec_to_matrix,
    rotvec_to_quaternion,
)
from trackb.tracks.tracks import Tracks

ROUNDS = 4  # of reweighting


@dataclass(frozen=True)
class Channel:
    """How one part of the box is smoothed. Nothing has a unit, so one setting serves any size and frame rate."""

    span: float  # frames averaged either way: the fourth root of measurement noise over process noise
    outlier: float = 2.5  # the Cauchy scale, in typical residuals of the track
    stillness: float = 1e-3  # how strongly the rate is drawn to zero
    depth: float = 1.0  # for the center: noise along the ray over noise across it


@dataclass(frozen=True)
class Settings:
    """The smoother's settings."""

    center: Channel = Channel(3.0, depth=2.0)
    dims: Channel = Channel(20.0, stillness=1.0)
    rotation: Channel = Channel(3.0)
    upright: bool = False  # name the vertical axis y, rather than keep the input's labels


def _prior(tracks: Tracks, channel: Channel) -> ConstantRate:
    dt = tracks.seconds.diff(prepend=tracks.seconds[:1]) / tracks.step_seconds[tracks.track] / channel.span
    return ConstantRate(dt.where(tracks.continues, 1), tracks.continues, channel.stillness / channel.span)


def _reweighted(tracks: Tracks, channel: Channel, solve: Callable[[Tensor], Tensor]) -> None:
    """Call `solve(precision)`, which returns each frame's residual [F, 1], with Cauchy weights that improve."""
    measured = tracks.measured[:, None].double()
    keyframes = tracks.sum(measured)
    base = (measured + (keyframes == 0)[tracks.track]) / channel.span
    weight = torch.ones_like(base)
    for _ in range(ROUNDS + 1):
        residual = solve(base * weight) + 1e-9
        typical = (tracks.sum(residual.log() * measured) / keyframes.clamp_min(1)).exp()[tracks.track]
        weight = (1 + (residual / (channel.outlier * typical)).square()).reciprocal().clamp_min(1e-6)


def smooth_center(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3]."""
    tracks, ray, prior = seen.tracks, seen.ray, _prior(seen.tracks, channel)
    origin = seen.boxes.center[tracks.starts][tracks.track]
    y = smoothed = seen.boxes.center - origin
    shape = torch.eye(3) - (1 - channel.depth**-2) * ray[:, :, None] * ray[:, None]
    shape = shape * channel.depth

    def solve(precision: Tensor) -> Tensor:
        nonlocal smoothed
        smoothed = prior.smooth_coupled(y, shape * precision[..., None])
        miss = y - smoothed
        return (dot(miss, miss) - (1 - channel.depth**-2) * dot(miss, ray).square()).clamp_min(0).sqrt()

    _reweighted(tracks, channel, solve)
    return smoothed + origin


def smooth_dims(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3]."""
    prior, y = _prior(seen.tracks, channel), seen.boxes.dims.log()
    origin = y[seen.tracks.starts][seen.tracks.track]
    smoothed = y

    def solve(precision: Tensor) -> Tensor:
        nonlocal smoothed
        smoothed = prior.smooth(y - origin, precision) + origin
        return norm(y - smoothed)

    _reweighted(seen.tracks, channel, solve)
    return smoothed.exp()


def smooth_rotation(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3, 3], by Gauss-Newton on SO(3) from a light average of the matrices."""
    tracks, prior = seen.tracks, _prior(seen.tracks, channel)
    measured = matrix_to_quaternion(seen.boxes.R)
    start = _prior(tracks, Channel(min(channel.span, 3.0), stillness=1.0))
    mean = start.smooth(seen.boxes.R.flatten(1), (tracks.measured[:, None] + 1e-3).double() / min(channel.span, 3.0))
    q = matrix_to_quaternion(mean.unflatten(1, (3, 3)), squarings=5)

    def turn(to: Tensor, origin: Tensor) -> Tensor:
        return quaternion_to_rotvec(quaternion_product(to, quaternion_inverse(origin)))

    miss = turn(measured, q)

    def solve(precision: Tensor) -> Tensor:
        nonlocal q, miss
        advance = turn(q, q.roll(1, 0))
        correction = prior.smooth_coupled(miss, precision[..., None] * torch.eye(3), rotvec_to_matrix(advance), advance)
        q = quaternion_product(rotvec_to_quaternion(correction), q)
        miss = turn(measured, q)
        return norm(miss)

    _reweighted(tracks, channel, solve)
    return quaternion_to_matrix(q)


def smooth(seen: Measurements, settings: Settings) -> Boxes:
    """[F] boxes in the camera frame."""
    center, dims = smooth_center(seen, settings.center), smooth_dims(seen, settings.dims)
    return seen.to_camera(Boxes(center, dims, smooth_rotation(seen, settings.rotation)), settings.upright)
