"""The head that format 1 checkpoints were trained with: kernel regression, which costs T².

Its arithmetic is frozen, so that those checkpoints give the same boxes. New work belongs in the spline model.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.geometry import rotations
from trackb.geometry.columnwise import to_columns, to_rows
from trackb.geometry.pose import Pose
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import dot, norm, normalize, quaternion_product, rotate, same_hemisphere
from trackb.models.groups import channels, split, width
from trackb.models.scene import SceneCues, SceneSums, Steadying
from trackb.models.staged import StagedModel, realigned
from trackb.models.timeline import Timeline, per_frame

LEVELS = Constant(torch.arange(6.0)[:, None])  # the kernel of level k is 0.3 × 2.7ᵏ frames wide
LOCAL, SLOW = 2, 3  # the levels of the first estimate, and of the slow controls
FILL_WEIGHT = 1e-4
CUES = 83


@channels
class Fast(NamedTuple):
    trust: Annotated[Tensor, 7]  # in each of the six fits of the keyframes, and in the drift
    motion_trust: Annotated[Tensor, 1]
    log_bounds: Annotated[Tensor, 2]


@channels
class Slow(NamedTuple):
    level: Annotated[Tensor, 7]
    ridge: Annotated[Tensor, 7]
    blend: Annotated[Tensor, 2]
    scene_gates: Annotated[Tensor, 6]
    axes_trust: Annotated[Tensor, 1]
    gains: Annotated[Tensor, 3]
    box_shift: Annotated[Tensor, 3]
    camera_shift: Annotated[Tensor, 3]
    scale: Annotated[Tensor, 1]
    stretch: Annotated[Tensor, 3]
    box_turn: Annotated[Tensor, 3]
    camera_turn: Annotated[Tensor, 3]


class _InRows:
    """A `Timeline` for values [B, T, C], which the kernels' matrix products want."""

    def __init__(self, timeline: Timeline) -> None:
        def lifted(method: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
            return lambda x: self.rows(method(to_columns(x)))

        self.columns = timeline
        self.before, self.after = lifted(timeline.before), lifted(timeline.after)
        self.mean, self.continuous = lifted(timeline.mean), lifted(timeline.continuous)
        self.time, self.measured, self.per_span, self.keyframe_share = map(
            self.rows, (timeline.time, timeline.measured, timeline.per_span, timeline.keyframe_share)
        )

    def rows(self, x: Tensor) -> Tensor:
        return to_rows(x, self.columns.shape)


class KernelHead:
    """Lines fitted to nearby keyframes, as they are and relative to the Kalman box, blended and moved by a bias."""

    def __init__(self, batch: Batch, timeline: _InRows, scene: SceneSums | None, realign: bool, alone: bool) -> None:
        self.batch, self.timeline, self.realign, self.alone = batch, timeline, realign, alone
        self.steadying, self.weight = Steadying(scene, timeline.columns), timeline.measured.clamp_min(FILL_WEIGHT)
        # [B, source frame, level, target frame]. Beyond 15 the kernel would be denormal, which is slow.
        apart = timeline.time[..., None] - timeline.time.mT[:, None]
        u = apart.div(0.3 * 2.7 ** LEVELS.like(apart)).clamp_(-15, 15)
        kernel = (1 + u * u).sqrt_().mul_(-2).exp_().mul_(batch.same_track[:, :, None])
        self.moments = kernel, kernel * u, kernel * u * u

        self.seen = seen = Pose.from_repr(batch.noisy)
        numbers = torch.cat([seen.center, seen.log_dims, rotations.quaternion_to_matrix(seen.q).flatten(-2)], -1)
        center, log_dims, R = self._average(numbers, LOCAL, self.weight).split([3, 3, 9], -1)
        q = timeline.continuous(rotations.matrix_to_quaternion(R.unflatten(-1, (3, 3)), squarings=4))
        values = seen.center, seen.log_dims, same_hemisphere(seen.q, q)
        miss = torch.cat([norm(x - mean) for x, mean in zip(values, (center, log_dims, q))], -1)
        miss = miss + 1e-4 * torch.cat([seen.size, torch.ones_like(miss[..., 1:])], -1)
        typical = (timeline.mean(miss.log() * self.weight) / timeline.mean(self.weight)).exp()
        cauchy = 1 / (1 + (miss / (2 * typical)).square().clamp_max(1e4))
        one = torch.ones_like(miss)
        center, log_dims, q = self._fit(values, cauchy * self.weight, -3 * one, LOCAL * one)
        self.estimate = self.kalman = Pose(center, log_dims, normalize(q))
        self.has_kalman = self.kalman_valid = torch.zeros_like(batch.measured[..., None])
        if batch.kalman is not None and batch.kalman_valid is not None:
            kalman, self.kalman_valid = Pose.from_repr(batch.kalman), batch.kalman_valid[..., None]
            self.kalman = replace(kalman, q=timeline.continuous(kalman.q))
            self.has_kalman = timeline.mean(self.kalman_valid.float()) > 0

    def _average(self, x: Tensor, level: int, weight: Tensor) -> Tensor:
        kernel = self.moments[0][:, :, level]
        return kernel @ (x * weight) / (kernel @ weight)

    def _fit(self, groups: Sequence[Tensor], weight: Tensor, log_ridge: Tensor, level: Tensor) -> list[Tensor]:
        """Each group [B, T, C] as a weighted line at each frame, blended between the two nearest levels."""

        def sums(values: Tensor, power: int) -> Tensor:
            return (values.mT @ self.moments[power].flatten(2)).unflatten(-1, (len(LEVELS.value), -1))

        total, first, second = (sums(weight, power) for power in range(3))  # [B, group, level, T]
        mean = first / total
        lever = mean / ((second / total - mean * mean).clamp_min(0) + log_ridge.mT[:, :, None].exp())
        share = (1 - (level.mT[:, :, None] - LEVELS.like(level)).abs()).relu() / total
        weighted = torch.cat([x * w for x, w in zip(groups, weight.split(1, -1))], -1)
        plain, tilted = (sums(weighted, power).split([x.shape[-1] for x in groups], 1) for power in range(2))
        factors = zip((share * (1 + lever * mean)).split(1, 1), (share * lever).split(1, 1))
        return [(x * a - y * b).sum(2).mT.contiguous() for x, y, (a, b) in zip(plain, tilted, factors)]

    def cues(self) -> list[Tensor]:
        timeline, estimate, step = self.timeline, self.estimate, self.batch.step[..., None]
        measured = timeline.measured
        self.seen = seen = replace(self.seen, q=same_hemisphere(self.seen.q, estimate.q))
        kalman = self.kalman.where(self.has_kalman, estimate)
        R, size, distance = rotations.quaternion_to_matrix(estimate.q), estimate.size, estimate.distance
        ray = estimate.center / distance

        def difference(other: Pose) -> tuple[Tensor, ...]:
            offset = (other.center - estimate.center) / distance
            turn = estimate.turn_to(replace(other, q=same_hemisphere(other.q, estimate.q)))
            return (
                offset - dot(offset, ray) * ray,
                dot(offset, ray),
                other.log_dims - estimate.log_dims,
                2 * turn[..., 1:],
            )

        def rates(pose: Pose) -> tuple[Tensor, Tensor]:
            before, after = pose.map(timeline.before), pose.map(timeline.after)
            turn = quaternion_product(after.q, rotations.quaternion_inverse(before.q))
            return (after.center - before.center) * timeline.per_span, 2 * turn[..., 1:] * timeline.per_span

        (velocity, spin), (kalman_velocity, kalman_spin) = rates(estimate), rates(kalman)
        bend, (across, along, dims, turn) = (
            seen.map(lambda x: timeline.before(x) + timeline.after(x) - 2 * x),
            difference(seen),
        )
        misses = across, along * ray, dims, turn, bend.center / distance, bend.log_dims, 2 * bend.q[..., 1:]
        sizes = ((norm(torch.stack(misses, -2))[..., 0] + 1e-4).log() / 2 + 2) * measured
        scales, in_box = torch.cat([distance.log(), estimate.log_dims], -1), R.mT / (4 * size[..., None])
        signed = torch.cat([
            torch.cat([across, along, rotate(in_box, seen.center - estimate.center), dims, turn], -1) * measured,
            torch.cat([*difference(kalman), kalman_velocity / distance, kalman_spin], -1) * self.has_kalman,
            velocity / distance, rotate(in_box, velocity), spin, scales - timeline.mean(scales),
        ], -1)  # fmt: skip
        return [torch.cat([
            (signed.abs() * 100).log1p().clamp_max(10) * signed.sign() / 2,
            ray, R.flatten(-2), rotate(R.mT, ray), scales.clamp(-7, 7) / 2,
            (size / distance).log().clamp_min(-8) / 2 + 1,
            sizes, timeline.mean(sizes) / (timeline.keyframe_share + 1e-3), timeline.keyframe_share, measured,
            self.has_kalman.float(), self.kalman_valid.float(), (10 * step.abs()).log().clamp(-4, 4) / 2, step.sign(),
            2 * timeline.per_span.abs().clamp_max(2), timeline.rows(self.steadying.cues),
        ], -1).flatten(0, 1).T]  # fmt: skip

    def refine(self, fast: Tensor, slow: Tensor, last: bool) -> Pose:
        rows = self.timeline.rows
        frame = split(Fast, rows(fast), -1)
        controls = split(Slow, self._average(rows(per_frame(slow)), SLOW, torch.ones_like(self.weight)), -1)
        level, ridge = (len(LEVELS.value) - 1) * controls.level.sigmoid(), 5 * (controls.ridge / 2).tanh() - 2
        (trust, *settings), for_drift = zip(*(x.split([6, 1], -1) for x in (_positive(frame.trust), ridge, level)))
        pose = self._blended(trust * self.weight, settings, controls.blend)
        plain = pose.map(Tensor.detach)
        R, distance, q = rotations.quaternion_to_matrix(plain.q), plain.distance, pose.q

        gain_center, gain_dims, gain_turn = (0.1 * (3 * (controls.gains / 3).tanh()).exp()).split(1, -1)
        turn = gain_turn * (controls.box_turn + rotate(R.mT, controls.camera_turn))
        if self.steadying.scene is not None:
            steady_gate, snap_gate = (controls.scene_gates - 1).sigmoid().chunk(2, -1)
            trusts = _positive(frame.motion_trust), _positive(controls.axes_trust)
            q, motion, axes, gate = map(to_columns, (q, *trusts, steady_gate))
            steadied = self.steadying(
                q, motion, axes, gate, lambda drift: to_columns(self._fit([rows(drift)], *for_drift)[0])
            )
            q, turn = rows(steadied[0]), turn + snap_gate * rows(steadied[1])
        elif self.alone:
            self.steadying.alone(to_columns(_positive(controls.axes_trust)))
        scale = gain_center * controls.scale
        shift = gain_center * (rotate(R, controls.box_shift) * plain.size + controls.camera_shift * (0.1 * distance))
        q = quaternion_product(q, rotations.rotvec_to_quaternion(turn))
        pose = Pose((pose.center + shift) * scale.exp(), pose.log_dims + scale + gain_dims * controls.stretch, q)
        self._log_bounds = 2 * frame.log_bounds - 2 + torch.cat([distance.log(), torch.zeros_like(distance)], -1)
        self.estimate = pose.map(Tensor.detach)
        if self.realign and not last:
            seen = realigned(self.seen.to_columns(), self.estimate.to_columns(), self.timeline.columns)
            self.seen = seen.to_rows(self.batch.track.shape)
        return pose.to_columns()

    def _blended(self, weight: Tensor, settings: list[Tensor], blend: Tensor) -> Pose:
        seen, reference = self.seen, self.kalman.where(self.has_kalman, self.estimate)
        middle, reference_ray = self.timeline.mean(seen.center), reference.center / reference.distance
        values = (
            seen.center - middle, seen.log_dims, seen.q, seen.center / seen.distance - reference_ray,
            (seen.distance / reference.distance).log(), reference.turn_to(seen),
        )  # fmt: skip
        center, log_dims, q, ray, log_range, turn = self._fit(values, weight, *settings)
        relative_center = (reference_ray + ray) * (reference.distance * log_range.clamp(-20, 20).exp())
        center_blend, q_blend = (2 * blend).sigmoid().split(1, -1)
        q = q.lerp(same_hemisphere(quaternion_product(reference.q, turn), q), q_blend)
        return Pose((center + middle).lerp(relative_center, center_blend), log_dims, normalize(q))

    def log_bounds(self) -> Tensor:
        return to_columns(self._log_bounds)


def _positive(x: Tensor) -> Tensor:
    return (6 * (x / 3).tanh()).exp()


class Model(StagedModel):
    """The staged model with the kernel head."""

    cue_width, fast_width, slow_width = CUES + width(SceneCues), width(Fast), width(Slow)
    longest_period, trusts_labels = 1200, False

    def head(self, batch: Batch, timeline: Timeline, scene: SceneSums | None) -> KernelHead:
        return KernelHead(batch, _InRows(timeline), scene, self.symmetric, self.config.scene)
