"""Moving along the tracks of a batch: a frame's neighbours, and means over each track."""

import torch
from einops import rearrange
from torch import Tensor

from trackb.batching.batch import STRIDE, Batch
from trackb.geometry.columnwise import dot
from trackb.geometry.precision import Constant

SPREAD = 4  # tokens; wide enough that controls set once a token leave no ripple in the boxes
_OFFSETS = Constant(torch.arange(-SPREAD, SPREAD + 1)[:, None])
_APART = (_OFFSETS.value.T - (torch.arange(STRIDE)[:, None] - (STRIDE - 1) / 2) / STRIDE).clamp(-SPREAD, SPREAD)
_HANN = Constant((_APART * (torch.pi / 2 / SPREAD)).cos().square() / SPREAD)  # [frame, offset]; each row sums to one


class Timeline:
    """Which of a batch's N = B × T cells follow which. Each cell is a column: values are [C, N], and mostly [1, N].

    Time is counted in frames, as seconds over the track's usual step, so that a model serves any frame rate.
    """

    def __init__(self, batch: Batch) -> None:
        self.shape, track, real = batch.track.shape, batch.track, batch.mask.long()
        self.time = (batch.seconds / batch.step.abs()).reshape(1, -1)
        self.measured = batch.measured.float().reshape(1, -1)
        in_row, cell = (torch.arange(count, device=track.device) for count in (track.shape[1], track.numel()))
        follows, real = (real * (track == track.roll(1, 1)) * in_row.sign()).flatten(), real.flatten()
        self.has_before, opens = follows.bool()[None], real - follows
        self._before, self._after = cell - follows, cell + follows.roll(-1, 0)

        self._run = opens.cumsum(0) * real  # each track's number; padding's is 0
        start = (opens.view_as(track) * in_row).float().view(1, -1)
        counted = torch.cat([torch.ones_like(start), self.measured, start])
        self.length, keyframes, start = self._total(counted).split(1)
        self.keyframe_share = keyframes / self.length
        self._per_keyframe = self.measured / keyframes.clamp_min(1)
        self._nearby = self._nearby_tokens((in_row - start.long().view_as(track)).flatten(), real)

        self.since, self.until = self.time - self.before(self.time), self.after(self.time) - self.time
        span = self.since + self.until
        self.per_span = span / span.square().clamp_min(1e-6)  # zero for a lone frame

    def _nearby_tokens(self, in_track: Tensor, real: Tensor) -> Tensor:
        """For each offset and then each token, the token that far along its track, or the one at the track's end."""
        place, last = in_track[::STRIDE] // STRIDE, (self.length[0, ::STRIDE].long() - 1) // STRIDE
        moves = ((place + _OFFSETS.like(place)).clamp_min(0).minimum(last) - place) * real[::STRIDE]
        return (torch.arange(place.shape[0], device=place.device) + moves).flatten()

    def before(self, x: Tensor) -> Tensor:
        """x [..., C, N] one frame earlier in the row, or as it is at a track's start."""
        return x.flatten(0, -2).index_select(1, self._before).view(x.shape)

    def after(self, x: Tensor) -> Tensor:
        """x [..., C, N] one frame later in the row, or as it is at a track's end."""
        return x.flatten(0, -2).index_select(1, self._after).view(x.shape)

    def running_sum(self, x: Tensor) -> Tensor:
        """Of x [C, N] along each row, so a track's starts from a constant."""
        return x.view(x.shape[0], *self.shape).cumsum(2).flatten(1)

    def _total(self, x: Tensor) -> Tensor:
        return group_sums(x, self._run, x.shape[1] // STRIDE + 1)

    def mean(self, x: Tensor) -> Tensor:
        """The mean of x [C, N] over each track, at every frame."""
        return self._total(x) / self.length

    def keyframe_mean(self, x: Tensor) -> Tensor:
        """Likewise over each track's keyframes; zero if it has none."""
        return self._total(x * self._per_keyframe)

    def spread(self, tokens: Tensor) -> Tensor:
        """[C, N] values for each token [N / STRIDE, C], averaged over `SPREAD` tokens either way."""
        nearby = tokens.index_select(0, self._nearby).view(2 * SPREAD + 1, -1)
        frames = (_HANN.like(tokens) @ nearby).view(STRIDE, *tokens.shape)
        return rearrange(frames, "frame token channel -> channel (token frame)").contiguous()

    def continuous(self, q: Tensor) -> Tensor:
        """Quaternions [4, N] with the signs that keep them continuous along each track."""
        changes = self.running_sum((dot(q, self.before(q)) < 0).long())
        return q * (1 - 2 * (changes % 2))


def group_sums(x: Tensor, group: Tensor, groups: int) -> Tensor:
    """For each column of x [C, N], the sum of those with the same `group` [N], which is below `groups`."""
    return x.new_zeros(x.shape[0], groups).scatter_add(1, group.expand_as(x), x).index_select(1, group)


def per_frame(tokens: Tensor) -> Tensor:
    """[C, N] the values of each token [N / STRIDE, C] at each of its frames."""
    return torch.stack([tokens.T.contiguous()] * STRIDE, -1).flatten(1)
