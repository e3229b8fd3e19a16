"""A first look at each track: robust splines of a few fixed spans, and how far they lie from the keyframes and from
one another. That is what cross-validation would look at. Nothing here is learned.
"""

from dataclasses import replace
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.geometry.columnwise import (
    COLUMNS,
    dot,
    matrix_to_quaternion,
    norm,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    rotate_back,
    same_hemisphere,
    to_columns,
)
from trackb.geometry.pose import Pose
from trackb.geometry.precision import Constant
from trackb.models.coordinates import PARTS, Coordinates
from trackb.models.groups import channels
from trackb.models.smoothing_spline import SmoothingSpline
from trackb.models.timeline import Timeline

SPANS = {"fine": 0.7, "local": 2.0, "wide": 6.0, "widest": 20.0}  # in keyframes
# In typical misses, for each span. The finest fit follows everything, so that a sharp motion shows as one.
CAUCHY_SCALES = (1000.0, 3.0, 3.0, 3.0)
FLOOR = 5e-5  # in box sizes, log units and half radians: smaller distances are rounding
SPARSEST = 8  # frames from one keyframe to the next; sparser ones are more likely gaps than a stride

_TO_KEYFRAMES = [("seen", other) for other in (*SPANS, "kalman")]
_BETWEEN_FITS = [
    ("fine", "local"), ("local", "wide"), ("wide", "widest"), ("local", "local before"),
    ("kalman", "local"), ("kalman", "widest"), ("kalman", "kalman before"),
]  # fmt: skip
_GAPS = PARTS * len(_TO_KEYFRAMES + _BETWEEN_FITS)
_SPANS = torch.tensor(list(SPANS.values())).repeat_interleave(PARTS)[:, None]
_DAMPING, _STIFFNESS = Constant(0.003 * _SPANS**2), Constant(_SPANS**4)
_SETTLING = Constant(1e-10 * _SPANS**4)  # a weight that keeps rounding out of a stretch with no keyframe
_CAUCHY = Constant(torch.tensor(CAUCHY_SCALES)[:, None, None])
_ONE = Constant(torch.ones(1, 1))


@channels
class SurveyCues(NamedTuple):
    """Distances are logarithms, in units of the track's jitter."""

    gaps: Annotated[Tensor, _GAPS]  # for each of the pairs above, and each part
    whiteness: Annotated[Tensor, 2 * PARTS]  # of the keyframes' misses from the fine fit
    track_means: Annotated[Tensor, _GAPS + 2 * PARTS]  # of both
    jitter: Annotated[Tensor, PARTS]
    motion: Annotated[Tensor, 9]  # velocity in the frame's axes and the box's, and spin
    timing: Annotated[Tensor, 4]  # the steps before and after, the frame rate, and the track's length
    direction: Annotated[Tensor, 1]  # of time
    measured: Annotated[Tensor, 1]
    keyframe_share: Annotated[Tensor, 1]
    has_kalman: Annotated[Tensor, 1]
    kalman_valid: Annotated[Tensor, 1]


class Survey:
    """The decoded boxes of a batch, a first `estimate`, each track's `jitter` [PARTS, N], and `cues`; as columns."""

    def __init__(self, batch: Batch, timeline: Timeline, spline: SmoothingSpline) -> None:
        self.timeline, seen = timeline, Pose.from_repr(to_columns(batch.noisy), COLUMNS)
        self.coordinates = coordinates = Coordinates(seen, timeline)
        weight = spline.keyframe_weight * timeline.keyframe_share.clamp_min(1 / SPARSEST) ** 3  # spans in keyframes
        mean = _local_mean(seen, coordinates, timeline, spline, weight)
        self.seen = replace(seen, q=same_hemisphere(seen.q, mean.q))
        keyframes = coordinates.parts(self.seen)

        miss = _log_root(_squared(keyframes - coordinates.parts(mean)))
        excess = (miss - timeline.keyframe_mean(miss)).exp() / _CAUCHY.like(miss)
        robust = weight / (1 + excess.square().clamp_max(1e4)).flatten(0, 1)
        every_span = torch.cat([keyframes] * len(SPANS))
        fits = spline.fit(every_span, robust + _SETTLING.like(miss), _DAMPING.like(miss), _STIFFNESS.like(miss))
        boxes = dict(zip(SPANS, fits.split(PARTS)), seen=keyframes)
        local = boxes["local"]
        self.estimate = coordinates.pose(local)

        self.kalman, self.has_kalman = None, torch.zeros_like(timeline.has_before)
        kalman, kalman_valid = local, coordinates.zero
        if batch.kalman is not None and batch.kalman_valid is not None:
            decoded = Pose.from_repr(to_columns(batch.kalman), COLUMNS)
            self.kalman = replace(decoded, q=same_hemisphere(decoded.q, self.estimate.q))
            kalman_valid = batch.kalman_valid.float().reshape(1, -1)
            self.has_kalman = timeline.mean(kalman_valid) > 0
            kalman = coordinates.parts(self.kalman).where(self.has_kalman, local)

        boxes |= {"kalman": kalman, "local before": timeline.before(local), "kalman before": timeline.before(kalman)}
        gaps = _log_root(torch.stack([_squared(boxes[a] - boxes[b]) for a, b in _TO_KEYFRAMES + _BETWEEN_FITS]))
        log_jitter = timeline.keyframe_mean(gaps[0])
        self.jitter = log_jitter.exp()
        gaps = ((gaps - log_jitter) / 2).clamp(-3, 4)
        to_keyframes, between_fits = gaps.split_with_sizes([len(_TO_KEYFRAMES), len(_BETWEEN_FITS)])
        gaps = torch.cat([to_keyframes * timeline.measured, between_fits]).flatten(0, 1)
        white = whiteness(keyframes - boxes["fine"], timeline)

        step = batch.step.reshape(1, -1)
        timing = torch.cat([timeline.since, timeline.until, 10 * step, timeline.length / 50])
        self.cues = SurveyCues(
            gaps=gaps,
            whiteness=white,
            track_means=2 * timeline.keyframe_mean(torch.cat([gaps, white])),
            jitter=log_jitter / 2.5 + 2,
            motion=self._motion(local),
            timing=(timing.abs() + 0.02).log().clamp_max(4) / 2,
            direction=step.sign(),
            measured=timeline.measured,
            keyframe_share=timeline.keyframe_share,
            has_kalman=self.has_kalman.float(),
            kalman_valid=kalman_valid,
        )

    def _motion(self, parts: Tensor) -> Tensor:
        timeline, q = self.timeline, self.estimate.q
        rates = (timeline.after(parts) - timeline.before(parts)) * timeline.per_span
        velocity, spin = rates[0, :3], 2 * quaternion_product(rates[2], quaternion_inverse(q))[1:]
        return squashed(100 * torch.cat([velocity, rotate_back(quaternion_to_matrix(q), velocity), spin]))


def _local_mean(
    seen: Pose, coordinates: Coordinates, timeline: Timeline, spline: SmoothingSpline, weight: Tensor
) -> Pose:
    """The mean of nearby keyframes. Matrices have no sign to get wrong, so they give the quaternions theirs."""
    values = torch.cat([seen.center - coordinates.middle, seen.log_dims, quaternion_to_matrix(seen.q).flatten(0, 1)])
    one = _ONE.like(values)
    center, log_dims, R = spline.fit(values[None], weight, one, one)[0].split_with_sizes([3, 3, 9])
    q = matrix_to_quaternion(R.unflatten(0, (3, 3)), squarings=3)
    return Pose(center + coordinates.middle, log_dims, timeline.continuous(q), COLUMNS)


def _squared(vectors: Tensor) -> Tensor:
    return vectors.square().sum(COLUMNS)


def _log_root(squares: Tensor) -> Tensor:
    return (squares + FLOOR**2).log() / 2


def whiteness(miss: Tensor, timeline: Timeline) -> Tensor:
    """[2 × PARTS, N] the cosine between each keyframe's miss [PARTS, 4, N] and those one and two frames before.

    Noise gives much the same mean on any track, and motion that a fit has lost gives another.
    """
    direction = miss * (timeline.measured / (norm(miss) + FLOOR))
    previous = timeline.before(direction)
    return dot(direction, torch.stack([previous, timeline.before(previous)])).flatten(0, 2)


def squashed(x: Tensor) -> Tensor:
    """Linear below one and logarithmic above, so that a millimetre and a metre can both be read."""
    return x.abs().log1p().clamp_max(10) * x.sign() / 2
