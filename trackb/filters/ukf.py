"""A causal unscented Kalman filter with outlier gating, whose process noise adapts by ASNC.

Position with velocity, and attitude with angular velocity, are two filters of six states that share this code. Each
measures its own measurement noise as it goes. ASNC follows Park and D'Amico (arXiv 2206.03796).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from trackb.filters.frames import Measurements, steps
from trackb.filters.rivals import Rival, best_so_far, difference
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import normalize, quaternion_to_matrix
from trackb.tracks.tracks import Tracks

LISTENING = 6  # keyframes that give the first measurement noise; all but the last are passed on as they are


@dataclass(frozen=True)
class Channel:
    """How position or attitude is filtered. Nothing has a unit, since all is relative to the measured noise."""

    span: float = 1.0  # frames that the first process noise would average over
    leeway: float = 1e8  # how far the process noise may move from that, either way
    pace: float = 1e3  # the deviation of the first rate, in measurement deviations a frame
    patience: float = 6.0  # rejected keyframes that must agree with each other before the filter starts afresh


@dataclass(frozen=True)
class Settings:
    """The filter's settings. A part whose channel is None follows whichever of `RIVALS` has predicted it best."""

    center: Channel | None = None
    rotation: Channel | None = None
    upright: bool = False  # name the vertical axis y, rather than keep the input's labels


UNTUNED = Settings()
RIVALS = [Channel(), Channel(4.0, 1e2, 1.0, 10.0), Channel(50.0, 1.0, 0.01, 30.0)]  # agile, steady and still
STARTS = {"center": RIVALS, "rotation": RIVALS}  # where a search on ground truth may begin


class Filtered(NamedTuple):
    """The state after each of K keyframes. Time is in the track's median steps."""

    value: Tensor  # [K, 3] or [K, 4]
    rate: Tensor  # [K, 3]
    covariance: Tensor  # [K, 6, 6]
    density: Tensor  # [K, 3] of the process noise
    miss: Tensor  # [K, 1] the innovation's length


def run(keyframes: Tracks, y: Tensor, channel: Channel, axes: Tensor | None = None) -> Filtered:
    """Filter positions [K, 3] or quaternions [K, 4], with independent errors along the rows of `axes` [K, 3, 3]."""
    from trackb.filters.ukf_loop import filter_tracks  # numba takes a third of a second to start

    count, width = y.shape
    opening = keyframes.starts[:, None] + torch.arange(LISTENING).minimum(keyframes.lengths[:, None] - 1)
    moves = difference(y[opening[:, :-1]], y[opening[:, 1:]])
    first_noise = moves.diff(n=2, dim=1).square().mean(-1).median(1).values / 20  # a third difference's gain
    axes = torch.eye(3, dtype=y.dtype).expand(count, 3, 3) if axes is None else axes
    given = keyframes.lengths, steps(keyframes), pad(y, (0, 4 - width)), axes, first_noise
    state = Filtered(*(y.new_empty(count, *shape) for shape in ((4,), (3,), (6, 6), (3,), (1,))))
    settings = map(float, (channel.span, channel.pace, channel.leeway, channel.patience))
    arguments: list[Any] = [*(x.contiguous().numpy() for x in given), *settings, *(x.numpy() for x in state)]
    filter_tracks(width == 4, *arguments)
    listening = torch.arange(count) - keyframes.starts[keyframes.track] < LISTENING - 1
    return state._replace(value=y.where(listening[:, None], state.value[:, :width]))


def _filter(keyframes: Tracks, y: Tensor, channel: Channel | None, axes: Tensor | None = None) -> Tensor:
    if channel is not None:
        return run(keyframes, y, channel, axes).value
    states = [run(keyframes, y, rival, axes) for rival in RIVALS]
    return best_so_far(keyframes, y, [Rival(state.value, state.miss) for state in states])


def _ray_axes(ray: Tensor) -> Tensor:
    """[K, 3, 3] rows across, across and along each ray: the reflection that swaps it with the z axis."""
    normal = normalize(ray - torch.tensor([0.0, 0, -1]))
    return torch.eye(3) - 2 * normal[:, :, None] * normal[:, None]


def smooth_center(keys: Measurements, channel: Channel | None) -> Tensor:
    """[K, 3], of measurements that are all keyframes."""
    return _filter(keys.tracks, keys.boxes.center, channel, _ray_axes(keys.ray))


def smooth_rotation(keys: Measurements, channel: Channel | None) -> Tensor:
    """[K, 3, 3], likewise."""
    return quaternion_to_matrix(_filter(keys.tracks, keys.quaternion, channel))


def smooth(seen: Measurements, settings: Settings) -> Boxes:
    """[F] boxes in the frame that they came in. Dims are the running geometric mean of the keyframes'."""
    keys = seen.keyframes
    first, log_dims = keys.tracks.starts[keys.tracks.track], keys.boxes.dims.log()
    total = log_dims.cumsum(0)
    dims = ((total - (total - log_dims)[first]) / (torch.arange(len(first)) - first + 1)[:, None]).exp()
    boxes = Boxes(smooth_center(keys, settings.center), dims, smooth_rotation(keys, settings.rotation))
    return seen.to_camera(seen.between(boxes), settings.upright)
