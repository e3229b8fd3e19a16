"""Moving along the tracks of a batch: a frame's neighbours, and means over each track."""

import torch
from einops import rearrange, repeat
from torch import Tensor

from trackb.batching.batch import STRIDE, Batch
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import dot

SPREAD = 4  # tokens; wide enough that controls set once a token leave no ripple in the boxes
_OFFSETS = Constant(torch.arange(-SPREAD, SPREAD + 1)[:, None])
_APART = (_OFFSETS.value.T - (torch.arange(STRIDE)[:, None] - (STRIDE - 1) / 2) / STRIDE).clamp(-SPREAD, SPREAD)
_HANN = Constant((_APART * (torch.pi / 2 / SPREAD)).cos().square() / SPREAD)  # [frame, offset]; each row sums to one


class Timeline:
    """Which of a batch's cells [B, T] follow which.

    Time is counted in frames, as seconds over the track's usual step, so that a model serves any frame rate.
    """

    def __init__(self, batch: Batch) -> None:
        self.time = (batch.seconds / batch.step.abs())[..., None]
        self.measured = batch.measured[..., None].float()
        track, real = batch.track, batch.mask.long()
        follows = real * (track == track.roll(1, 1))
        column = torch.arange(track.shape[1], device=track.device)
        follows, cell = follows * column.sign(), torch.arange(track.numel(), device=track.device)
        followed, opens = follows.roll(-1, 1), real - follows
        self.has_before = follows.bool()[..., None]
        self._before, self._after = cell - follows.flatten(), cell + followed.flatten()

        self._run = (opens.flatten().cumsum(0) * real.flatten())[:, None]  # each track's number; padding's is 0
        counted = torch.stack([torch.ones_like(real), batch.measured.long(), opens * column], -1).float()
        self.length, keyframes, self._first_column = self._total(counted).split(1, -1)
        self.keyframe_share = keyframes / self.length
        self._per_keyframe = self.measured / keyframes.clamp_min(1)
        self._nearby = self._nearby_tokens(column, real)

        self.since, self.until = self.time - self.before(self.time), self.after(self.time) - self.time
        span = self.since + self.until
        self.per_span = span / span.square().clamp_min(1e-6)  # zero for a lone frame

    def _nearby_tokens(self, column: Tensor, real: Tensor) -> Tensor:
        """For each offset and then each token, the token that far along its track, or the one at the track's end."""
        place = (column[:, None] - self._first_column.long())[:, ::STRIDE].flatten() // STRIDE
        last = (self.length.long()[:, ::STRIDE].flatten() - 1) // STRIDE
        moves = ((place + _OFFSETS.like(place)).clamp_min(0).minimum(last) - place) * real[:, ::STRIDE].flatten()
        return (torch.arange(place.shape[0], device=place.device) + moves).flatten()

    def before(self, x: Tensor) -> Tensor:
        """x [B, T, ...] one frame earlier in the row, or as it is at a track's start."""
        return x.flatten(0, 1).index_select(0, self._before).view(x.shape)

    def after(self, x: Tensor) -> Tensor:
        """x [B, T, ...] one frame later in the row, or as it is at a track's end."""
        return x.flatten(0, 1).index_select(0, self._after).view(x.shape)

    def _total(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 1)
        totals = flat.new_zeros(flat.shape[0] // STRIDE + 1, flat.shape[1])
        return totals.scatter_add(0, self._run.expand_as(flat), flat).index_select(0, self._run[:, 0]).view(x.shape)

    def mean(self, x: Tensor) -> Tensor:
        """The mean of x [B, T, C] over each track, at every frame."""
        return self._total(x) / self.length

    def keyframe_mean(self, x: Tensor) -> Tensor:
        """Likewise over each track's keyframes; zero if it has none."""
        return self._total(x * self._per_keyframe)

    def spread(self, tokens: Tensor) -> Tensor:
        """[B, T, C] values for each token [B, T / STRIDE, C], averaged over `SPREAD` tokens either way."""
        nearby = tokens.flatten(0, 1).index_select(0, self._nearby).view(2 * SPREAD + 1, -1)
        frames = (_HANN.like(tokens) @ nearby).view(STRIDE, *tokens.shape)
        return rearrange(frames, "frame b token channel -> b (token frame) channel")

    def continuous(self, q: Tensor) -> Tensor:
        """Quaternions [B, T, 4] with the signs that keep them continuous along each track."""
        changes = (dot(q, self.before(q)) < 0).long().cumsum(1)
        return torch.where(changes % 2 == 1, -q, q)


def per_frame(tokens: Tensor) -> Tensor:
    """[B, T, C] each token's values at each of its frames."""
    return repeat(tokens, "b token channel -> b (token frame) channel", frame=STRIDE)
