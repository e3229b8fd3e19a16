"""The RTS smoother with no settings: each track's keyframes say how widely to average, and whether it stands still."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from trackb.filters import spans
from trackb.filters.fits import Fit, Prior, RotationFit, VectorFit, turn_between
from trackb.filters.frames import Measurements
from trackb.filters.jitter import Jitter, around, tamed
from trackb.geometry.rotations import norm, quaternion_to_matrix, rotate, slerp
from trackb.tracks.tracks import Tracks

ROUNDS = 3  # of choosing spans, solving and reweighting
# Of the average that rotations start from. A narrower one can wind a whole turn through a burst of outliers, but a
# fast spin, in radians a frame, needs one.
FIRST_SPAN, FAST_SPIN = 2.0, 0.7
COASTING = 5.0  # frames for which a rate carries on into a gap
STILL_OUTLIER = 0.4  # so narrow a Cauchy scale finds the mode of the keyframes, even where most are wrong
STILL_DEPTH = 5.0  # rays from two places fix a still box better than either's depth does
ILL_BEHAVED = 0.05  # the share of suspect keyframes above which errors are not just white jitter
# Distances from the still box, in local RMS jumps.
ASTRAY, ASTRAY_SHARE = 3.0, 0.25  # a track moves if this share of it is this far off
ELSEWHERE = (5.0, 8.0)  # so does any stretch that is this far off; between the two, the fits are blended


def _moving(keyframes: Tracks, span: Tensor) -> Prior:
    """The prior for each track's span [N, 1], with just enough stillness to determine a lone keyframe's rate."""
    span = span[keyframes.track]
    return Prior(keyframes, span, 1e-5 / span.clamp_min(1) ** 2)


def _still(fit: Fit, weight: Tensor) -> Tensor:
    """One pose for the whole track."""
    fit.solve_robustly(Prior(fit.tracks, spans.SPANS[-1], 100.0), STILL_OUTLIER, 4, weight)
    return fit.value


def _stillness(jitter: Jitter, choice: spans.Choice, apart: Tensor) -> Tensor:
    """[K, 1] from 0 to 1: how far to prefer the still box to the moving one, which is `apart` [K, 3] from it.

    An estimator's slow errors grow with its jitter, and the likelihood takes them for motion. Where there is nothing
    but white jitter, it needs no help.
    """
    keyframes, nearby = jitter.keyframes, jitter.local(8)

    def share(mask: Tensor) -> Tensor:
        return keyframes.sum(mask.double()) / keyframes.lengths[:, None]

    well_behaved = (choice.white.prod(1, keepdim=True) > 0.5) & (share(jitter.suspect) < ILL_BEHAVED)
    astray = share(norm(apart) > ASTRAY * nearby) > ASTRAY_SHARE
    mostly_astray = share(norm(apart) > ASTRAY * jitter.usual[keyframes.track]) > 0.5  # which outliers cannot hide
    still = ~(well_behaved | astray | mostly_astray | jitter.vibrates())
    # A place that was reached in one leap is a wrong object's, and not one where this object has been.
    leap = around(keyframes, norm(jitter.jumps), 32, torch.maximum)
    distance = around(keyframes, norm(apart) / nearby.maximum(leap / 4), 4, torch.maximum)
    near, far = ELSEWHERE
    return still[keyframes.track] * ((far - distance) / (far - near)).clamp(0, 1)


def _vectors(keyframes: Tracks, y: Tensor, unit: Tensor | float, still: VectorFit | None) -> tuple[Tensor, Tensor]:
    """Smooth y [K, 3] along the principal axes of its jitter, since depth is often far noisier than bearing.

    `still` is how to fit it as one value, if it may be that. Returns the values, and their stillness [K, 1].
    """
    jitter = Jitter(keyframes, y, unit)
    weight, origin = jitter.first_weights, y[keyframes.starts[keyframes.track]]
    scatter = keyframes.sum(weight[..., None] * jitter.jumps[:, :, None] * jitter.jumps[:, None])
    axes = torch.linalg.eigh(scatter).eigenvectors[keyframes.track]
    along = rotate(axes.mT, y - origin)
    thrice = keyframes.select(torch.arange(len(keyframes)).repeat(3))  # each axis is a track of its own
    fit = VectorFit(thrice, along.T.reshape(-1, 1))
    for _ in range(ROUNDS):
        choice = spans.choose(keyframes, along, weight, each_axis=True)
        prior = _moving(thrice, choice.span.T.reshape(-1, 1))
        for _ in range(2):
            fit.solve(prior, weight.repeat(3, 1))
            weight = jitter.weights(fit.miss.view(3, -1).T)
    moving = origin + rotate(axes, fit.value.view(3, -1).T)
    if still is None:
        return moving, torch.zeros_like(weight)
    at_rest = _still(still, weight)
    stillness = _stillness(jitter, choice, moving - at_rest)
    return moving.lerp(at_rest, stillness), stillness


def _rotations(keys: Measurements, maybe_still: Tensor) -> Tensor:
    """[K, 3, 3]. Only keyframes that are `maybe_still` [K, 1] can be held at rest."""
    keyframes, q = keys.tracks, keys.quaternion
    turns = turn_between(q.roll(1, 0), q)
    jitter, spin = Jitter(keyframes, turns.cumsum(0), 1.0), keyframes.median(norm(turns)[:, 0], keyframes.continues)
    weight = jitter.first_weights
    first_span = FIRST_SPAN / (spin.nan_to_num(0) / FAST_SPIN).square().clamp_min(1)
    fit = RotationFit(keys, first_span[keyframes.track, None], weight)
    for _ in range(ROUNDS):
        choice = spans.choose(keyframes, fit.unrolled(), weight, each_axis=False)
        prior = _moving(keyframes, choice.span)
        for _ in range(2):
            fit.solve(prior, weight)
            weight = jitter.weights(fit.miss)
    if not maybe_still.any():
        return quaternion_to_matrix(fit.value)
    at_rest = _still(RotationFit(keys, spans.SPANS[-1], weight), weight)
    stillness = maybe_still * _stillness(jitter, choice, turn_between(at_rest, fit.value))
    return quaternion_to_matrix(slerp(fit.value, at_rest, stillness))


def _through(tracks: Tracks) -> Prior:
    """The prior under which a curve passes through the keyframes, and straightens in a long gap."""
    return Prior(tracks, spans.SPANS[0], (spans.SPANS[0] / COASTING) ** 2)


def _bridged(seen: Measurements, y: Tensor, at_keyframes: Tensor) -> Tensor:
    """y [F, 3] with new values at the keyframes, and a curve between them."""
    if seen.keys.all():
        return at_keyframes
    fit = VectorFit(seen.tracks, y.index_put((seen.keys,), at_keyframes))
    fit.solve(_through(seen.tracks), 1.0)
    return fit.value.index_put((seen.keys,), at_keyframes)


class SelfTuned:
    """The smoothed parts of the boxes, each worked out when it is first asked for."""

    def __init__(self, seen: Measurements) -> None:
        self.seen = seen

    @cached_property
    def _center_and_stillness(self) -> tuple[Tensor, Tensor]:
        keys = self.seen.keyframes
        center = tamed(keys.tracks, keys.boxes.center, keys.size)
        still = VectorFit(keys.tracks, center, keys.ray, STILL_DEPTH) if keys.in_world else None
        return _vectors(keys.tracks, center, keys.size, still)

    @cached_property
    def center(self) -> Tensor:
        """[F, 3]."""
        return _bridged(self.seen, self.seen.boxes.center, self._center_and_stillness[0])

    @cached_property
    def dims(self) -> Tensor:
        """[F, 3]. Most objects keep their size, in any frame."""
        seen, keys = self.seen, self.seen.keyframes
        y = keys.boxes.dims.log()
        if not y.diff(dim=0)[keys.tracks.continues[1:]].any():
            return seen.boxes.dims
        return _bridged(seen, seen.boxes.dims.log(), _vectors(keys.tracks, y, 1.0, VectorFit(keys.tracks, y))[0]).exp()

    @cached_property
    def rotation(self) -> Tensor:
        """[F, 3, 3]. What travels is likely to turn, so only a box whose center mostly rests is held at rest."""
        seen, keys = self.seen, self.seen.keyframes
        rests = keys.tracks.sum(self._center_and_stillness[1]) > keys.tracks.lengths[:, None] / 2
        R = _rotations(keys, rests[keys.tracks.track])
        if seen.keys.all():
            return R
        fit = RotationFit(replace(seen, boxes=seen.between(replace(keys.boxes, R=R))), spans.SPANS[0])
        fit.solve(_through(seen.tracks), 1.0)
        return quaternion_to_matrix(fit.value).index_put((seen.keys,), R)
