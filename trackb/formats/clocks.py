"""The time of each row: from a column of times or dates, from frame numbers, or from file names."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.grids.buffers import to_numpy
from trackb.formats.grids.grid import Column, Table
from trackb.tracks.times import NANOSECONDS, unix_time_unit

MAX_FRAME = 10**8  # a larger number in a name is a time
_NAME = re.compile(r"(?P<before>.*?)(?P<number>\d{10}[_-]\d{9}|\d{1,19}(\.\d+)?)(?P<after>\D*)")


class Clock(NamedTuple):
    """Each row's time, and where it came from."""

    timestamps_ns: np.ndarray
    said: str
    columns: Sequence[Column] = ()
    fps: float | None = None  # if the file counts frames


def from_frames(frames: np.ndarray, fps: float, name: str, columns: Sequence[Column] = ()) -> Clock:
    """The times of numbered frames."""
    return Clock(np.round(frames * (1e9 / fps)).astype(np.int64), f"{name} at {fps:g} fps", columns, fps)


def from_frame_column(table: Table, column: int, fps: float) -> Clock:
    """A column that counts frames."""
    frames = table.numbers([column])[:, 0]
    for row in np.flatnonzero(~(np.abs(frames) / fps < 2**33))[:1]:
        raise InputError(f"{table.place(row)}: column {table.name(column)} is no frame number. Give every row one.")
    return from_frames(frames, fps, f"frames in column {table.name(column)}", [column])


def from_dates(table: Table, column: int) -> Clock | None:
    """A column such as 2024-05-01T10:00:00.1, or None if it holds something else."""
    cells = table.text(column)
    if not re.match(r"\d{4}-\d\d-\d\d[T ]\d", first := cells[0].as_py()):
        return None
    try:
        dates = cells.cast(pa.timestamp("ns", "UTC" if re.search(r"(Z|[+-]\d\d:?\d\d)$", first) else None))
    except pa.ArrowException as error:
        raise InputError(f"{table.path}: column {table.name(column)}: {error}. Write every time alike.") from None
    return Clock(to_numpy(dates.cast(pa.int64())), f"dates in {table.name(column)}", [column])


def from_times(table: Table, column: int, unit: str | None, usual: str | None = None) -> Clock:
    """A column of times. With no `unit`, they must be Unix times, or else be in the format's `usual` unit."""
    unit = unit or unix_time_unit(table.numbers([column])[:, 0]) or usual
    if unit is None:
        raise InputError(
            f"{table.path}: the unit of column {table.name(column)} is in doubt. Pass --time-unit s|ms|us|ns, or name "
            "it time_s or timestamp_ns."
        )
    name = table.name(column) if table.header else f"column {column + 1}"
    return Clock(table.nanoseconds(column, NANOSECONDS[unit]), f"{name} ({unit})", [column])


def from_names(names: Sequence[str], source: Path, given: Conventions, fps: float | None, alike: bool = False) -> Clock:
    """File names whose last number is a frame or a time. If they must be `alike`, nothing else in them may differ."""
    found = []
    for name in names:
        if not (parts := _NAME.fullmatch(re.sub(r"\.[A-Za-z]\w*$", "", name))):
            raise InputError(f"{source}: the name {name!r} has no frame number or time. Number every file.")
        found.append(parts)
        if alike and parts.group("before", "after") != found[0].group("before", "after"):
            raise InputError(
                f"{source}: {names[0]!r} and {name!r} differ in more than their last number, so their order is in "
                "doubt. Keep one sequence in a folder, named by frame or time."
            )
    exact = [Decimal(re.sub("[_-]", ".", parts["number"])) for parts in found]
    numbers = np.array(exact, float)
    whole = all(parts["number"].isdigit() for parts in found)
    unit = given.time_unit or unix_time_unit(numbers) or (None if whole or numbers.max() > 100 * MAX_FRAME else "s")
    if unit and numbers.max() * NANOSECONDS[unit] < 2**63:
        return Clock(np.array([int(x * NANOSECONDS[unit]) for x in exact], np.int64), f"the file names ({unit})")
    if numbers.max() > MAX_FRAME:
        raise InputError(f"{source}: its file names look like times, in a unit that is in doubt. Set --time-unit.")
    if not (fps := given.fps or fps):
        raise InputError(f"{source}: its file names count frames, and their rate is unknown. Pass --fps.")
    return from_frames(numbers, fps, "frames in the file names")
