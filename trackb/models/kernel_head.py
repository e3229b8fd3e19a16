"""From the network's controls to boxes. Controls of zero give a plain local average of the keyframes."""

from typing import NamedTuple

import torch
from torch import Tensor

from trackb.geometry.pose import Pose
from trackb.geometry.rotations import (
    normalize,
    quaternion_product,
    quaternion_to_matrix,
    rotate,
    rotvec_to_quaternion,
    same_hemisphere,
)
from trackb.models.scene import Scene
from trackb.models.timeline import BANDWIDTHS, Timeline

GROUPS = 6  # center, log dims and rotation in the camera frame; ray, log range and rotation against the reference
SCENE_CUES = 12


class _Counts(NamedTuple):
    fast: int
    slow: int


# Fast controls vary from frame to frame: trust for each group, for the drift and in the scene; the two bounds.
_FAST = [GROUPS, 1, 1, 2]
# Slow ones are smoothed: bandwidths, ridges, the two blends, the scene's gates and trust, gains, and the bias.
_SLOW = [GROUPS + 1, GROUPS + 1, 2, 6, 1, 3, 16]
CONTROLS = _Counts(sum(_FAST), sum(_SLOW))


def _positive(x: Tensor) -> Tensor:
    """A weight between e⁻⁶ and e⁶."""
    return (6 * (x / 3).tanh()).exp()


def apply_controls(
    fast: Tensor, slow: Tensor, seen: Pose, reference: Pose, timeline: Timeline, scene: Scene | None
) -> tuple[Pose, Tensor, Tensor]:
    """The new estimate, its log bounds [B, T, 2], and what the scene said of it [B, T, SCENE_CUES]."""
    trust, drift_trust, motion_trust, log_bounds = fast.split(_FAST, -1)
    level, ridge, blend, gates, axes_trust, gains, bias = slow.split(_SLOW, -1)
    level, ridge = (len(BANDWIDTHS.value) - 1) * level.sigmoid(), 5 * (ridge / 2).tanh() - 2
    pose = _average(seen, reference, timeline, _positive(trust), ridge[..., :GROUPS], level[..., :GROUPS], blend)
    plain = pose.map(Tensor.detach)
    R, distance = quaternion_to_matrix(plain.q), plain.distance

    gain_center, gain_dims, gain_turn = (0.1 * (3 * (gains / 3).tanh()).exp()).split(1, -1)
    box_shift, camera_shift, scale, stretch, box_turn, camera_turn = bias.split([3, 3, 1, 3, 3, 3], -1)
    turn = gain_turn * (box_turn + rotate(R.mT, camera_turn))
    cues = fast.new_zeros(*fast.shape[:2], SCENE_CUES)
    q = pose.q
    if scene is not None:
        steady_gate, snap_gate = (gates - 1).sigmoid().chunk(2, -1)
        drift = scene.drift(plain.q, R, _positive(motion_trust), timeline)
        drift = drift - timeline.pool(drift)
        (kept,) = timeline.fit([drift], _positive(drift_trust), ridge[..., GROUPS:], level[..., GROUPS:])
        excess = kept - drift
        q = quaternion_product(q, rotvec_to_quaternion(steady_gate * excess))
        agreement = scene.agreement(quaternion_to_matrix(q.detach()), _positive(axes_trust))
        cos, sin = timeline.pool(agreement).chunk(2, -1)
        snap = torch.atan2(sin, cos + 0.02) / 4  # one angle a track, so it cannot wrap between frames
        turn = turn + snap_gate * snap
        cues = torch.cat([5 * excess, 5 * snap, 2 * agreement], -1).detach().clamp(-5, 5)

    scale = gain_center * scale
    shift = gain_center * (rotate(R, box_shift) * plain.size + camera_shift * (0.1 * distance))
    center = (pose.center + shift) * scale.exp()
    pose = Pose(center, pose.log_dims + scale + gain_dims * stretch, quaternion_product(q, rotvec_to_quaternion(turn)))
    return pose, 2 * log_bounds - 2 + torch.cat([distance.log(), torch.zeros_like(distance)], -1), cues


def _average(
    seen: Pose, reference: Pose, timeline: Timeline, trust: Tensor, ridge: Tensor, level: Tensor, blend: Tensor
) -> Pose:
    """Fit the keyframes twice, as they are and relative to the reference, and blend the two.

    The reference is the Kalman box, which carries the camera's shake but is sometimes lost; without one it is the
    last estimate, whose lag the second fit removes. Ray and log range pass shake on even from a wrong distance.
    """
    distance, reference_distance = seen.distance, reference.distance
    reference_ray, middle = reference.center / reference_distance, timeline.pool(seen.center)
    values = (
        seen.center - middle, seen.log_dims, seen.q,
        seen.center / distance - reference_ray, (distance / reference_distance).log(), reference.turn_to(seen),
    )  # fmt: skip
    center, log_dims, q, ray, log_distance, turn = timeline.fit(values, trust * timeline.base_weight, ridge, level)
    relative_center = (reference_ray + ray) * (reference_distance * log_distance.clamp(-20, 20).exp())
    center_blend, q_blend = (2 * blend).sigmoid().split(1, -1)
    q = q + q_blend * (same_hemisphere(quaternion_product(reference.q, turn), q) - q)
    center = center + middle
    return Pose(center + center_blend * (relative_center - center), log_dims, normalize(q))
