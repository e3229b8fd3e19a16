"""A table with a header, and a row for each frame and object: CSV, Parquet or Feather."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trackb.formats import clocks, layout
from trackb.formats.conventions import METRES, Conventions
from trackb.formats.document import Document
from trackb.formats.grids.grid import Table
from trackb.formats.grids.numerals import MISSING
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Line
from trackb.formats.tables import header as names
from trackb.formats.tables.dialects import dialect_of
from trackb.formats.tables.header import Header
from trackb.formats.tables.rotation import find_turns
from trackb.formats.turns import Euler, Turn, wrapped
from trackb.tracks.times import NANOSECONDS

MAX_USUAL_METRES = 40  # boxes that are mostly longer may be in another unit
MAX_BEND, MIN_BEND_ROWS = 0.5, 20  # radians: the median second difference of noise of 17° a frame
_LENGTH_DOUBT = "the unit of its center and size columns is in doubt. Pass --length-unit m|cm|mm."
MAX_DISORDER = 0.25  # of the steps
_TRUE, _FALSE = r"(?i)1([.,]0+)?|t|true|y|yes", r"(?i)0([.,]0+)?|f|false|n|no"


def header_of(cells: Sequence[str], given: Conventions, source: object = "") -> Header:
    """A header under the usual names: the tool's that wrote it are translated, and then `--columns` is applied."""
    return Header(cells, {**dialect_of(cells).renames(cells), **given.columns}, source)


def _clock(table: Table, header: Header, given: Conventions, usual_unit: str | None) -> clocks.Clock:
    if parts := header.take(names.SPLIT_TIMES):
        stamps = table.nanoseconds(parts[0], NANOSECONDS["s"]) + table.nanoseconds(parts[1], 1)
        return clocks.Clock(stamps, " and ".join(map(table.name, parts)), parts)
    time, frame = header.take_one(names.TIMES), header.take_one(names.FRAMES)
    if time is not None and (frame not in header.renamed or time in header.renamed):
        unit = header.units[time] if header.units[time] in NANOSECONDS else given.time_unit
        if dates := clocks.from_dates(table, time):
            return dates
        if unit or frame is None or not given.fps:
            clock = clocks.from_times(table, time, unit, usual_unit)
            if clock.timestamps_ns.any() or (time := header.take_one(names.TIMES)) is None:
                return clock
            return clocks.from_times(table, time, given.time_unit, usual_unit)  # the first was never set
    if frame is None:
        raise header.error("no column gives the time. Add timestamp_ns, time_s or frame, or name one with --columns.")
    if header.names[frame] == "filename":
        codes, files = table.labels(frame)
        clock = clocks.from_names(files, table.path, given, None)
        return clock._replace(timestamps_ns=clock.timestamps_ns[codes], columns=[frame])
    if not given.fps:
        raise header.error(f"column {table.name(frame)} counts frames, and their rate is unknown. Pass --fps.")
    return clocks.from_frame_column(table, frame, given.fps)


def _dims(header: Header, up: str) -> list[int]:
    """Length is along the box's x, and height along the up axis."""
    columns = header.take([*names.SIZES, *names.SIDES, *names.FRONTAL_SIDES]) or []
    found = [header.names[column] for column in columns]
    if (found in names.SIDES and up == "y") or (found in names.FRONTAL_SIDES and up == "z"):
        return [columns[0], columns[2], columns[1]]
    return columns


def _up(turns: Sequence[Turn], header: Header) -> str | None:
    """The axis of the table's yaw, if it has one."""
    yaws = (x.axes[0] for x in turns if isinstance(x, Euler) and [header.names[x.columns[0]]] in names.YAWS)
    return next(yaws, None)


def _length_units(header: Header, columns: list[int], given: Conventions) -> list[str]:
    """A column that states no unit has the one that the others agree on."""
    stated = {unit for column in columns if (unit := header.units[column])}
    if not stated <= set(METRES):
        raise header.error(_LENGTH_DOUBT)
    usual = given.length_unit or (stated.pop() if len(stated) == 1 else "m")
    return [header.units[column] or usual for column in columns]


def _refuse_giants(document: Document, header: Header) -> None:
    longest = np.empty(0) if document.dims is None else document.dims.max(-1)
    if (longest > MAX_USUAL_METRES).sum() > (longest <= MAX_USUAL_METRES).sum():
        raise header.error(_LENGTH_DOUBT)


def _refuse_small_degrees(document: Document, table: Table, rotation: Turn, header: Header) -> None:
    """Degrees that stay under 2π pass for radians, but then their noise is wilder than any estimator's."""
    if not isinstance(rotation, Euler):
        return
    rows = np.flatnonzero(document.seen & (document.named == np.bincount(document.named).argmax()))
    rows = rows[document.timestamps_ns[rows].argsort()]
    if len(rows) < MIN_BEND_ROWS or (np.diff(document.timestamps_ns[rows]) == 0).any():
        return
    bends = wrapped(2 * np.diff(table.numbers(rotation.columns)[rows], n=2, axis=0)) / 2  # so a flip is none
    if np.median(np.abs(bends), axis=0).min() > MAX_BEND:
        name = table.name(rotation.columns[0])
        raise header.error(
            f"as radians, column {name} is all noise, so its unit is in doubt. Pass --angle-unit deg|rad."
        )


def _measured(table: Table, column: int, header: Header) -> np.ndarray:
    codes, labels = table.labels(column)
    for label in labels:
        if not any(re.fullmatch(pattern, label) for pattern in (_TRUE, _FALSE, MISSING)):
            raise header.error(f"column {table.name(column)} holds {label!r}. Write true or false, or 1 or 0.")
    return np.array([re.fullmatch(_TRUE, label) is not None for label in labels])[codes]


def _counts_rows(table: Table, column: int, header: Header, clock: clocks.Clock) -> bool:
    """Whether a column called id or seq is a counter: new in every row, as the time is."""
    if header.names[column] not in ("id", "seq", "sequence") or column in header.renamed or len(table) < 3:
        return False
    return len(table.labels(column)[1]) == len(table) == len(np.unique(clock.timestamps_ns))


def _refuse_run_time(table: Table, header: Header, clock: clocks.Clock, document: Document) -> None:
    """A time that often falls as an object's frames rise is no clock, and sorting by it would shuffle the track."""
    frames = [at for at, name in enumerate(header.names) if [name] in names.FRAMES and at not in clock.columns]
    if not frames or clock.fps or clock.columns[0] in header.renamed:
        return
    codes, labels = table.labels(frames[0])
    if all(map(str.isdecimal, labels)):
        frame = np.array(labels, float)[codes]
        order = np.lexsort((frame, document.named))
        rising = (np.diff(document.named[order]) == 0) & (np.diff(frame[order]) > 0)
        if (np.diff(clock.timestamps_ns[order])[rising] < 0).sum() > MAX_DISORDER * rising.sum():
            time, counter = table.name(clock.columns[0]), table.name(frames[0])
            raise header.error(
                f"columns {time} and {counter} put the rows in different orders. Choose one with --columns "
                f"time={time}, or --columns frame={counter} and --fps."
            )


def read_table(table: Table, given: Conventions, usual_time_unit: str | None = None) -> Document:
    """Find each part of a box among the columns."""
    dialect = dialect_of(table.header)
    header, given = header_of(table.header, given, table.path), replace(given, up=dialect.up or given.up)
    if (center := header.take(names.CENTERS)) is None:
        raise header.error(
            f"no columns give the center (it has {', '.join(table.header)}). Name them, as in --columns "
            "x=east,y=north,z=up."
        )
    video, name, category, measured = map(
        header.take_one, (names.VIDEOS, names.OBJECTS, names.CATEGORIES, names.MEASURED)
    )
    table.refuse_long([column for column in (video, name) if column is not None])
    if isinstance(table, Sheet):
        table.require_width(len(Line(0, "", table.header).filled), len(table.header))
    clock = _clock(table, header, given, dialect.time_unit or usual_time_unit)
    rotation, echoes = find_turns(table, header, given)
    dims = _dims(header, given.up or _up([rotation, *echoes], header) or "y")
    for column in header.renamed.keys() - header.taken:
        if header.renamed[column] in given.columns:
            raise header.error(
                f"--columns {header.renamed[column]}= is no part of a box, or the rest of that part is missing. "
                "docs/files.md lists the names."
            )

    units = _length_units(header, center + dims, given)
    video, name = (None if x is None or _counts_rows(table, x, header, clock) else x for x in (video, name))
    flags = [] if measured is None else [measured]
    columns = layout.Layout(center, rotation, dims, units, video, name, category, echoes, flags)
    document = layout.read(dialect.format, table, columns, clock)
    if not given.length_unit and not any(header.units[column] for column in center + dims):
        _refuse_giants(document, header)
    if not given.angle_unit and not any(header.units[column] for column in rotation.columns):
        _refuse_small_degrees(document, table, rotation, header)
    _refuse_run_time(table, header, clock, document)
    mask = None if measured is None else _measured(table, measured, header)
    return replace(document, measured=mask, symmetric=dialect.symmetric, own_ids=dialect.own_ids, plain_table=True)
