"""The One-Euro filter (Casiez, Roussel and Vogel, 2012): a causal low-pass whose cutoff rises with speed.

Two things are added: it starts as a running mean, and an outlier pulls no harder than a few usual steps.
"""

from dataclasses import dataclass

from torch import Tensor

from trackb.filters.frames import Measurements, steps
from trackb.filters.rivals import Rival, best_so_far, difference
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import norm, normalize, quaternion_to_matrix
from trackb.tracks.tracks import Tracks


@dataclass(frozen=True)
class Channel:
    """The cutoff, in cycles a frame, is `cutoff` plus `beta` times the speed, in box sizes or radians a frame."""

    cutoff: float
    beta: float
    outlier: float = 1e9  # usual steps, to which a longer one is cut


@dataclass(frozen=True)
class Settings:
    """The filter's settings. A part whose channel is None follows whichever of `RIVALS` has predicted it best."""

    center: Channel | None = None
    dims: Channel | None = None
    rotation: Channel | None = None
    upright: bool = False  # name the vertical axis y, rather than keep the input's labels


UNTUNED = Settings()
RIVALS = [Channel(0.3, 0.0), Channel(0.1, 0.0, 4.0), Channel(0.03, 0.0, 3.0), Channel(0.01, 0.0, 2.0)]
_STARTS = [Channel(0.3, 1.0, 81.0), Channel(0.1, 0.1, 3.0), Channel(0.003, 0.01, 1.0)]
STARTS = dict.fromkeys(("center", "dims", "rotation"), _STARTS)  # where a search on ground truth may begin


def _filter(keyframes: Tracks, y: Tensor, channel: Channel | None) -> Tensor:
    """Filter vectors [K, 3] or quaternions [K, 4]."""
    if channel is None:
        outputs = [_filter(keyframes, y, rival) for rival in RIVALS]
        return best_so_far(keyframes, y, [Rival(x, norm(difference(x.roll(1, 0), y))) for x in outputs])
    from trackb.filters.one_euro_loop import filter_tracks  # numba takes a third of a second to start

    rotation = y.shape[1] == 4
    beta = channel.beta * (2.0 if rotation else 1.0)  # a quaternion moves by half the angle
    out = y.new_empty(y.shape)
    lengths, dt, values = (x.contiguous().numpy() for x in (keyframes.lengths, steps(keyframes), y))
    filter_tracks(lengths, dt, values, float(channel.cutoff), beta, float(channel.outlier), out.numpy())
    return normalize(out) if rotation else out


def smooth_center(keys: Measurements, channel: Channel | None) -> Tensor:
    """[K, 3], of measurements that are all keyframes."""
    size = keys.size[keys.tracks.starts[keys.tracks.track]]
    return _filter(keys.tracks, keys.boxes.center / size, channel) * size


def smooth_dims(keys: Measurements, channel: Channel | None) -> Tensor:
    """[K, 3], likewise."""
    return _filter(keys.tracks, keys.boxes.dims.log(), channel).exp()


def smooth_rotation(keys: Measurements, channel: Channel | None) -> Tensor:
    """[K, 3, 3], likewise."""
    return quaternion_to_matrix(_filter(keys.tracks, keys.quaternion, channel))


def smooth(seen: Measurements, settings: Settings) -> Boxes:
    """[F] boxes in the frame that they came in."""
    keys = seen.keyframes
    center, dims = smooth_center(keys, settings.center), smooth_dims(keys, settings.dims)
    boxes = Boxes(center, dims, smooth_rotation(keys, settings.rotation))
    return seen.to_camera(seen.between(boxes), settings.upright)
