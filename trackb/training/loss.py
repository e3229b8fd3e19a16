"""The objective: L1 on the center, L1 on log dims, and the flip-invariant geodesic angle. Nothing on acceleration.

Pre-training takes the same three errors without their origin or unit; see `LossConfig.scale_free`. The batch's
N cells are columns here.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trackb.batching.batch import Batch
from trackb.config import LossConfig
from trackb.geometry import labellings
from trackb.geometry.columnwise import COLUMNS, norm, quaternion_angle, same_hemisphere, to_columns
from trackb.geometry.pose import Pose
from trackb.metrics import COVERAGE
from trackb.models.base import Prediction
from trackb.models.coordinates import SENSOR_RANGE
from trackb.models.timeline import Timeline

TERMS = ("center", "dims", "angle", "labels", "bounds", "early")
RANGE_ON_A_MAP = 10  # box sizes; it stands in where the origin is too far off to be a sensor
NEGLIGIBLE = 5e-4  # in box sizes, log units and radians: a track whose error is this small is as good as exact
RELABELLED = 1.4  # radians; a longer step in the relabelled truth is a change of labels
HARM, FRAME_HARM = 3, 6  # the most that a track's weight, and a keyframe's, is raised for being made worse


def loss_terms(prediction: Prediction, batch: Batch, config: LossConfig, symmetries: int) -> Tensor:
    """The weighted `TERMS` [6], each summed over the frames that have ground truth.

    `symmetries` is 1 for objects without symmetry, 4 for the flips, and 24 for a model that names its axes afterwards.
    """
    assert batch.gt is not None and batch.gt_valid is not None
    truth, pose = Pose.from_repr(to_columns(batch.gt), COLUMNS), prediction.pose.to_columns()
    valid = batch.gt_valid.float().reshape(1, -1)
    gt, unit = _labelled_like(truth, pose, symmetries), _center_unit(truth, config)
    errors = _errors(pose, gt, unit)
    emphasis = valid
    if config.scale_free:
        timeline = Timeline(batch)
        emphasis = _balanced(errors, valid, timeline, config.balance) * _harm(
            errors, batch, truth, unit, symmetries, timeline
        )
    elif config.balance:
        typical = _track_mean(errors.detach().sum(0, keepdim=True), valid, Timeline(batch))
        emphasis = valid * (4 * typical + 0.08) ** -config.balance

    boxes = errors * emphasis
    if config.scale_free and config.jitter:
        jitter = _jitter(pose, gt, unit, timeline)
        steady = valid * timeline.before(valid) * (quaternion_angle(gt.map(timeline.before).turn_to(gt)) < RELABELLED)
        boxes = boxes + config.jitter * jitter * _balanced(jitter, steady, timeline, config.balance)

    def weighted(per_part: Tensor) -> list[Tensor]:
        return [weight * x for weight, x in zip((config.center, config.dims, config.angle), per_part.sum(1))]

    labels = bounds = early = errors.new_zeros(())
    for earlier in map(Pose.to_columns, prediction.earlier):
        missed = _errors(earlier, _labelled_like(truth, earlier, symmetries), unit)
        weight = _balanced(missed, valid, timeline, config.balance) if config.scale_free else emphasis
        early = early + config.early * sum(weighted(missed * weight))
    if prediction.order_logits is not None:
        order = pose.map(Tensor.detach).nearest_labelling(truth) // labellings.FLIPS
        entropy = cross_entropy(to_columns(prediction.order_logits)[None], order[None], reduction="none")
        labels = config.labels * (entropy * valid).sum()
    if prediction.log_bounds is not None:
        actual = torch.cat([norm(pose.center - gt.center) + 1e-4 * gt.size, errors[2:] + 1e-4]).detach()
        excess = actual.log() - to_columns(prediction.log_bounds)
        bounds = config.bounds * (torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess) * valid).sum()
    return torch.stack([*weighted(boxes), labels, bounds, early])


@torch.no_grad()
def _labelled_like(gt: Pose, pose: Pose, symmetries: int) -> Pose:
    return gt.relabel(gt.nearest_labelling(pose, symmetries))


def _center_unit(gt: Pose, config: LossConfig) -> Tensor | float:
    """What the center's error, summed over its axes, is divided by."""
    if config.scale_free:
        return 2 * gt.size
    if not config.per_range:
        return 3
    return gt.distance.where(gt.distance < SENSOR_RANGE * gt.size, RANGE_ON_A_MAP * gt.size)


def _errors(pose: Pose, gt: Pose, unit: Tensor | float) -> Tensor:
    """[3, N] in the center, the dims and the angle."""
    center = (pose.center - gt.center).abs().sum(0, keepdim=True) / unit
    dims = (pose.log_dims - gt.log_dims).abs().mean(0, keepdim=True)
    return torch.cat([center, dims, quaternion_angle(gt.turn_to(pose))[None]])


def _jitter(pose: Pose, gt: Pose, unit: Tensor | float, timeline: Timeline) -> Tensor:
    """[3, N] how far the center's and the rotation's errors have moved since the frame before; zero for the dims."""
    miss, turn = (pose.center - gt.center) / unit, gt.turn_to(pose)
    turned = turn - same_hemisphere(timeline.before(turn), turn)
    moved = norm(miss - timeline.before(miss))
    return torch.cat([moved, torch.zeros_like(moved), 2 * norm(turned)])


@torch.no_grad()
def _harm(
    errors: Tensor, batch: Batch, truth: Pose, unit: Tensor | float, symmetries: int, timeline: Timeline
) -> Tensor:
    """[3, N] a weight from one upward: each track's error over its input's, or over its Kalman box's if that is less,
    times each keyframe's error over its input's, so that a rounded corner counts although it is one frame in thirty.
    """

    def of(box_repr: Tensor) -> Tensor:
        given = Pose.from_repr(to_columns(box_repr), COLUMNS)
        return _errors(given, _labelled_like(truth, given, symmetries), unit)

    seen = of(batch.noisy)
    least = usual = timeline.keyframe_mean(seen)
    if batch.kalman is not None and batch.kalman_valid is not None:
        least = least.minimum(timeline.keyframe_mean(of(batch.kalman))).where(batch.kalman_valid.reshape(1, -1), least)
    on_track = ((timeline.keyframe_mean(errors) + NEGLIGIBLE) / (least + NEGLIGIBLE)).clamp(1, HARM)
    return on_track * (timeline.measured * errors / (seen.maximum(usual) + NEGLIGIBLE)).clamp(1, FRAME_HARM)


def _track_mean(x: Tensor, valid: Tensor, timeline: Timeline) -> Tensor:
    return timeline.mean(x * valid) / timeline.mean(valid).clamp_min(1e-6)


def _balanced(errors: Tensor, valid: Tensor, timeline: Timeline, power: float) -> Tensor:
    """Weights that nearly divide each error by its mean on the track, so that a millimetre on a clean one counts.

    Keyframes have a mean of their own, or the guesswork in a gap would hide any harm to them.
    """
    overall, at_keyframes = (_track_mean(errors.detach(), x, timeline) for x in (valid, valid * timeline.measured))
    return valid * (overall.lerp(at_keyframes, timeline.measured) + NEGLIGIBLE) ** -power
