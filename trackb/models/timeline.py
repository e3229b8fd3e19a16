"""Averages along time within a batch: the kernel regression whose settings the network chooses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import dot

# Bandwidths in frames. The narrowest passes a keyframe through; the widest averages a whole window.
BANDWIDTHS = Constant(0.3 * 2.7 ** torch.arange(6.0)[:, None])
_LEVELS = Constant(torch.arange(6.0)[:, None])
LOCAL, SLOW = 2, 3  # levels for the first estimate, and for the network's own outputs
FILL_WEIGHT = 1e-4  # interpolated frames count only where no keyframe is within reach


class Timeline:
    """The kernels of one batch. They hold no gradient, so every fit is a few matrix products.

    Time is counted in frames, as seconds over the track's usual step, so that a model serves any frame rate.
    """

    def __init__(self, batch: Batch) -> None:
        self.time = batch.seconds / batch.step.abs()
        same = batch.same_track.float()
        self._pooling = same / same.sum(-1, keepdim=True)
        self.base_weight = torch.where(batch.measured, 1.0, FILL_WEIGHT)[..., None]

        # [B, source frame, level, target frame]
        u = (self.time[:, :, None, None] - self.time[:, None, None, :]) / BANDWIDTHS.like(same)
        u = u.clamp_(-15, 15)  # beyond this the kernel would be denormal, which is slow
        kernel = torch.addcmul(u.new_ones(()), u, u).sqrt_().mul_(-2).exp_().mul_(same[:, :, None])
        first = kernel * u
        self._moments = kernel, first, u.mul_(first)
        self._slow = kernel[:, :, SLOW] / kernel[:, :, SLOW].sum(-1, keepdim=True)

        index = torch.arange(same.shape[1], device=same.device)
        self._before, self._after = (index - 1).clamp_min(0), (index + 1).clamp_max(index[-1])
        self.has_before = ((batch.track[:, self._before] == batch.track) & (index > 0))[..., None]
        self._has_after = ((batch.track[:, self._after] == batch.track) & (index < index[-1]))[..., None]
        span = self.after(self.time[..., None]) - self.before(self.time[..., None])
        self.per_span = span / span.square().clamp_min(1e-6)

    def before(self, x: Tensor) -> Tensor:
        """x [B, T, C] one frame earlier in the row, or as it is at a track's start."""
        return x[:, self._before].where(self.has_before, x)

    def after(self, x: Tensor) -> Tensor:
        """x [B, T, C] one frame later in the row, or as it is at a track's end."""
        return x[:, self._after].where(self._has_after, x)

    def pool(self, x: Tensor) -> Tensor:
        """The mean of x [B, T, C] over each track, at every frame."""
        return self._pooling @ x

    def smooth(self, x: Tensor) -> Tensor:
        """x [B, T, C] averaged over some six frames either way."""
        return self._slow @ x

    def local_mean(self, x: Tensor) -> Tensor:
        """The mean of x [B, T, C] over nearby keyframes."""
        sums = self._moments[0][:, :, LOCAL] @ torch.cat([x * self.base_weight, self.base_weight], -1)
        return sums[..., :-1] / sums[..., -1:]

    def continuous(self, q: Tensor) -> Tensor:
        """Quaternions [B, T, 4] with the signs that keep them continuous along each track."""
        changes = (dot(q, self.before(q)) < 0).long().cumsum(1)
        return q * (1 - 2 * (changes % 2))

    def fit(self, groups: Sequence[Tensor], weight: Tensor, log_ridge: Tensor, level: Tensor | int) -> list[Tensor]:
        """At each frame, the value of a line fitted to nearby frames, for G groups of channels [B, T, C].

        `weight` [B, T, G] says how far each frame is trusted. `log_ridge` [B, T, G] flattens the line. `level`
        picks the bandwidth: one for all, or a real number [B, T, G] that blends the two nearest.
        """
        moments = [m[:, :, level : level + 1] if isinstance(level, int) else m for m in self._moments]
        sizes, levels = [group.shape[-1] for group in groups], moments[0].shape[2]

        def sums(values: Tensor, power: int) -> Tensor:
            return (values.mT @ moments[power].flatten(2)).unflatten(-1, (levels, -1))  # [B, channel, level, T]

        def per_target(values: Tensor) -> Tensor:
            return values.mT.contiguous()[:, :, None]

        weighted = torch.cat([weight, *(x * w for x, w in zip(groups, weight.split(1, -1)))], -1)
        total, *plain = sums(weighted, 0).split([len(groups), *sizes], 1)
        first, *tilted = sums(weighted, 1).split([len(groups), *sizes], 1)
        share = total.reciprocal()
        mean = first * share
        spread = torch.addcmul(sums(weight, 2) * share, mean, mean, value=-1).clamp_min(0)
        lever = mean / (spread + per_target(log_ridge).exp())
        if not isinstance(level, int):
            share = share * (1 - (per_target(level) - _LEVELS.like(weight)).abs()).relu()
        of_tilted = -share * lever
        factors = zip(torch.addcmul(share, of_tilted, mean, value=-1).split(1, 1), of_tilted.split(1, 1))
        return [torch.addcmul(x * a, y, b).sum(2).mT.contiguous() for x, y, (a, b) in zip(plain, tilted, factors)]
