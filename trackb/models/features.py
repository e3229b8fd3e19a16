"""The first estimate, and the numbers that the network reads for each frame. Nothing here is learned."""

from dataclasses import replace

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.geometry.pose import Pose
from trackb.geometry.rotations import (
    dot,
    matrix_to_quaternion,
    norm,
    normalize,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    same_hemisphere,
)
from trackb.models.timeline import LOCAL, Timeline

FEATURES = 83


def first_estimate(seen: Pose, timeline: Timeline) -> Pose:
    """Kernel regression over the keyframes, reweighted once with Cauchy weights."""
    # Matrices have no sign to get wrong, so they give the quaternions theirs.
    mean = timeline.local_mean(torch.cat([seen.center, seen.log_dims, quaternion_to_matrix(seen.q).flatten(-2)], -1))
    q = timeline.continuous(matrix_to_quaternion(mean[..., 6:].unflatten(-1, (3, 3)), squarings=4))
    values = seen.center, seen.log_dims, same_hemisphere(seen.q, q)
    miss = torch.cat([norm(x - m) for x, m in zip(values, (mean[..., :3], mean[..., 3:6], q))], -1)
    miss = miss + 1e-4 * torch.cat([seen.size, torch.ones_like(miss[..., 1:])], -1)
    typical = timeline.pool(miss.log() * timeline.base_weight) / timeline.pool(timeline.base_weight)
    weight = timeline.base_weight / (1 + (miss / (2 * typical.exp())).square().clamp_max(1e4))
    center, log_dims, q = timeline.fit(values, weight, torch.full_like(weight, -3), LOCAL)
    return Pose(center, log_dims, normalize(q))


def _squash(x: Tensor) -> Tensor:
    """Nearly linear below 0.01 and logarithmic above, so that a millimetre and a metre can both be read."""
    return (x.abs() * 100).log1p().clamp_max(10) * x.sign() / 2


def _magnitudes(*vectors: Tensor) -> Tensor:
    return (norm(torch.stack(vectors, -2)).squeeze(-1) + 1e-4).log() / 2 + 2


def frame_features(
    batch: Batch, timeline: Timeline, seen: Pose, estimate: Pose, kalman: Pose, has_kalman: Tensor
) -> Tensor:
    """[B, T, FEATURES]: the estimate, its motion, and how the keyframe and the Kalman box differ from it."""
    R, size, distance = quaternion_to_matrix(estimate.q), estimate.size, estimate.distance
    ray, measured = estimate.center / distance, batch.measured[..., None].float()

    def in_box_axes(v: Tensor) -> Tensor:
        return (R * v[..., None]).sum(-2)

    def difference(other: Pose) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        other = replace(other, q=same_hemisphere(other.q, estimate.q))
        offset = (other.center - estimate.center) / distance
        along = dot(offset, ray)
        return offset - along * ray, along, other.log_dims - estimate.log_dims, 2 * estimate.turn_to(other)[..., 1:]

    moving = torch.cat([estimate.center, kalman.center, estimate.q, kalman.q, seen.center, seen.log_dims, seen.q], -1)
    before, after = timeline.before(moving), timeline.after(moving)
    velocity, kalman_velocity = ((after - before)[..., :6] * timeline.per_span).chunk(2, -1)
    turns = [x[..., 6:14].unflatten(-1, (2, 4)) for x in (after, before)]
    spins = quaternion_product(turns[0], quaternion_inverse(turns[1]))[..., 1:].flatten(-2) * 2 * timeline.per_span
    bend = (before + after - 2 * moving)[..., 14:]

    across, along, dims, turn = difference(seen)
    sizes = _magnitudes(across, along * ray, dims, turn, bend[..., :3] / distance, bend[..., 3:6], 2 * bend[..., 7:])
    keyframe = torch.cat([across, along, in_box_axes(seen.center - estimate.center) / (4 * size), dims, turn], -1)
    scales = torch.cat([distance.log(), estimate.log_dims], -1)
    means = timeline.pool(torch.cat([scales, measured, sizes * measured], -1))
    from_kalman = torch.cat([*difference(kalman), kalman_velocity / distance, spins[..., 3:]], -1) * has_kalman
    motion = torch.cat([velocity / distance, in_box_axes(velocity) / (4 * size), spins[..., :3]], -1)
    signed = torch.cat([keyframe * measured, from_kalman, motion, scales - means[..., :4]], -1)
    kalman_valid = batch.kalman_valid[..., None] if batch.kalman_valid is not None else has_kalman
    step = batch.step[..., None]
    plain = [
        ray, R.flatten(-2), in_box_axes(ray), scales.clamp(-7, 7) / 2, (size / distance).log().clamp_min(-8) / 2 + 1,
        sizes * measured, means[..., 5:] / (means[..., 4:5] + 1e-3), means[..., 4:5], measured,
        has_kalman.float(), kalman_valid.float(), (10 * step.abs()).log().clamp(-4, 4) / 2, step.sign(),
        2 * timeline.per_span.abs().clamp_max(2),
    ]  # fmt: skip
    return torch.cat([_squash(signed), *plain], -1)
