"""Tracks in memory: every frame of every track, end to end, with no padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes

LONGEST_HOLE = 1000  # in a track's usual steps
_OF_THE_FRAMES = ("starts", "track", "video", "seconds", "continues", "step_seconds", "steady_ns")
_NAMES = ("video_id", "object_id", "category")


def ragged_arange(starts: Tensor, lengths: Tensor) -> Tensor:
    """The ranges start, ..., start + length - 1, end to end."""
    shift = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shift + torch.arange(len(shift), device=shift.device)


@dataclass(frozen=True)
class Tracks:
    """N tracks of F frames in all, on the CPU. Names and `lengths` have N entries; the rest have F.

    Once `trackb.tracks.checks.clean` has seen them, times rise along each track, every box is finite and proper, and
    the masks say which boxes are real. `measured` is false on a whole track only if it has no usable noisy box.
    """

    video_id: list[str]
    object_id: list[str]
    category: list[str]
    lengths: Tensor
    timestamps_ns: Tensor
    measured: Tensor
    noisy: Boxes
    kalman: Boxes | None = None
    kalman_valid: Tensor | None = None
    gt: Boxes | None = None
    gt_valid: Tensor | None = None
    extrinsics: Tensor | None = None  # [F, 4, 4] camera to world; models never see it
    frame_index: Tensor | None = None  # the source frame number
    extras: dict[str, Tensor] = field(default_factory=dict)  # further per-frame columns, by name

    def __len__(self) -> int:
        return self.lengths.shape[0]

    @property
    def frames(self) -> int:
        """F."""
        return self.timestamps_ns.shape[0]

    @cached_property
    def starts(self) -> Tensor:
        """[N] each track's first frame."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def track(self) -> Tensor:
        """[F] the track that each frame belongs to."""
        return torch.from_numpy(np.arange(len(self)).repeat(self.lengths.numpy()))

    @cached_property
    def video(self) -> Tensor:
        """[N] a number for each track's video."""
        numbers: dict[str, int] = {}
        return torch.tensor([numbers.setdefault(name, len(numbers)) for name in self.video_id], dtype=torch.long)

    @cached_property
    def seconds(self) -> Tensor:
        """[F] float64 time since the track began. The subtraction is in int64, so epoch-sized stamps stay exact."""
        return (self.timestamps_ns - self.timestamps_ns[self.starts][self.track]).double() / 1e9

    @cached_property
    def continues(self) -> Tensor:
        """[F] whether the frame before belongs to the same track."""
        return torch.arange(self.frames) != self.starts[self.track]

    @cached_property
    def step_seconds(self) -> Tensor:
        """[N] each track's median time step; 0.1 for a track of one frame."""
        steps = self.seconds.diff(prepend=self.seconds[:1])
        return self.median(steps, self.continues).nan_to_num(0.1)

    @cached_property
    def steady_ns(self) -> Tensor:
        """[F] time since the track began, with holes cut to `LONGEST_HOLE`, so that a clock jump costs no digits."""
        longest = (self.step_seconds * (1e9 * LONGEST_HOLE)).clamp_max(2.0**62).long()[self.track]
        elapsed = (self.timestamps_ns.diff(prepend=self.timestamps_ns[:1]).minimum(longest) * self.continues).cumsum(0)
        return elapsed - elapsed[self.starts][self.track]

    @cached_property
    def follows(self) -> Tensor:
        """[F] whether the frame before is this track's previous frame of video, with no hole between."""
        if self.frame_index is not None:
            follows = self.continues & (self.frame_index == self.frame_index.roll(1) + 1)
            if follows.any():
                return follows
        return self.continues & (self.seconds - self.seconds.roll(1) < 1.5 * self.step_seconds[self.track])

    @cached_property
    def annotated(self) -> Tensor:
        """[F] frames with ground truth, on tracks that have a noisy box."""
        assert self.gt_valid is not None
        return self.gt_valid & self.any(self.measured)[self.track]

    @cached_property
    def scored(self) -> Tensor:
        """[F] the frames on which methods are compared: annotated ones that the Kalman box covers."""
        return self.annotated if self.kalman_valid is None else self.annotated & self.kalman_valid

    def changed(self, **columns: Any) -> "Tracks":
        """As `dataclasses.replace`, for other boxes and masks on the same frames. What follows from those is kept."""
        other = replace(self, **columns)
        other.__dict__.update({name: self.__dict__[name] for name in _OF_THE_FRAMES if name in self.__dict__})
        return other

    def name(self, track: int) -> str:
        """How messages refer to a track."""
        return track_name(self.video_id[track], self.object_id[track])

    def sum(self, values: Tensor) -> Tensor:
        """[N, ...] sums over each track of `values` [F, ...]."""
        return values.new_zeros(len(self), *values.shape[1:]).index_add_(0, self.track, values)

    def any(self, mask: Tensor) -> Tensor:
        """[N] whether `mask` [F] holds anywhere on each track."""
        return torch.from_numpy(np.bincount(self.track.numpy()[mask.numpy()], minlength=len(self)) > 0)

    def median(self, values: Tensor, where: Tensor) -> Tensor:
        """[N] lower medians over each track of `values` [F] where the mask holds; NaN where it never does."""
        kept, track = values.numpy()[where.numpy()], self.track.numpy()[where.numpy()]
        ranked, counts = kept[np.lexsort((kept, track))], np.bincount(track, minlength=len(self))
        middle = np.where(counts > 0, counts.cumsum() - counts + (counts - 1) // 2, -1)
        return torch.from_numpy(np.append(ranked, ranked.dtype.type(np.nan))[middle])

    def neighbours(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """For each frame, the nearest frames of its track at or before it and at or after it where `mask` holds.

        Past either end both are the same frame; on a track where it never holds, both are the frame itself.
        """
        index, first = torch.arange(self.frames), self.starts[self.track]
        before = index.where(mask, -1).cummax(0).values
        after = index.where(mask, self.frames).flip(0).cummin(0).values.flip(0)
        has_before, has_after = before >= first, after < first + self.lengths[self.track]
        before = before.where(has_before, after.where(has_after, index))
        return before, after.where(has_after, before)

    def spanned(self, mask: Tensor) -> Tensor:
        """[F] the frames from each track's first where `mask` holds to its last."""
        before, after = self.neighbours(mask)
        return mask | (before < after)

    def fill(self, boxes: Boxes, known: Tensor, symmetries: int = 1) -> Boxes:
        """`boxes` with the frames that are not `known` interpolated in time, or held past a track's ends.

        The two ends of a gap are first brought to the closest of `symmetries` labellings.
        """
        if known.all():
            return boxes
        gaps = (~known).nonzero()[:, 0]
        before, after = (side[gaps] for side in self.neighbours(known))
        time = self.seconds
        fraction = ((time[gaps] - time[before]) / (time[after] - time[before])).where(after > before, 0)
        start, end = boxes.take(before), boxes.take(after)
        between = start.blend(end.labelled_like(start.R, symmetries) if symmetries > 1 else end, fraction)
        filled = boxes.map(torch.clone)
        filled.assign(gaps, between)
        return filled

    def frames_of(self, tracks: Tensor) -> Tensor:
        """The frames of the given tracks, in their order."""
        return ragged_arange(self.starts[tracks], self.lengths[tracks])

    def select(self, tracks: Tensor | Sequence[int]) -> "Tracks":
        """The tracks at these positions."""
        chosen = torch.as_tensor(tracks, dtype=torch.long)
        frames = self.frames_of(chosen)
        names: dict[str, Any] = {name: [getattr(self, name)[i] for i in chosen.tolist()] for name in _NAMES}
        return replace(self.map_frames(lambda column: column[frames]), lengths=self.lengths[chosen], **names)

    def where(self, keep: Tensor) -> "Tracks":
        """The same tracks with only the frames that `keep` [F] marks."""
        return replace(self.map_frames(lambda column: column[keep]), lengths=self.sum(keep.long()))

    def map_frames(self, function: Callable[[Tensor], Tensor]) -> "Tracks":
        """Apply a function to every per-frame tensor. The caller keeps `lengths` true."""
        changed: dict[str, Any] = {"extras": {name: function(column) for name, column in self.extras.items()}}
        for name, value in ((entry.name, getattr(self, entry.name)) for entry in fields(self)):
            if isinstance(value, Boxes):
                changed[name] = value.map(function)
            elif isinstance(value, Tensor) and name != "lengths":
                changed[name] = function(value)
        return replace(self, **changed)

    @staticmethod
    def cat(many: Sequence["Tracks"]) -> "Tracks":
        """Join tracks that have the same columns."""

        def join(values: list[Any]) -> Any:
            match values[0]:
                case Boxes():
                    return Boxes.cat(values)
                case Tensor():
                    return torch.cat(values)
                case list():
                    return [name for names in values for name in names]
                case dict():
                    return {name: join([columns[name] for columns in values]) for name in values[0]}
            return None

        return Tracks(**{entry.name: join([getattr(part, entry.name) for part in many]) for entry in fields(Tracks)})


def track_name(video_id: str, object_id: str) -> str:
    """How messages refer to a track."""
    return f"track {object_id!r} of video {video_id!r}"


@dataclass(frozen=True)
class Estimate:
    """What a method says about each of the F frames of some tracks."""

    boxes: Boxes
    center_bound: Tensor | None = None  # [F] metres: the true center is this close nine times in ten
    angle_bound: Tensor | None = None  # [F] radians, likewise, for the angle up to labelling

    def map(self, function: Callable[[Tensor], Tensor]) -> "Estimate":
        """Apply a function to every per-frame tensor."""
        bounds = (None if bound is None else function(bound) for bound in (self.center_bound, self.angle_bound))
        return Estimate(self.boxes.map(function), *bounds)
