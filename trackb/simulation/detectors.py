"""What a per-frame estimator makes of a scene: bias, drift, jitter, hard stretches, outliers, misses and labels."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import norm, normalize, quaternion_to_matrix, rotvec_to_matrix
from trackb.simulation.scenes import ROUND, Scene, Y
from trackb.simulation.signals import Random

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
    even: bool = False  # whether its jitter is the same at any range
    fickle: bool = False  # whether a hard spell upsets its center, dims and angle each by another amount
    freedom: float = 30  # of the jitter's Student distribution
    hardship: float = 0  # the share of time for which the object is hard to see, and all of this is worse
    spell: float = 1  # how long its hard spells last, against the usual
    outliers: float = 0  # the share of keyframes that are grossly wrong
    outlier_length: float = 1
    lost_depth: float = 1  # the spread of an outlier's log range
    confusion: float = 0  # the share of keyframes, in bad spells, that fall to one wrong pose; from 1, all of them
    wrong_face: bool = False  # whether that pose takes a narrow face for a wide one: a quarter turn off, and too far
    misses: float = 0
    fading: float = 0  # how steeply misses grow with range, until far objects are seldom found
    blackouts: float = 0  # the share of time for which the object is hidden, and any box is a false one
    stride: int = 1  # frames from one keyframe to the next
    labels: Labels = "honest"


def from_depth(random: Random) -> Detector:
    """Boxes lifted from estimated depth: the scale is off, much of the error is bias, and labels are arbitrary."""
    return Detector(
        depth=random.scale(0.008, 0.05), offset=random.scale(0.03, 0.15), dims=random.scale(0.05, 0.25),
        angle=random.scale(0.03, 0.14), bias=random.scale(0.5, 2.5), drift=random.scale(0.5, 2.5),
        memory=random.scale(5, 30), scene_scale=random.scale(0.04, 0.25), sized_by_depth=True,
        freedom=random.scale(3, 10),
        hardship=random.between(0, 0.1), outliers=random.scale(0.01, 0.15), outlier_length=random.scale(1, 10),
        lost_depth=0.1, misses=random.scale(0.01, 0.15), stride=2, labels=random.pick(["any", "sorted"]),
    )  # fmt: skip


def from_keypoints(random: Random) -> Detector:
    """A known model fitted to keypoints: sizes are exact, and occlusion brings misses and wild depths."""
    return Detector(
        depth=random.scale(0.005, 0.05), offset=random.scale(0.005, 0.04), angle=random.scale(0.01, 0.08),
        bias=random.scale(0.2, 1.5), drift=random.scale(0.3, 1.5), memory=random.scale(8, 100),
        freedom=random.scale(2, 8),
        hardship=random.between(0, 0.7), outliers=random.scale(0.005, 0.2), outlier_length=random.scale(1, 3),
        lost_depth=random.scale(0.4, 1.5), misses=random.scale(0.01, 0.4),
        blackouts=random.between(0, 0.5) * random.chance(0.6), labels=random.pick(["honest", "flips"]),
        confusion=random.between(0.2, 1.2) * random.chance(0.4), wrong_face=True,
    )  # fmt: skip


def from_points(random: Random) -> Detector:
    """A point-cloud detector: accurate and level, but unsure of front and back and of sparse, far objects."""
    return Detector(
        depth=random.scale(0.0003, 0.003), offset=random.scale(0.01, 0.05), dims=random.scale(0.015, 0.06),
        angle=random.scale(0.008, 0.04), bias=random.scale(0.3, 1.5), drift=random.scale(0.3, 1),
        memory=random.scale(3, 30),
        level=True, freedom=random.scale(2.5, 8), hardship=random.between(0, 0.25), outliers=random.scale(0.002, 0.04),
        outlier_length=random.scale(1, 3), lost_depth=0.01, misses=random.scale(0.01, 0.2), labels="flips",
        fading=random.scale(3, 12) * random.chance(0.6),
    )  # fmt: skip


def anything(random: Random) -> Detector:
    """Any mix of errors, from none to terrible."""
    labels: Labels = random.pick(["honest", "honest", "flips", "any", "sorted"])
    if random.chance(0.3):
        return Detector(labels=labels, misses=0.1 * random.chance(0.2), stride=random.pick([1, 1, 1, 1, 2]))
    noise, steady = random.scale(0.02, 2.5), random.chance(0.5)

    def jitter(typical: float, present: float) -> float:
        return typical * noise * random.scale(0.3, 3) * random.chance(present)

    return Detector(
        depth=jitter(0.015, 0.6), offset=jitter(0.1, 0.95), dims=min(jitter(0.06, 0.7), 0.3),
        angle=min(jitter(0.07, 0.95), 0.25), bias=random.between(0, 1) * (not steady),
        drift=random.between(0, 1.5) * (not steady), memory=random.scale(2, 60), sized_by_depth=random.chance(0.3),
        freedom=random.pick([3, 5, 100, 100]), hardship=random.between(0, 0.3) * (not steady),
        outliers=random.scale(0.005, 0.2) * random.chance(0.5), outlier_length=random.scale(1, 6),
        lost_depth=random.scale(0.02, 1), misses=random.scale(0.01, 0.5) * random.chance(0.5),
        blackouts=0.15 * random.chance(0.1), stride=random.pick([1, 1, 1, 2, 3, 5]), labels=labels,
        fading=random.scale(3, 12) * random.chance(0.1),
    )  # fmt: skip


def plain(random: Random) -> Detector:
    """A tracker of a known object that seldom fails: from exact, as motion capture is, to evenly noisy."""
    noise = random.scale(0.001, 0.15) * random.chance(0.72)
    labels: list[Labels] = ["honest", "honest", "honest", "honest", "honest", "flips"]
    return Detector(
        offset=noise * random.scale(0.4, 2.5), angle=noise * random.scale(0.4, 2.5), even=random.chance(0.7),
        depth=0.2 * noise * random.chance(0.2), dims=random.scale(0.003, 0.15) * random.chance(0.25),
        freedom=random.pick([2.5, 5, 100, 100, 100]), misses=random.scale(0.01, 0.3) * random.chance(0.15),
        hardship=random.between(0, 0.3) * random.chance(0.25),
        outliers=0.02 * (noise > 0) * random.chance(0.1), lost_depth=random.scale(0.02, 0.5),
        labels=random.pick(labels),
    )  # fmt: skip


def refined(random: Random) -> Detector:
    """A pose that is refined against depth, as by ICP: precise where it converges, which it often does not."""
    return Detector(
        depth=random.scale(0.0005, 0.003), offset=random.scale(0.002, 0.015), angle=random.scale(0.004, 0.03),
        bias=random.scale(0.3, 2), drift=random.scale(0.3, 1.5), memory=random.scale(8, 100),
        freedom=random.scale(1.5, 5), outliers=random.scale(0.005, 0.15), lost_depth=random.scale(0.02, 0.2),
        confusion=random.between(0.1, 1.3), misses=random.scale(0.01, 0.2), labels=random.pick(["honest", "flips"]),
    )  # fmt: skip


def relocaliser(random: Random) -> Detector:
    """A pose from each image alone, against a map: its errors do not persist, but grow where there is little to see."""
    noise = random.scale(0.002, 0.06)
    return Detector(
        offset=noise * random.scale(0.4, 2.5), angle=0.4 * noise * random.scale(0.4, 2.5), even=True,
        drift=random.between(0, 0.5), memory=random.scale(2, 20), freedom=random.scale(2.5, 10),
        hardship=random.between(0.05, 0.4), spell=random.scale(0.3, 1), outliers=random.scale(0.001, 0.02),
        lost_depth=0.002,
    )  # fmt: skip


def odometry(random: Random) -> Detector:
    """A tracker that builds on its last answer, as SLAM does: it jitters a little, and wanders far."""
    noise, memory = random.scale(0.001, 0.03), random.scale(30, 1000)
    return Detector(
        offset=noise * random.scale(0.4, 2.5), angle=0.4 * noise * random.scale(0.4, 2.5), even=True, bias=5,
        drift=memory**0.5 * random.scale(0.3, 1.5), memory=memory, freedom=random.scale(2.5, 10),
        hardship=random.between(0, 0.15),
    )  # fmt: skip


def steadied(random: Random, habits: Detector) -> Detector:
    """The same estimator with less jitter, so that most of its error is bias and drift, as a good one's is."""
    calm = random.scale(1, 6)
    return replace(
        habits, depth=habits.depth / calm, offset=habits.offset / calm, dims=habits.dims / calm,
        angle=habits.angle / calm, bias=calm * max(habits.bias, 0.3), drift=calm**0.7 * max(habits.drift, 0.3),
        outlier_length=habits.outlier_length * random.pick([1, 1, 3, 10]),
    )  # fmt: skip


def spacecraft_network(random: Random, harsh: bool) -> Detector:
    """A pose network on images of a known spacecraft. Harsh stands for test images unlike the training ones."""
    mild = Detector(
        depth=random.scale(0.012, 0.025), offset=random.scale(0.015, 0.03), angle=random.scale(0.03, 0.05), bias=0.05,
        drift=0.15, memory=6, freedom=3, hardship=0.05, outliers=0.04, outlier_length=3, lost_depth=0.2,
    )  # fmt: skip
    worse = {name: 1.8 * getattr(mild, name) for name in ("depth", "offset", "angle", "hardship", "outliers", "drift")}
    return replace(mild, **worse) if harsh else mild  # type: ignore[arg-type]


def observe(random: Random, scene: Scene, habits: Detector) -> tuple[Boxes, Tensor]:
    """The estimator's boxes [n, T], and which of them it reports."""
    truth, (count, frames) = scene.boxes, scene.visible.shape
    size, distance = truth.dims.log().mean(-1, keepdim=True).exp(), norm(truth.center)
    threshold = torch.special.ndtri(torch.tensor(habits.hardship))
    spell = random.wander(torch.arange(frames).double(), habits.spell * random.scale(60, 900), count, 1)
    hard = (4 * (threshold - 0.8 * spell - 0.6 * random.normal(count, 1, 1))).sigmoid()
    remoteness = (distance / distance.median()).clamp(0.3, 3) ** (random.between(0, 0.8) * (not habits.even))
    quality = (0.3 * random.normal(count, 1, 1)).exp() * remoteness * (1 + random.between(1, 4) * hard)

    def error(jitter: float, channels: int) -> Tensor:
        felt = quality ** random.pick([1, 0.5, 0.1]) if habits.fickle else quality
        slow = habits.drift * random.drift(habits.memory, count, frames, channels) * felt
        white = random.heavy(habits.freedom, count, frames, channels).clamp(-15, 15) * felt
        return jitter * (white + slow + habits.bias * random.normal(count, 1, channels))

    wrong, began = random.bursts(habits.outliers * (1 + 5 * hard[..., 0]), habits.outlier_length, count, frames)
    dark = random.bursts(habits.blackouts * (0.5 + hard[..., 0]), random.scale(20, 200), count, frames)[0]
    wrong |= dark

    def blunder(channels: int, share: float = 1.0) -> Tensor:
        """The same throughout a burst, and zero outside."""
        draws = random.normal(count, frames, channels) * random.flags(share, count, frames, 1)
        return draws.gather(1, began[..., None].expand_as(draws)) * wrong[..., None]

    shared = habits.scene_scale * (random.normal(1, 1, 1) + 0.2 * random.drift(habits.memory, 1, frames, 1))
    # Keypoints on the visible part of a hidden object make it look smaller, hence farther.
    misled = hard * random.between(0, 0.5) * habits.lost_depth * (habits.depth > 0)
    wild, collapse = blunder(1, 0.8), blunder(1, random.scale(0.01, 0.3)).abs()
    wild = habits.lost_depth * (wild.lerp(wild.abs(), random.between(0, 1)) - 4 * collapse)
    scale = (shared + error(habits.depth, 1) + misled * random.normal(count, 1, 1).abs() + wild).clamp(-8, 4).exp()
    stray = random.scale(0.1, 1) * blunder(3) * size + 0.3 * habits.lost_depth * blunder(3, 0.15) * distance
    center = (truth.center + error(habits.offset, 3) * size + stray) * scale
    dims = truth.dims * (error(habits.dims, 3) + 2 * habits.dims * blunder(3)).clamp(-1.5, 1.5).exp()
    if habits.sized_by_depth:
        dims = (dims + random.between(0, 0.08) * dims.amax(-1, keepdim=True)) * scale

    turn = (
        error(habits.angle, 3) + random.scale(0.3, 1.5) * blunder(3, 0.85) + 0.7 * misled * random.normal(count, 1, 3)
    )
    if habits.level:
        # The heading of a slim, upright thing is far harder to see than a car's.
        slim = (truth.dims[..., 1:2] > 1.5 * truth.dims[..., ::2].amax(-1, keepdim=True)).double()
        R = rotvec_to_matrix((turn + slim * error(random.scale(0.05, 0.25), 3)) * Y) @ truth.R
    else:
        faceless = torch.tensor([name in ROUND for name in scene.category])[:, None, None] * (habits.angle > 0.03)
        yaw = random.uniform(0, 7, count, 1, 1) + random.between(0.1, 0.8) * random.drift(
            habits.memory, count, frames, 1
        )
        R = truth.R @ rotvec_to_matrix(faceless * yaw * Y) @ rotvec_to_matrix(turn)
        R = R.where(blunder(1, 0.25)[..., None] == 0, quaternion_to_matrix(random.rotations(count, frames)))

    if habits.confusion:
        center, R = _confused(random, habits, Boxes(center, dims, R), size)

    missed = random.flags(
        habits.misses * (0.5 + 2 * hard[..., 0]).clamp_max(0.9 / max(habits.misses, 0.1)), count, frames
    )
    missed |= random.bursts(habits.misses * (0.3 + hard[..., 0]), random.scale(3, 60), count, frames)[0]
    if habits.fading and scene.visible.any():
        reach = distance[scene.visible].quantile(random.between(0.6, 1))
        unlikely = 0.95 * (habits.fading * (distance[..., 0] / reach).log()).sigmoid()
        missed |= random.bursts(unlikely, random.scale(1, 8), count, frames)[0]
    missed |= dark & ~random.flags(random.scale(0.01, 0.3), count, frames)
    return _named(random, Boxes(center, dims, R), habits), ~missed & (torch.arange(frames) % habits.stride == 0)


def _confused(random: Random, habits: Detector, boxes: Boxes, size: Tensor) -> tuple[Tensor, Tensor]:
    """Centers and rotations that flicker to a second, looser fit, as when an object is matched to what hides it."""
    count, frames = boxes.center.shape[:2]
    spell = random.wander(torch.arange(frames).double(), random.scale(80, 1500), count, 1)[..., 0]
    share = habits.confusion * (random.between(1, 4) * (spell + random.normal(count, 1))).sigmoid()
    wrong = random.bursts(share, random.scale(1, 4), count, frames)[0][..., None]

    def astray(channels: int) -> Tensor:
        slow = random.between(0, 0.6) * random.drift(random.scale(10, 100), count, frames, channels)
        return wrong * (
            random.normal(count, 1, channels) + slow + random.scale(0.08, 0.8) * random.normal(count, frames, channels)
        )

    if habits.wrong_face:
        farther = random.uniform(0.1, 1, count, 1, 1) * wrong + 0.15 * astray(1)
        quarter = torch.pi / 2 * random.normal(count, 1, 1).sign() * random.flags(0.7, count, 1, 1) * wrong
        turn = rotvec_to_matrix(quarter * Y) @ rotvec_to_matrix(random.scale(0.15, 0.6) * astray(3))
        return (boxes.center + 0.2 * size * astray(3)) * farther.exp(), boxes.R @ turn
    along = random.scale(0.2, 2) * random.chance(0.85) * astray(1) * normalize(boxes.center)
    center = boxes.center + size * (along + random.scale(0.03, 0.6) * astray(3))
    return center, boxes.R @ rotvec_to_matrix(random.scale(0.08, 1.5) * astray(3))


def _named(random: Random, boxes: Boxes, habits: Detector) -> Boxes:
    shape = boxes.center.shape[:2]
    labelling = random.uniform(0, labellings.ALL, *shape).long()
    match habits.labels:
        case "honest":
            return boxes
        case "flips":
            return boxes.relabel((2 if habits.level else labelling % 4) * random.flags(random.scale(0.01, 0.3), *shape))
        case "sorted":
            order = (labellings.ORDERS.value[::4] == boxes.dims.argsort(-1)[..., None, :]).all(-1).long().argmax(-1)
            return boxes.relabel(4 * order + labelling % 4)
    return boxes.relabel(labelling)
