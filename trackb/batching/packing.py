"""Pack pieces of tracks into batches of a few shapes with little padding, and gather those batches on the device."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from trackb.batching.batch import STRIDE, Batch
from trackb.batching.windows import Clock, Pieces
from trackb.tracks.tracks import Tracks, ragged_arange


@dataclass(frozen=True)
class Layout:
    """Where pieces go in a run of batches, whose cells are numbered end to end."""

    pieces: Pieces
    shapes: list[tuple[int, int]]  # each batch's rows and row length
    batch: np.ndarray  # [P]
    cell: np.ndarray  # [P] the piece's first cell within its batch


def _round_up(value: np.ndarray, multiple: np.ndarray | int) -> np.ndarray:
    return -(-value // multiple) * multiple


def pack(pieces: Pieces, batch_frames: int, rng: np.random.Generator | None = None) -> Layout:
    """Best-fit packing of scenes of like length.

    With `rng`, for training, scenes are shuffled, batches take a few fixed shapes, and a scene that overflows one
    batch continues in the next. Without, batches are as small as they can be and no scene is split.
    """
    size = _round_up(pieces.length, STRIDE)
    longest = np.maximum.reduceat(size, np.flatnonzero(np.diff(pieces.scene, prepend=-1)))
    rank = np.arange(len(longest))
    if rng is not None:
        longest, rank = _round_up(longest, np.where(longest > 96, 32, 8)), rng.permutation(rank)
    order = np.lexsort((-size, rank[pieces.scene], -longest[pieces.scene]))

    shapes: list[tuple[int, int]] = []
    batches, cells = [], []
    gaps: list[tuple[int, int]] = []  # (room, first free cell) of each row, least room first
    rows = length = limit = 0
    last_scene = -1
    for scene, need, wanted in zip(*(x[order].tolist() for x in (pieces.scene, size, longest[pieces.scene]))):
        place = bisect_left(gaps, (need, 0))
        may_close = rng is not None or scene != last_scene
        if may_close and (rows > limit or (place == len(gaps) and rows == limit)):
            gaps, place, rows, length = [], 0, 0, wanted
            limit = max(1, batch_frames // length)
            shapes.append((limit, length))
        if place == len(gaps):
            gaps.append((length, rows * length))
            rows += 1
        room, cell = gaps.pop(place)
        if room > need:
            insort(gaps, (room - need, cell + need))
        if rng is None:
            shapes[-1] = rows, length
        batches.append(len(shapes) - 1)
        cells.append(cell)
        last_scene = scene
    ordered = Pieces(pieces.start[order], pieces.length[order], pieces.scene[order], pieces.origin[order])
    return Layout(ordered, shapes, np.array(batches), np.array(cells))


@dataclass(frozen=True)
class Placed:
    """A batch, and where its cells [B, T] came from."""

    batch: Batch
    frame: Tensor  # the position in the tracks
    phase: Tensor  # ticks since the window opened


class Packer:
    """Holds tracks on a device as flat columns, from which a batch is one gather each."""

    def __init__(self, tracks: Tracks, device: torch.device) -> None:
        self.clock = Clock(tracks)
        self.device = device
        columns = {
            "noisy": tracks.noisy.to_repr().float(),
            "kalman": tracks.kalman.to_repr().float() if tracks.kalman is not None else None,
            "gt": tracks.gt.to_repr().float() if tracks.gt is not None else None,
            "step": tracks.step_seconds.float()[tracks.track],
            "measured": tracks.measured,
            "kalman_valid": tracks.kalman_valid,
            "gt_valid": tracks.gt_valid,
            "category": tracks.extras.get("category"),
            "order_votes": tracks.extras.get("order_votes"),
        }
        self.columns = {name: column.to(device) for name, column in columns.items() if column is not None}
        self.stamps, self.tick = tracks.timestamps_ns.to(device), torch.from_numpy(self.clock.tick).to(device)

    def batches(self, layout: Layout, chosen: list[int] | None = None) -> Iterator[Placed]:
        """The layout's batches, or those `chosen`. Only laying out the cells, which comes first, waits for a GPU."""
        pieces, index = layout.pieces, np.arange(len(layout.batch))
        bounds = np.cumsum([0] + [rows * length for rows, length in layout.shapes])
        opens_batch = np.diff(layout.batch, prepend=-1) != 0
        opens_scene = opens_batch | (np.diff(pieces.scene, prepend=-1) != 0)
        first_piece = np.maximum.accumulate(np.where(opens_batch, index, 0))
        first_of_scene = np.maximum.accumulate(np.where(opens_scene, index, 0))
        per_piece = [
            pieces.start, pieces.length, pieces.origin, bounds[layout.batch] + layout.cell,
            index - first_piece, first_of_scene - first_piece, first_of_scene, first_piece,
        ]  # fmt: skip
        table = torch.from_numpy(np.stack(per_piece)).to(self.device)
        start, length = table[:2]
        frame = ragged_arange(start, length)
        start, _, origin, cell, track, scene, scene_key, batch_key = table.repeat_interleave(length, 1)
        phase = self.tick[frame] - origin
        span = phase.max() + 1
        keys, slot = (scene_key * span + phase).unique(return_inverse=True)
        slot = slot - torch.searchsorted(keys, batch_key * span)

        cells = frame.new_zeros(6, int(bounds[-1]))
        cells[0] = -1
        elapsed = self.stamps[frame] - self.stamps[start]
        cells[:, cell + frame - start] = torch.stack([track, scene, slot, frame, phase, elapsed])
        seconds, mask = (cells[5].double() / 1e9).float(), cells[0] >= 0
        for number in range(len(layout.shapes)) if chosen is None else chosen:
            here, shape = slice(bounds[number], bounds[number + 1]), layout.shapes[number]
            track, scene, slot, frame, phase, _ = cells[:, here].unflatten(1, shape)
            gathered = {name: column[frame] for name, column in self.columns.items()}
            batch = Batch(seconds=seconds[here].view(shape), track=track, scene=scene, slot=slot, **gathered)
            masks = {name: x & mask[here].view(shape) for name, x in gathered.items() if x.dtype == torch.bool}
            yield Placed(replace(batch, **masks), frame, phase)
