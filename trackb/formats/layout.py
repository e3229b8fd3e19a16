"""Which columns of a grid hold which part of a box. This is all that most formats have to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from trackb.errors import InputError
from trackb.formats.clocks import Clock
from trackb.formats.conventions import METRES
from trackb.formats.document import Document, Name
from trackb.formats.grids.grid import Column, Grid
from trackb.formats.turns import Turn
from trackb.geometry.boxes import Boxes


@dataclass(frozen=True)
class Layout:
    """The columns of one box a row."""

    center: Sequence[Column]
    turn: Turn
    dims: Sequence[Column] = ()  # along the box's x, y and z
    unit: str | Sequence[str] = "m"  # of all those lengths, or of each
    video: Column | None = None
    object: Column | None = None
    category: Column | None = None
    echoes: Sequence[Turn] = ()  # the same rotation spelt again: written, but not read
    also_used: Sequence[Column] = ()
    ids_optional: bool = False  # whether some rows may name their object and others not

    @property
    def columns(self) -> list[Column]:
        """All that it uses."""
        turns = [column for turn in (self.turn, *self.echoes) for column in turn.columns]
        names = [column for column in (self.video, self.object, self.category) if column is not None]
        return [*self.center, *self.dims, *turns, *names, *self.also_used]


def _read_names(grid: Grid, layout: Layout, count: int) -> tuple[list[Name], np.ndarray]:
    names: list[tuple[str, ...]] = [()]
    named = np.zeros(count, np.int64)
    for column in (layout.video, layout.object, layout.category):
        if column is None:
            names = [(*name, "") for name in names]
            continue
        codes, labels = grid.labels(column)
        if column != layout.category and not layout.ids_optional and "" in labels and len(labels) > 1:
            row = int(np.argmax(codes == labels.index("")))
            raise InputError(f"{grid.place(row)} has no {grid.name(column)}. Fill it in on every row.")
        pairs, named = np.unique(named * len(labels) + codes, return_inverse=True)
        names = [(*names[pair // len(labels)], labels[pair % len(labels)]) for pair in pairs.tolist()]
    return [Name(*name) for name in names], named


def _roles(grid: Grid, layout: Layout, clock: Clock, units: Sequence[str]) -> dict[str, str]:
    def said(columns: Sequence[Column], note: object = "") -> str:
        names = ", ".join(dict.fromkeys(map(grid.name, columns)))
        return (
            f"column{'s' * (len(columns) > 1)} " * names[0].isdigit()
            + names
            + f" ({note})" * (note != "" and f"[{note}]" not in names)
        )

    roles = {"time": clock.said, "center": said(layout.center, ", ".join(dict.fromkeys(units[:3])))}
    if layout.dims:
        roles["size"] = said(layout.dims, ", ".join(dict.fromkeys(units[3:])))
    roles["rotation"] = ", and again ".join(said(turn.columns, turn) for turn in (layout.turn, *layout.echoes))
    named = {"video": layout.video, "object": layout.object, "category": layout.category}
    return roles | {role: said([column]) for role, column in named.items() if column is not None}


def _numbers(grid: Grid, columns: Sequence[Column]) -> np.ndarray:
    values = grid.numbers(columns)
    for row, at in np.argwhere(np.isinf(values))[:1]:
        raise InputError(
            f"{grid.place(row)}: {grid.name(columns[at])} is infinite. Correct it, or write NaN for a miss."
        )
    return values


def read(format: str, grid: Grid, layout: Layout, clock: Clock) -> Document:
    """The boxes of a grid. Putting others in their place changes the layout's columns and nothing else."""
    parts = [columns for columns in (layout.center, layout.dims) if columns]
    units = [layout.unit] * 3 * len(parts) if isinstance(layout.unit, str) else layout.unit
    scales = np.array([METRES[unit] for unit in units]).reshape(-1, 3)
    center, *dims = (_numbers(grid, columns) * scale for columns, scale in zip(parts, scales))
    spelt = [(turn, _numbers(grid, turn.columns)) for turn in (layout.turn, *layout.echoes)]

    def put(boxes: Boxes) -> None:
        for columns, scale, lengths in zip(parts, scales, (boxes.center, boxes.dims)):
            grid.put(columns, lengths.numpy() / scale)
        for turn, old in spelt:
            grid.put(turn.columns, turn.encode(boxes.R, old))

    names, named = _read_names(grid, layout, len(center))
    return Document(
        format=format,
        grid=grid,
        timestamps_ns=clock.timestamps_ns,
        center=center,
        R=layout.turn.decode(spelt[0][1]),
        dims=dims[0] if dims else None,
        names=names,
        named=named,
        put=put,
        place=grid.place,
        video=grid.path.stem,
        roles=_roles(grid, layout, clock, units),
        unused=grid.unused([*layout.columns, *clock.columns]),
        fps=clock.fps,
    )


def read_side_by_side(format: str, grid: Grid, bodies: Mapping[str, Layout], clock: Clock) -> Document:
    """The poses of a grid that has a row for each frame and some columns for each named body."""
    parts, rows = [read(format, grid, layout, clock) for layout in bodies.values()], len(clock.timestamps_ns)

    def put(boxes: Boxes) -> None:
        for number, part in enumerate(parts):
            part.put(boxes[number * rows : (number + 1) * rows])

    others = grid.unused([*clock.columns, *(column for layout in bodies.values() for column in layout.columns)])
    return replace(
        parts[0],
        timestamps_ns=np.tile(clock.timestamps_ns, len(parts)),
        center=np.concatenate([part.center for part in parts]),
        R=torch.cat([part.R for part in parts]),
        names=[Name(object=name) for name in bodies],
        named=np.repeat(np.arange(len(parts)), rows),
        put=put,
        place=lambda row: grid.place(row % rows),
        roles={**parts[0].roles, "objects": f"{', '.join(bodies)}, side by side"},
        unused=others if len(set(others)) == len(others) else [f"the other {len(others):,} columns"],
    )
