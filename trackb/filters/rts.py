"""A label-aligned, outlier-robust Kalman/RTS smoother, with rotation on SO(3) and real time steps."""

from dataclasses import dataclass, replace

from torch import Tensor

from trackb.filters.fits import Fit, Prior, RotationFit, VectorFit
from trackb.filters.frames import Measurements
from trackb.filters.self_tuning import SelfTuned
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import quaternion_to_matrix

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
    """The smoother's settings. A part whose channel is None tunes itself on each track."""

    center: Channel | None = Channel(3.0, depth=2.0)
    dims: Channel | None = Channel(20.0, stillness=1.0)
    rotation: Channel | None = Channel(3.0)
    upright: bool = False  # name the vertical axis y, rather than keep the input's labels


UNTUNED = Settings(None, None, None)
_STILL = Channel(243.0, outlier=1.0, stillness=81.0)
STARTS = {  # where a search on ground truth may begin: with an object that moves, or one that does not
    "center": [Channel(3.0, depth=2.0), replace(_STILL, depth=2.0)],
    "dims": [Channel(20.0, stillness=1.0)],
    "rotation": [Channel(3.0), _STILL],
}


def _solved(fit: Fit, channel: Channel) -> Tensor:
    fit.solve_robustly(Prior(fit.tracks, channel.span, channel.stillness), channel.outlier, ROUNDS)
    return fit.value


def smooth_center(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3]."""
    return _solved(VectorFit(seen.tracks, seen.boxes.center, seen.ray, channel.depth), channel)


def smooth_dims(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3]."""
    return _solved(VectorFit(seen.tracks, seen.boxes.dims.log()), channel).exp()


def smooth_rotation(seen: Measurements, channel: Channel) -> Tensor:
    """[F, 3, 3]."""
    return quaternion_to_matrix(_solved(RotationFit(seen, min(channel.span, 3.0)), channel))


def smooth(seen: Measurements, settings: Settings) -> Boxes:
    """[F] boxes in the frame that they came in."""
    own = SelfTuned(seen)
    center = own.center if settings.center is None else smooth_center(seen, settings.center)
    dims = own.dims if settings.dims is None else smooth_dims(seen, settings.dims)
    R = own.rotation if settings.rotation is None else smooth_rotation(seen, settings.rotation)
    return seen.to_camera(Boxes(center, dims, R), settings.upright)
