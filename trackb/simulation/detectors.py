"""What a per-frame estimator makes of a scene: bias, drift, jitter, hard stretches, outliers, misses and labels."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import norm, quaternion_to_matrix, rotvec_to_matrix
from trackb.simulation.scenes import ROUND, Scene, Y
from trackb.simulation.signals import Dice

Labels = Literal["honest", "flips", "any", "sorted"]


@dataclass(frozen=True)
class Detector:
    """An estimator's habits. The defaults are those of a perfect one."""

    depth: float = 0  # jitter of the log range
    offset: float = 0  # jitter of the center, in box sizes
    dims: float = 0  # jitter of log dims
    angle: float = 0  # jitter about each axis, in radians
    bias: float = 0  # a track's constant error, over its jitter
    drift: float = 0  # its slowly changing error, likewise
    memory: float = 10  # frames in which that changes
    scene_scale: float = 0  # the error in log depth that a video's objects share
    sized_by_depth: bool = False  # whether a box that is too far is too large as well
    level: bool = False  # whether it errs about the vertical only
    freedom: float = 30  # of the jitter's Student distribution
    hardship: float = 0  # the share of time for which the object is hard to see, and all of this is worse
    outliers: float = 0  # the share of keyframes that are grossly wrong
    outlier_length: float = 1
    lost_depth: float = 1  # the spread of an outlier's log range
    misses: float = 0
    blackouts: float = 0  # the share of time for which the object is hidden, and any box is a false one
    stride: int = 1  # frames from one keyframe to the next
    labels: Labels = "honest"


def from_depth(dice: Dice) -> Detector:
    """Boxes lifted from estimated depth: the scale is off, much of the error is bias, and labels are arbitrary."""
    return Detector(
        depth=dice.scale(0.008, 0.05), offset=dice.scale(0.03, 0.15), dims=dice.scale(0.05, 0.25),
        angle=dice.scale(0.03, 0.14), bias=dice.scale(0.5, 2.5), drift=dice.scale(0.5, 2.5), memory=dice.scale(5, 30),
        scene_scale=dice.scale(0.04, 0.25), sized_by_depth=True, freedom=dice.scale(3, 10),
        hardship=dice.between(0, 0.1), outliers=dice.scale(0.01, 0.15), outlier_length=dice.scale(1, 10),
        lost_depth=0.1, misses=dice.scale(0.01, 0.15), stride=2, labels=dice.pick(["any", "sorted"]),
    )  # fmt: skip


def from_keypoints(dice: Dice) -> Detector:
    """A known model fitted to keypoints: sizes are exact, and occlusion brings misses and wild depths."""
    return Detector(
        depth=dice.scale(0.005, 0.05), offset=dice.scale(0.005, 0.04), angle=dice.scale(0.01, 0.08),
        bias=dice.scale(0.2, 1.5), drift=dice.scale(0.3, 1.5), memory=dice.scale(8, 100), freedom=dice.scale(2, 8),
        hardship=dice.between(0, 0.7), outliers=dice.scale(0.005, 0.2), outlier_length=dice.scale(1, 3),
        lost_depth=dice.scale(0.4, 1.5), misses=dice.scale(0.01, 0.4),
        blackouts=dice.between(0, 0.5) * dice.chance(0.6), labels=dice.pick(["honest", "flips"]),
    )  # fmt: skip


def from_points(dice: Dice) -> Detector:
    """A point-cloud detector: accurate and level, but unsure of front and back and of sparse, far objects."""
    return Detector(
        depth=dice.scale(0.0003, 0.003), offset=dice.scale(0.01, 0.05), dims=dice.scale(0.015, 0.06),
        angle=dice.scale(0.008, 0.04), bias=dice.scale(0.3, 1.5), drift=dice.scale(0.3, 1), memory=dice.scale(3, 30),
        level=True, freedom=dice.scale(2.5, 8), hardship=dice.between(0, 0.25), outliers=dice.scale(0.002, 0.04),
        outlier_length=dice.scale(1, 3), lost_depth=0.01, misses=dice.scale(0.01, 0.2), labels="flips",
    )  # fmt: skip


def anything(dice: Dice) -> Detector:
    """Any mix of errors, from none to terrible."""
    labels: Labels = dice.pick(["honest", "honest", "flips", "any", "sorted"])
    if dice.chance(0.3):
        return Detector(labels=labels, misses=0.1 * dice.chance(0.2), stride=dice.pick([1, 1, 1, 1, 2]))
    noise, steady = dice.scale(0.02, 2.5), dice.chance(0.5)

    def jitter(typical: float, present: float) -> float:
        return typical * noise * dice.scale(0.3, 3) * dice.chance(present)

    return Detector(
        depth=jitter(0.015, 0.6), offset=jitter(0.1, 0.95), dims=min(jitter(0.06, 0.7), 0.3),
        angle=min(jitter(0.07, 0.95), 0.25), bias=dice.between(0, 1) * (not steady),
        drift=dice.between(0, 1.5) * (not steady), memory=dice.scale(2, 60), sized_by_depth=dice.chance(0.3),
        freedom=dice.pick([3, 5, 100, 100]), hardship=dice.between(0, 0.3) * (not steady),
        outliers=dice.scale(0.005, 0.2) * dice.chance(0.5), outlier_length=dice.scale(1, 6),
        lost_depth=dice.scale(0.02, 1), misses=dice.scale(0.01, 0.5) * dice.chance(0.5),
        blackouts=0.15 * dice.chance(0.1), stride=dice.pick([1, 1, 1, 2, 3, 5]), labels=labels,
    )  # fmt: skip


def spacecraft_network(dice: Dice, harsh: bool) -> Detector:
    """A pose network on images of a known spacecraft. Harsh stands for test images unlike the training ones."""
    mild = Detector(
        depth=dice.scale(0.012, 0.025), offset=dice.scale(0.015, 0.03), angle=dice.scale(0.03, 0.05), bias=0.05,
        drift=0.15, memory=6, freedom=3, hardship=0.05, outliers=0.04, outlier_length=3, lost_depth=0.2,
    )  # fmt: skip
    worse = {name: 1.8 * getattr(mild, name) for name in ("depth", "offset", "angle", "hardship", "outliers", "drift")}
    return replace(mild, **worse) if harsh else mild  # type: ignore[arg-type]


def observe(dice: Dice, scene: Scene, habits: Detector) -> tuple[Boxes, Tensor]:
    """The estimator's boxes [n, T], and which of them it reports."""
    truth, (count, frames) = scene.boxes, scene.visible.shape
    size, reach = truth.dims.log().mean(-1, keepdim=True).exp(), norm(truth.center)
    threshold = torch.special.ndtri(torch.tensor(habits.hardship))
    spell = dice.wander(torch.arange(frames).double(), dice.scale(60, 900), count, 1)
    hard = (4 * (threshold - 0.8 * spell - 0.6 * dice.normal(count, 1, 1))).sigmoid()
    distance = (reach / reach.median()).clamp(0.3, 3) ** dice.between(0, 0.8)
    quality = (0.3 * dice.normal(count, 1, 1)).exp() * distance * (1 + dice.between(1, 4) * hard)

    def error(jitter: float, channels: int) -> Tensor:
        slow = habits.drift * dice.drift(habits.memory, count, frames, channels) * quality
        white = dice.heavy(habits.freedom, count, frames, channels).clamp(-15, 15) * quality
        return jitter * (white + slow + habits.bias * dice.normal(count, 1, channels))

    wrong, began = dice.bursts(habits.outliers * (1 + 5 * hard[..., 0]), habits.outlier_length, count, frames)
    dark = dice.bursts(habits.blackouts * (0.5 + hard[..., 0]), dice.scale(20, 200), count, frames)[0]
    wrong |= dark

    def blunder(channels: int, share: float = 1.0) -> Tensor:
        """The same throughout a burst, and zero outside."""
        draws = dice.normal(count, frames, channels) * dice.flags(share, count, frames, 1)
        return draws.gather(1, began[..., None].expand_as(draws)) * wrong[..., None]

    shared = habits.scene_scale * (dice.normal(1, 1, 1) + 0.2 * dice.drift(habits.memory, 1, frames, 1))
    # Keypoints on the visible part of a hidden object make it look smaller, hence farther.
    misled = hard * dice.between(0, 0.5) * habits.lost_depth * (habits.depth > 0)
    wild, collapse = blunder(1, 0.8), blunder(1, dice.scale(0.01, 0.3)).abs()
    wild = habits.lost_depth * (wild.lerp(wild.abs(), dice.between(0, 1)) - 4 * collapse)
    scale = (shared + error(habits.depth, 1) + misled * dice.normal(count, 1, 1).abs() + wild).clamp(-8, 4).exp()
    stray = dice.scale(0.1, 1) * blunder(3) * size + 0.3 * habits.lost_depth * blunder(3, 0.15) * reach
    center = (truth.center + error(habits.offset, 3) * size + stray) * scale
    dims = truth.dims * (error(habits.dims, 3) + 2 * habits.dims * blunder(3)).clamp(-1.5, 1.5).exp()
    if habits.sized_by_depth:
        dims = (dims + dice.between(0, 0.08) * dims.amax(-1, keepdim=True)) * scale

    turn = error(habits.angle, 3) + dice.scale(0.3, 1.5) * blunder(3, 0.85) + 0.7 * misled * dice.normal(count, 1, 3)
    if habits.level:
        # The heading of a slim, upright thing is far harder to see than a car's.
        slim = (truth.dims[..., 1:2] > 1.5 * truth.dims[..., ::2].amax(-1, keepdim=True)).double()
        R = rotvec_to_matrix((turn + slim * error(dice.scale(0.05, 0.25), 3)) * Y) @ truth.R
    else:
        faceless = torch.tensor([name in ROUND for name in scene.category])[:, None, None] * (habits.angle > 0.03)
        yaw = dice.uniform(0, 7, count, 1, 1) + dice.between(0.1, 0.8) * dice.drift(habits.memory, count, frames, 1)
        R = truth.R @ rotvec_to_matrix(faceless * yaw * Y) @ rotvec_to_matrix(turn)
        R = R.where(blunder(1, 0.25)[..., None] == 0, quaternion_to_matrix(dice.rotations(count, frames)))

    missed = dice.flags(
        habits.misses * (0.5 + 2 * hard[..., 0]).clamp_max(0.9 / max(habits.misses, 0.1)), count, frames
    )
    missed |= dice.bursts(habits.misses * (0.3 + hard[..., 0]), dice.scale(3, 60), count, frames)[0]
    missed |= dark & ~dice.flags(dice.scale(0.01, 0.3), count, frames)
    return _named(dice, Boxes(center, dims, R), habits), ~missed & (torch.arange(frames) % habits.stride == 0)


def _named(dice: Dice, boxes: Boxes, habits: Detector) -> Boxes:
    shape = boxes.center.shape[:2]
    labelling = dice.uniform(0, labellings.ALL, *shape).long()
    match habits.labels:
        case "honest":
            return boxes
        case "flips":
            return boxes.relabel((2 if habits.level else labelling % 4) * dice.flags(dice.scale(0.01, 0.3), *shape))
        case "sorted":
            order = (labellings.ORDERS.value[::4] == boxes.dims.argsort(-1)[..., None, :]).all(-1).long().argmax(-1)
            return boxes.relabel(4 * order + labelling % 4)
    return boxes.relabel(labelling)
