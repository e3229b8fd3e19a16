"""The One-Euro filter (Casiez, Roussel and Vogel, 2012): a causal low-pass whose cutoff rises with speed."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trackb.filters.frames import Measurements
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import matrix_to_quaternion, quaternion_to_matrix

RATE_CUTOFF = 0.1  # cycles a frame, for the speed estimate


@dataclass(frozen=True)
class Channel:
    """The cutoff, in cycles a frame, is `cutoff` plus `beta` times the speed, in box sizes or radians a frame."""

    cutoff: float
    beta: float


@dataclass(frozen=True)
class Settings:
    """The filter's settings."""

    center: Channel = Channel(0.05, 0.5)
    dims: Channel = Channel(0.01, 0.01)
    rotation: Channel = Channel(0.05, 0.5)
    upright: bool = False  # name the vertical axis y, rather than keep the input's labels


UNTUNED = Settings()


def _filter(seen: Measurements, y: Tensor, channel: Channel, rotation: bool = False) -> Tensor:
    """Filter y [F, C] over the keyframes, and hold the value between them."""
    tracks = seen.tracks
    latest = tracks.neighbours(tracks.measured)[0]
    since = (tracks.seconds - tracks.seconds[latest.roll(1)]) / tracks.step_seconds[tracks.track]
    elapsed = since.where(tracks.measured & tracks.continues, 0)[:, None]
    order, counts = tracks.lockstep()
    values, dt = y[order].numpy(), elapsed[order].numpy()
    per_dt, rate_gain = 1 / np.where(dt > 0, dt, np.inf), 1 - 1 / (1 + 2 * math.pi * RATE_CUTOFF * dt)
    state, rate, at = values[: counts[0]].copy(), np.zeros_like(values[: counts[0]]), 0
    for count in counts:
        here, state, rate = slice(at, at + count), state[:count], rate[:count]
        target = (
            values[here] * np.copysign(1, (values[here] * state).sum(1, keepdims=True)) if rotation else values[here]
        )
        rate += rate_gain[here] * ((target - state) * per_dt[here] - rate)
        cutoff = channel.cutoff + channel.beta * np.sqrt((rate * rate).sum(1, keepdims=True))
        state += (1 - 1 / (1 + 2 * math.pi * cutoff * dt[here])) * (target - state)
        values[here], at = state, at + count
    return torch.empty_like(y).index_copy_(0, order, torch.from_numpy(values))


def smooth_center(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3]."""
    size = seen.boxes.dims[seen.tracks.starts].mean(-1, keepdim=True)[seen.tracks.track]
    return _filter(seen, seen.boxes.center / size, channel) * size


def smooth_dims(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3]."""
    return _filter(seen, seen.boxes.dims.log(), channel).exp()


def smooth_rotation(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3, 3]. Quaternions are doubled so that their speed is in radians."""
    q = _filter(seen, 2 * matrix_to_quaternion(seen.boxes.R), channel, rotation=True)
    return quaternion_to_matrix(q / q.norm(dim=-1, keepdim=True))


def smooth(seen: Measurements, settings: Settings) -> Boxes:
    """[F] boxes in the camera frame."""
    center, dims = smooth_center(seen, settings.center), smooth_dims(seen, settings.dims)
    return seen.to_camera(Boxes(center, dims, smooth_rotation(seen, settings.rotation)), settings.upright)
