"""Decide which row of which batch each piece of a track goes to, with little padding."""

from bisect import bisect_left, insort
from dataclasses import dataclass

import numpy as np

from trackb.batching.batch import STRIDE
from trackb.batching.windows import Pieces

ROW_MULTIPLE = 32  # of a training row's length, so that epochs and shards seldom differ in shape
ROOMY_ROW = 256  # frames; short tracks leave fewer gaps in a row this long, and attention is still cheap
FEW_ROWS = 8  # in a batch of fewer, the last row's gap outweighs what longer rows save
OPEN_BATCHES = 8  # how many recent batches a short scene may still join


@dataclass(frozen=True)
class Layout:
    """Where pieces go in a run of batches, whose cells are numbered end to end."""

    pieces: Pieces
    shapes: list[tuple[int, int]]  # each batch's rows and row length
    batch: np.ndarray  # [P]
    cell: np.ndarray  # [P] the piece's first cell within its batch


class _Rows:
    """One batch, filled by best fit."""

    def __init__(self, length: int, batch_frames: int) -> None:
        self.length, self.count, self.limit = length, 0, max(1, batch_frames // length)
        self._gaps: list[tuple[int, int]] = []  # (room, first free cell) of each row, least room first

    def has_room(self, size: int, total: float = 0) -> bool:
        """Whether a piece would fit within the limit on rows, and `total` cells are free."""
        if self.count != self.limit:
            return self.count < self.limit
        return bool(self._gaps) and self._gaps[-1][0] >= size and sum(room for room, _ in self._gaps) >= total

    def add(self, size: int) -> int:
        """Give a piece the tightest gap that holds it, or else a new row. Returns its first cell."""
        place = bisect_left(self._gaps, (size, 0))
        if place < len(self._gaps):
            room, cell = self._gaps.pop(place)
        else:
            room, cell = self.length, self.count * self.length
            self.count += 1
        if room > size:
            insort(self._gaps, (room - size, cell + size))
        return cell


def pack(pieces: Pieces, batch_frames: int, rng: np.random.Generator | None = None) -> Layout:
    """Lay pieces out for training, if there is an `rng` to shuffle the scenes with, and otherwise for inference."""
    sizes = -(-pieces.length // STRIDE) * STRIDE
    if rng is None:
        order, shapes, places = _for_inference(sizes, pieces.scene, batch_frames)
    else:
        order, shapes, places = _for_training(sizes, pieces.scene, batch_frames, rng)
    ordered = Pieces(pieces.start[order], pieces.length[order], pieces.scene[order], pieces.origin[order])
    return Layout(ordered, shapes, *np.array(places).T)


Plan = tuple[np.ndarray, list[tuple[int, int]], list[tuple[int, int]]]  # the pieces' order, shapes, (batch, cell)


def _for_inference(sizes: np.ndarray, scenes: np.ndarray, batch_frames: int) -> Plan:
    """Scenes of like length share a batch, which is as small as it can be. No scene is split."""
    longest = np.maximum.reduceat(sizes, np.flatnonzero(np.diff(scenes, prepend=-1)))
    order = np.lexsort((-sizes, scenes, -longest[scenes]))
    batches: list[_Rows] = []
    places, last_scene = list[tuple[int, int]](), -1
    for scene, size in zip(scenes[order].tolist(), sizes[order].tolist()):
        if scene != last_scene and not (batches and batches[-1].has_room(size)):
            abreast = min(ROOMY_ROW // size, (len(sizes) - len(places)) // FEW_ROWS)
            batches.append(_Rows(size * max(1, abreast), batch_frames))
        places.append((len(batches) - 1, batches[-1].add(size)))
        last_scene = scene
    return order, [(rows.count, rows.length) for rows in batches], places


def _for_training(sizes: np.ndarray, scenes: np.ndarray, batch_frames: int, rng: np.random.Generator) -> Plan:
    """Every batch has one shape, and long and short tracks alike. A scene that overflows one continues in another."""
    longest = int(sizes.max())
    length = max(longest, min(3 * longest, ROOMY_ROW, batch_frames))
    length = -(-length // ROW_MULTIPLE) * ROW_MULTIPLE
    order = np.lexsort((-sizes, rng.permutation(scenes[-1] + 1)[scenes]))
    batches: list[_Rows] = []
    places, last_scene, current, totals = [], -1, 0, np.bincount(scenes, sizes).tolist()
    for scene, size in zip(scenes[order].tolist(), sizes[order].tolist()):
        if scene != last_scene or not batches[current].has_room(size):
            # An older batch's gaps are for a scene that is likely to fit there whole.
            older = range(max(0, len(batches) - OPEN_BATCHES), len(batches) - 1)
            roomy = (number for number in older if batches[number].has_room(size, totals[scene]))
            current = next(roomy, len(batches) - 1)
            if not batches or not batches[current].has_room(size):
                current = len(batches)
                batches.append(_Rows(length, batch_frames))
        places.append((current, batches[current].add(size)))
        last_scene = scene
    by_batch = np.argsort([batch for batch, _ in places], kind="stable")
    return order[by_batch], [(rows.limit, length) for rows in batches], [places[i] for i in by_batch]
