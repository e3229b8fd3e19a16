"""Gather batches on the device, where a layout says."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trackb.batching.batch import Batch
from trackb.batching.layout import Layout
from trackb.batching.windows import Clock
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Tracks, ragged_arange


@dataclass(frozen=True)
class Placed:
    """A batch, and where its cells [B, T] came from."""

    batch: Batch
    frame: Tensor  # the position in the tracks
    phase: Tensor  # ticks since the window opened
    origin: Tensor | None  # [B, T, 3] what was taken from the centers


class Packer:
    """Holds tracks on a device as flat columns, from which a batch is one gather each.

    Where tracks have `extras["origin"]`, each piece's centers are measured from its first frame's.
    """

    def __init__(self, tracks: Tracks, device: torch.device) -> None:
        self.device = device
        origin = tracks.extras.get("origin")
        boxes = {name: x for name in ("noisy", "kalman", "gt") if isinstance(x := getattr(tracks, name), Boxes)}
        if origin is not None:  # each frame from its own origin, which float32 can hold
            boxes = {name: replace(x, center=x.center - origin) for name, x in boxes.items()}
        columns = {
            "step": tracks.step_seconds.float()[tracks.track],
            "category": tracks.extras.get("category"),
            "order_votes": tracks.extras.get("order_votes"),
        }
        masks = {"measured": tracks.measured, "kalman_valid": tracks.kalman_valid, "gt_valid": tracks.gt_valid}
        self.boxes = {name: x.to_repr().to(device, torch.float32) for name, x in boxes.items()}
        self.columns, self.masks = (
            {k: x.to(device) for k, x in some.items() if x is not None} for some in (columns, masks)
        )
        self.origin = None if origin is None else origin.to(device)
        self.elapsed_ns = tracks.steady_ns.to(device)
        self._make_clock = partial(Clock, tracks.timestamps_ns, tracks.lengths, tracks.video)

    @cached_property
    def clock(self) -> Clock:
        """By which the tracks are cut into pieces."""
        return self._make_clock()

    @cached_property
    def _tick(self) -> Tensor:
        return torch.from_numpy(self.clock.tick).to(self.device)

    def batches(self, layout: Layout, chosen: list[int] | None = None) -> Iterator[Placed]:
        """The layout's batches, or those `chosen`. Only laying out the cells, which comes first, waits for a GPU."""
        bounds = np.cumsum([0] + [rows * length for rows, length in layout.shapes])
        cells, crowded = self._cells(layout, bounds)
        for number in range(len(layout.shapes)) if chosen is None else chosen:
            here = cells[:, bounds[number] : bounds[number + 1]].unflatten(1, layout.shapes[number])
            track, scene, frame, first_frame, phase, slot = here.unbind()
            yield self._gathered(track, scene, frame, first_frame, phase, slot if crowded else None)

    def lone(self, multiple: int) -> Placed:
        """The only track, whole, in one row whose length is a `multiple`. That needs no clock and no layout."""
        frames = len(self.elapsed_ns)
        cell = np.arange(-(-frames // multiple) * multiple)[None]
        real = cell < frames
        track, frame, zero = torch.from_numpy(np.stack([real - 1, cell * real, 0 * cell])).to(self.device).unbind()
        return self._gathered(track, zero, frame, zero, frame, None)

    def _gathered(
        self, track: Tensor, scene: Tensor, frame: Tensor, first_frame: Tensor, phase: Tensor, slot: Tensor | None
    ) -> Placed:
        def gathered(column: Tensor) -> Tensor:
            return column.index_select(0, cells).view(*frame.shape, *column.shape[1:])

        cells, real = frame.flatten(), track >= 0
        fields = {name: gathered(column) for name, column in (self.boxes | self.columns).items()}
        fields |= {name: gathered(mask) & real for name, mask in self.masks.items()}
        seconds = ((self.elapsed_ns[frame] - self.elapsed_ns[first_frame]).double() / 1e9).float()
        origin = None
        if self.origin is not None:
            origin = self.origin[first_frame]
            travelled = pad((self.origin[frame] - origin).float(), (0, 9))
            fields |= {name: fields[name] + travelled for name in self.boxes}
        return Placed(Batch(seconds=seconds, track=track, scene=scene, slot=slot, **fields), frame, phase, origin)

    def _cells(self, layout: Layout, bounds: np.ndarray) -> tuple[Tensor, bool]:
        """[6, cells] the track, scene, frame, first frame, phase and slot of each, and whether any scene is shared."""
        pieces, index = layout.pieces, np.arange(len(layout.batch))
        opens_batch = np.diff(layout.batch, prepend=-1) != 0
        opens_scene = opens_batch | (np.diff(pieces.scene, prepend=-1) != 0)
        first_of_batch = np.maximum.accumulate(np.where(opens_batch, index, 0))
        first_of_scene = np.maximum.accumulate(np.where(opens_scene, index, 0))
        per_piece = [
            pieces.start, pieces.length, pieces.origin, bounds[layout.batch] + layout.cell,
            index - first_of_batch, first_of_scene - first_of_batch, first_of_batch,
        ]  # fmt: skip
        table = torch.from_numpy(np.stack(per_piece)).to(self.device)
        frame = ragged_arange(table[0], table[1])
        start, _, opening, cell, track, scene, batch_key = table.repeat_interleave(table[1], 1)
        slot = phase = self._tick[frame] - opening
        crowded = not opens_scene.all()
        if crowded:  # number the (scene, phase) pairs that occur, afresh in each batch
            span = phase.max() + 1
            keys, slot = ((batch_key + scene) * span + phase).unique(return_inverse=True)
            slot = slot - torch.searchsorted(keys, batch_key * span)
        cells = frame.new_zeros(6, int(bounds[-1]))
        cells[0] = -1
        cells[:, cell + frame - start] = torch.stack([track, scene, frame, start, phase, slot])
        return cells, crowded
