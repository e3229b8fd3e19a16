"""Cut tracks into pieces that fit a model's window, and group the pieces that share a stretch of video."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

MAX_SCENE_TRACKS = 64  # bounds a batch's memory; a more crowded window becomes several scenes


@dataclass(frozen=True)
class Pieces:
    """P runs of frames, sorted by scene. A scene is the pieces of one video in one window."""

    start: np.ndarray  # first frame, as a position in the tracks
    length: np.ndarray
    scene: np.ndarray
    origin: np.ndarray  # the tick at which the piece's window opens


class Clock:
    """Numbers the frames of each video: frames of its objects that have the same timestamp have the same tick."""

    def __init__(self, timestamps_ns: Tensor, lengths: Tensor, video: Tensor) -> None:
        stamps, self.group, count = timestamps_ns.numpy(), video.numpy(), len(lengths)
        self.track = np.repeat(np.arange(count), lengths.numpy())
        self.continues = np.diff(self.track, prepend=-1) == 0
        self._number(stamps)
        # A track on a clock of its own shares no frames, and would only thin out the others' windows.
        skips = np.bincount(self.track, self.continues & (np.diff(self.tick, prepend=0) > 1), count)
        apart = 2 * skips > lengths.numpy()
        if apart.any():
            self.group = np.where(apart, count + np.arange(count), self.group)
            self._number(stamps)

    def _number(self, stamps: np.ndarray) -> None:
        group = self.group[self.track]
        order = np.lexsort((stamps, group))
        opens = np.diff(group[order], prepend=-1) != 0
        rank = np.cumsum(opens | (np.diff(stamps[order], prepend=0) != 0))
        rank -= np.maximum.accumulate(np.where(opens, rank, 0))
        self.tick = np.empty_like(rank)
        self.tick[order] = rank
        self.ticks = np.zeros(self.group.max() + 1, np.int64)
        self.ticks[group[order]] = rank + 1  # the last write, which is the largest, stays

    def _cut(self, window: int, period: int, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Starts, lengths and origins when each group's windows open `shift` ticks before multiples of `period`."""
        shifted = shift[self.group[self.track]]
        origin = (self.tick + shifted) // period * period - shifted
        start = np.flatnonzero(~self.continues | (np.diff(origin, prepend=0) != 0))
        return start, np.add.reduceat(self.tick - origin < window, start, dtype=np.int64), origin[start]

    def _scenes(self, start: np.ndarray, length: np.ndarray, origin: np.ndarray) -> Pieces:
        group = self.group[self.track[start]]
        order = np.lexsort((origin, group))
        opens = (np.diff(group[order], prepend=-1) != 0) | (np.diff(origin[order], prepend=0) != 0)
        index = np.arange(len(order))
        place = index - np.maximum.accumulate(np.where(opens, index, 0))
        return Pieces(start[order], length[order], np.cumsum(place % MAX_SCENE_TRACKS == 0) - 1, origin[order])

    def tiled(self, window: int, rng: np.random.Generator) -> Pieces:
        """Every frame once, with a long video cut at a random phase: for training."""
        shift = rng.integers(window, size=len(self.ticks)) * (self.ticks > window)
        return self._scenes(*self._cut(window, window, shift))

    def overlapping(self, window: int, overlap: int) -> Pieces:
        """Windows that share `overlap` ticks, at most half, until one reaches the video's end: for inference."""
        hop = window - overlap
        shifts = (0, hop) if self.ticks.max() > window else (0,)  # the even windows, and the odd ones
        cuts = [self._cut(window, 2 * hop, np.full_like(self.ticks, shift)) for shift in shifts]
        start, length, origin = map(np.concatenate, zip(*cuts))
        needed = (origin == 0) | ((origin > 0) & (origin + overlap < self.ticks[self.group[self.track[start]]]))
        needed &= length > 0
        return self._scenes(start[needed], length[needed], origin[needed])
