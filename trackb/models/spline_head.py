"""From the network's controls to boxes. Controls of zero give a plain smoothing spline through the keyframes."""

import math
from dataclasses import replace
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.geometry.columnwise import (
    COLUMNS,
    dot,
    normalize,
    quaternion_product,
    quaternion_to_matrix,
    rotate,
    rotate_back,
    rotvec_to_quaternion,
    same_hemisphere,
)
from trackb.geometry.pose import Pose
from trackb.geometry.precision import Constant
from trackb.models.coordinates import PARTS
from trackb.models.groups import channels, split, width
from trackb.models.scene import SceneSums, Steadying
from trackb.models.smoothing_spline import SmoothingSpline
from trackb.models.staged import realigned
from trackb.models.survey import Survey, squashed, whiteness
from trackb.models.timeline import Timeline

RELATIVE = 3  # ray, log range and turn, each against the reference
FITS = PARTS + RELATIVE + 1  # and the drift against the scene
SCALES = 5  # log dims, log range, and log range in sizes
SHORTEST_SPAN, LONGEST_SPAN = 0.08, 200.0  # frames: from passing a keyframe through to averaging a window
BIAS_UNIT = 0.1  # in box sizes, log units and radians
# A jitter in each part. Below it the open bias fades: an accurate estimator has little, and a few videos mislead.
_ROUGH = Constant(torch.tensor([0.07, 0.04, 0.015])[:, None])
_IDENTITY = Constant(torch.tensor([1.0, 0, 0, 0])[:, None])


@channels
class Bias(NamedTuple):
    """An estimator's steady errors, in the forms that they usually take."""

    box_shift: Annotated[Tensor, 3]  # along the box's axes
    sensor_shift: Annotated[Tensor, 3]  # along the sensor's, growing with range
    depth: Annotated[Tensor, 1]  # of the log range alone
    scale: Annotated[Tensor, 1]  # of range and size together
    stretch: Annotated[Tensor, 3]
    box_turn: Annotated[Tensor, 3]
    sensor_turn: Annotated[Tensor, 3]


_CENTER, _DIMS, _ROTATION = torch.eye(PARTS)[:, None].repeat(1, 3, 1)
# [width(Bias), PARTS] the part whose jitter each term of the open bias depends on.
_BIAS_PARTS = Constant(torch.cat(Bias(_CENTER, _CENTER, _CENTER[:1], _CENTER[:1], _DIMS, _ROTATION, _ROTATION)))


@channels
class Fast(NamedTuple):
    """Controls that vary from frame to frame."""

    trust: Annotated[Tensor, FITS]
    span: Annotated[Tensor, FITS]  # added to the slow one, so that it can drop at a bounce
    motion_trust: Annotated[Tensor, 1]  # this box's say in how the scene turns
    log_bounds: Annotated[Tensor, 2]


@channels
class Slow(NamedTuple):
    """Controls that are smoothed along time."""

    span: Annotated[Tensor, FITS]
    stillness: Annotated[Tensor, FITS]  # how far the rate is drawn to zero
    pull: Annotated[Tensor, RELATIVE]  # toward the reference
    blend: Annotated[Tensor, 2]  # of the relative fit, in the center and the rotation
    scene_gates: Annotated[Tensor, 6]  # on the drift and the snap, about each axis
    axes_trust: Annotated[Tensor, 3]  # the say of each of this box's axes in where the scene's walls are


@channels
class BiasControls(NamedTuple):
    """More slow controls, which only the last stage uses."""

    gates: Annotated[Tensor, width(Bias)]
    gated: Annotated[Tensor, width(Bias)]
    open: Annotated[Tensor, width(Bias)]


@channels
class EstimateCues(NamedTuple):
    """The estimate so far, and how the keyframe and then the reference differ from it, in units of jitter."""

    signed: Annotated[Tensor, 2 * 10]  # along the ray, in the center, in the dims, and the turn
    sizes: Annotated[Tensor, 2 * (PARTS + 1)]  # of each part, and across the ray
    whiteness: Annotated[Tensor, 2 * PARTS]
    track_means: Annotated[Tensor, 2 * (PARTS + 1) + 2 * PARTS]  # of the last two
    R: Annotated[Tensor, 9]
    ray: Annotated[Tensor, 3]  # zero where there is no sensor, like the next
    ray_in_box: Annotated[Tensor, 3]
    scales: Annotated[Tensor, SCALES]
    scale_changes: Annotated[Tensor, SCALES]  # from their track's mean


class SplineHead:
    """Fits the keyframes twice, as they are and relative to a reference, and blends the two.

    The reference is the Kalman box, which carries the camera's shake but is sometimes lost; without one it is the
    last estimate, whose lag the second fit removes. Ray and log range pass shake on even from a wrong distance.
    """

    def __init__(self, batch: Batch, timeline: Timeline, scene: SceneSums | None, realign: bool, open_bias: bool):
        self.timeline, self.spline = timeline, SmoothingSpline(timeline)
        self.survey, self.steadying = Survey(batch, timeline, self.spline), Steadying(scene, timeline)
        self.coordinates, self.realign, self.open_bias = self.survey.coordinates, realign, open_bias
        self._see(self.survey.seen, self.survey.estimate)

    def _see(self, seen: Pose, estimate: Pose) -> None:
        self.seen, self.estimate = replace(seen, q=same_hemisphere(seen.q, estimate.q)), estimate
        self.keyframes, kalman = self.coordinates.parts(self.seen), self.survey.kalman
        self.reference = estimate if kalman is None else kalman.where(self.survey.has_kalman, estimate)

    def cues(self) -> list[Tensor]:
        timeline, coordinates, estimate = self.timeline, self.coordinates, self.estimate
        R, (ray, distance) = quaternion_to_matrix(estimate.q), coordinates.polar(estimate.center)
        ray = ray * coordinates.nearness(distance)

        others = torch.stack([self.keyframes, coordinates.parts(self.reference)])  # [2, PARTS, 4, N]
        miss = others - coordinates.parts(estimate)
        shown = torch.stack([timeline.measured, torch.ones_like(timeline.measured)])
        scaled = miss * (shown / self.survey.jitter)[:, :, None]
        center, dims, q = scaled.unbind(1)
        along, squares = dot(center[:, :3], ray), scaled.square().sum(COLUMNS)
        across = (squares[:, :1] - along.square()).clamp_min(0)
        turn = quaternion_product(estimate.inverse_q, q)
        sizes = (((torch.cat([squares, across], 1) + 0.0025).log() / 4).clamp_max(4) * shown).flatten(0, 1)
        white = whiteness(miss[0], timeline)

        apparent = (distance.log() - coordinates.log_size).clamp_max(5)
        scales = torch.cat([estimate.log_dims, apparent + coordinates.log_size, apparent - 2.5])
        means = timeline.keyframe_mean(torch.cat([sizes, white, scales]))
        cues = EstimateCues(
            signed=squashed(torch.cat([along, center[:, :3], dims[:, :3], turn[:, 1:]], 1).flatten(0, 1)),
            sizes=sizes,
            whiteness=white,
            track_means=2 * means[:-SCALES],
            R=R.flatten(0, 1),
            ray=ray,
            ray_in_box=rotate_back(R, ray),
            scales=scales.clamp(-7, 7) / 2,
            scale_changes=squashed(20 * (scales - means[-SCALES:])),
        )
        return [*self.survey.cues, *cues, self.steadying.cues]

    def refine(self, fast: Tensor, slow: Tensor, last: bool) -> Pose:
        slow, for_bias = slow.split_with_sizes([width(Slow), width(BiasControls)], 1)
        frame, controls = split(Fast, fast), split(Slow, self.timeline.spread(slow))
        log_span = (
            math.log(SHORTEST_SPAN) + math.log(LONGEST_SPAN / SHORTEST_SPAN) * (controls.span + frame.span).sigmoid()
        )
        damping, stiffness = (2 * log_span + _bounded(controls.stillness, 8) - 3).exp(), (4 * log_span).exp()
        for_boxes, for_drift = zip(
            *(x.split_with_sizes([FITS - 1, 1]) for x in (_weight(frame.trust), damping, stiffness))
        )
        pull, blend = (_bounded(controls.pull, 10) - 6).exp(), (2 * controls.blend).sigmoid()
        pose = self._fitted(for_boxes, pull, blend)

        turn = None
        if self.steadying.scene is not None:
            drift_gate, snap_gate = (2 * controls.scene_gates - 1).sigmoid().split(3)
            trusts = _weight(frame.motion_trust), _weight(controls.axes_trust)
            q, snap = self.steadying(
                pose.q, *trusts, drift_gate, lambda drift: self.spline.fit(drift[None], *for_drift).squeeze(0)
            )
            pose, turn = replace(pose, q=q), snap_gate * snap
        elif not last:
            self.steadying.alone(_weight(controls.axes_trust))

        if last:
            self._log_bounds = 2 * frame.log_bounds - 3 + torch.cat([self.coordinates.log_size, self.coordinates.zero])
            return self._unbiased(pose, self._bias(split(BiasControls, self.timeline.spread(for_bias))), turn)
        if turn is not None:
            pose = replace(pose, q=quaternion_product(pose.q, rotvec_to_quaternion(turn)))
        with torch.no_grad():
            estimate = pose.map(Tensor.detach)
            self._see(realigned(self.seen, estimate, self.timeline) if self.realign else self.seen, estimate)
        return pose

    def _fitted(self, settings: tuple[Tensor, ...], pull: Tensor, blend: Tensor) -> Pose:
        trust, damping, stiffness = settings
        seen, reference, coordinates = self.seen, self.reference, self.coordinates
        (ray, distance), (reference_ray, reference_distance) = map(coordinates.polar, (seen.center, reference.center))
        identity, zero = _IDENTITY.like(ray), coordinates.zero
        turn = same_hemisphere(reference.turn_to(seen), identity) - identity
        relative = ray - reference_ray, zero, (distance / reference_distance).log(), zero, zero, zero, turn

        values = torch.cat([self.keyframes.flatten(0, 1), *relative]).unflatten(0, (PARTS + RELATIVE, 4))
        weight, pull = trust * self.spline.keyframe_weight, torch.cat([*[zero] * PARTS, pull])
        parts, fitted = self.spline.fit(values, weight, damping, stiffness, pull).split(PARTS)

        pose = coordinates.pose(parts)
        ray, _, log_range, _, turn = fitted.flatten(0, 1).split_with_sizes([3, 1, 1, 3, 4])  # each padded to four
        center = (reference_ray + ray) * (reference_distance * log_range.clamp(-20, 20).exp())
        q = same_hemisphere(quaternion_product(reference.q, turn + identity), pose.q)
        center_blend, q_blend = blend.split(1)
        return replace(pose, center=pose.center.lerp(center, center_blend), q=normalize(pose.q.lerp(q, q_blend)))

    def _bias(self, controls: BiasControls) -> Bias:
        bias = controls.gated * (4 * controls.gates - 2).sigmoid()
        if self.open_bias:
            roughness = (self.survey.jitter / _ROUGH.like(bias)).clamp_max(1).square()
            bias = bias + controls.open * (_BIAS_PARTS.like(bias) @ roughness)
        return split(Bias, BIAS_UNIT * bias)

    def _unbiased(self, pose: Pose, bias: Bias, snap: Tensor | None) -> Pose:
        R, (ray, distance) = quaternion_to_matrix(pose.q.detach()), self.coordinates.polar(pose.center.detach())
        lever = distance * self.coordinates.nearness(distance)
        from_sensor = ray * ((bias.depth + bias.scale).exp() - 1) + 0.1 * bias.sensor_shift
        center = pose.center + rotate(R, bias.box_shift) * self.coordinates.size + from_sensor * lever
        turn = bias.box_turn + rotate_back(R, bias.sensor_turn)
        q = quaternion_product(pose.q, rotvec_to_quaternion(turn if snap is None else turn + snap))
        return Pose(center, pose.log_dims + bias.scale + bias.stretch, q, COLUMNS)

    def log_bounds(self) -> Tensor:
        return self._log_bounds


def _bounded(x: Tensor, limit: float) -> Tensor:
    """limit × tanh(x / 3), through the sigmoid, which a CPU computes ten times as fast."""
    return (2 * limit) * ((2 / 3 * x).sigmoid() - 0.5)


def _weight(x: Tensor) -> Tensor:
    """Between e⁻⁷ and e⁷: enough to ignore a box that is a thousand jitters off."""
    return _bounded(x, 7).exp()
