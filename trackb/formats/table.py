"""A CSV or Parquet table with a row for each frame and object. docs/files.md lists the column names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from trackb.errors import InputError
from trackb.formats import document as common
from trackb.formats.document import METRES, NANOSECONDS, Conventions, Document
from trackb.formats.sheet import MISSING, Sheet, is_number
from trackb.geometry.boxes import Boxes

_UNITS = {
    **{unit: unit for unit in (*NANOSECONDS, *METRES, "deg", "rad")},
    "sec": "s", "secs": "s", "seconds": "s", "degrees": "deg", "radians": "rad", "µs": "us",
}  # fmt: skip
_CENTERS = [[f"{stem}{axis}" for axis in "xyz"] for stem in ("", "center", "centre", "c", "t", "pos", "position", "p")]
_DIMS = [[f"{stem}{axis}" for axis in "xyz"] for stem in ("dims", "dim", "size", "extent", "d", "s")]
_SIDES = [["length", "width", "height"], ["l", "w", "h"]]
_MATRICES = [[f"r{i + first}{j + first}" for i in range(3) for j in range(3)] for first in (0, 1)]
_QUATERNIONS = [[f"{stem}{axis}" for axis in "wxyz"] for stem in ("q", "quat", "quaternion")]
_NUMBERED_QUATERNIONS = [[f"q{i + first}" for i in range(4)] for first in (0, 1)]
_YAWS = ("yaw", "heading", "ry", "rotationy")
_TIMES = ("timestamp", "timestamps", "time", "t", "stamp", "seconds", "datetime")
_FRAMES = ("frame", "frameid", "frameindex", "framenumber", "filename")
_OBJECTS = ("objectid", "trackid", "object", "track", "objid", "instanceid", "id")
_VIDEOS = ("videoid", "video", "sequence", "sequenceid", "seq", "scene", "sceneid")
_TRUE, _FALSE = {"1", "1.0", "1,0", "true", "t", "yes", "y"}, {"0", "0.0", "0,0", "false", "f", "no", "n"} | MISSING


def _parse_name(name: str) -> tuple[str, str | None]:
    """`Center X (mm)` and `center_x_mm` are both ("centerx", "mm")."""
    words = re.findall(r"[^\W_]+", name.lower())
    if len(words) > 1 and words[-1] in _UNITS:
        return "".join(words[:-1]), _UNITS[words[-1]]
    return "".join(words), "s" if words == ["seconds"] else None


def is_header(cells: Sequence[str]) -> bool:
    """Whether a row names the three coordinates of a center."""
    names = {_parse_name(cell)[0] for cell in cells}
    return any(names >= set(center) for center in _CENTERS)


class ParquetSheet:
    """A Parquet table with the methods of `Sheet`."""

    def __init__(self, path: Path) -> None:
        self.path, self.table = path, pq.read_table(path)
        self.header, self.lines = self.table.column_names, list(range(1, len(self.table) + 1))
        if not self.lines:
            raise InputError(f"{path} has no rows. Name a file with at least one box.")

    def text(self, column: int) -> list[str]:
        return [value or "" for value in self.table[column].cast(pa.string()).to_pylist()]

    def numbers(self, column: int) -> np.ndarray:
        try:
            return self.table[column].cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowException:
            raise InputError(f"{self.path}: column {self.header[column]} is not numbers. Store one a row.") from None

    def nanoseconds(self, column: int, per_unit: float) -> np.ndarray:
        values, exact = self.numbers(column), pa.types.is_integer(self.table[column].type)
        if not (np.abs(values * per_unit) < 2**63).all():
            raise InputError(
                f"{self.path}: column {self.header[column]} has a null or a time too large. Check its unit."
            )
        if exact and isinstance(per_unit, int):
            return self.table[column].to_numpy().astype(np.int64) * per_unit
        return np.round(values.astype(np.longdouble) * per_unit).astype(np.int64)

    def put(self, column: int, values: np.ndarray) -> None:
        old = self.table.field(column)
        kind = old.type if pa.types.is_floating(old.type) else pa.float64()
        values = np.where(np.isnan(values), self.numbers(column), values)
        self.table = self.table.set_column(column, old.with_type(kind), pa.array(values).cast(kind))

    def write(self, path: Path) -> None:
        pq.write_table(self.table, path)


class _Columns:
    """Finds columns by any of their names."""

    def __init__(self, sheet: Sheet | ParquetSheet, conventions: Conventions) -> None:
        self.sheet, self.conventions = sheet, conventions
        self.names, self.units = zip(*map(_parse_name, sheet.header))

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.sheet.path}: {problem}")

    def group(self, options: Sequence[Sequence[str]]) -> list[int] | None:
        for names in options:
            if set(names) <= set(self.names):
                for name in names:
                    if self.names.count(name) > 1 and name not in _TIMES:
                        raise self.error(f"more than one column is called {name}. Rename those that are not the box's.")
                return [self.names.index(name) for name in names]
        return None

    def one(self, names: Sequence[str]) -> int | None:
        found = self.group([[name] for name in names])
        return found[0] if found else None

    def text(self, names: Sequence[str], required: bool = False) -> list[str] | None:
        if (column := self.one(names)) is None:
            return None
        cells = self.sheet.text(column)
        if required and "" in cells and any(cells):
            row = self.sheet.lines[cells.index("")]
            raise self.error(f"row {row} has no {self.sheet.header[column]}. Fill it in on every row.")
        return cells

    def values(self, columns: list[int]) -> np.ndarray:
        return np.stack([self.sheet.numbers(column) for column in columns], -1)

    def metres(self, columns: list[int], otherwise: str | None) -> np.ndarray:
        """What each column is multiplied by."""
        return np.array([METRES.get(self.units[column] or otherwise or "m", np.nan) for column in columns])

    def stamps(self) -> np.ndarray:
        sheet, given = self.sheet, self.conventions
        time, frame = self.one(_TIMES), self.one(_FRAMES)
        if time is not None:
            cells, unit = sheet.text(time), self.units[time] or given.time_unit
            if not is_number(cells[0]) and re.match(r"\d{4}-\d\d-\d\d[T ]\d", cells[0]):
                try:
                    zone = "UTC" if re.search(r"(Z|[+-]\d\d:?\d\d)$", cells[0]) else None
                    return pa.array(cells).cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
                except pa.ArrowException as error:
                    raise self.error(f"column {sheet.header[time]}: {error}. Write every time alike.") from None
            if unit in NANOSECONDS:
                return sheet.nanoseconds(time, NANOSECONDS[unit])
            if frame is None or not given.fps:
                raise self.error(
                    f"the unit of column {sheet.header[time]} is in doubt. Pass --time-unit s|ms|us|ns, or name it "
                    "time_s or timestamp_ns."
                )
        if frame is None:
            raise self.error("no column gives the time. Add timestamp_ns, time_s or frame.")
        if not given.fps:
            raise self.error(f"column {sheet.header[frame]} counts frames, and their rate is unknown. Pass --fps.")
        if self.names[frame] == "filename":
            return common.frames_to_ns(common.numbers_in(sheet.text(frame), sheet.path), given.fps)
        return sheet.nanoseconds(frame, 1e9 / given.fps)

    def measured(self) -> np.ndarray | None:
        cells = self.text(("measured", "measuredmask", "keyframe"))
        if cells is not None and (odd := {cell.lower() for cell in cells} - _TRUE - _FALSE):
            raise self.error(f"column measured holds {min(odd)!r}. Write true or false, or 1 or 0.")
        return None if cells is None else np.array([cell.lower() in _TRUE for cell in cells])


class _Rotation:
    """A table's rotation columns, whichever of the three forms they take."""

    def __init__(self, table: _Columns) -> None:
        given, self.axis = table.conventions, "xyz".index(table.conventions.up)
        columns = table.group(_MATRICES) or table.group(_QUATERNIONS)
        if columns is None and (columns := table.group(_NUMBERED_QUATERNIONS)):
            if given.quaternion is None:
                raise table.error("the order of its quaternion is in doubt. Pass --quaternion wxyz|xyzw.")
            columns = [columns[given.quaternion.index(part)] for part in "wxyz"]
        self.columns = columns or table.group([[name] for name in _YAWS]) or []
        if not self.columns:
            raise table.error("no columns give the rotation. Add r00 to r22, or qw, qx, qy and qz, or yaw.")
        self.values = table.values(self.columns)
        if len(self.columns) == 9:
            self.R = torch.tensor(self.values.reshape(-1, 3, 3))
        elif len(self.columns) == 4:
            self.R = common.read_quaternions(self.values)
        else:
            unit, widest = table.units[self.columns[0]] or given.angle_unit, np.abs(np.nan_to_num(self.values)).max()
            if unit is None and widest > 2 * np.pi + 0.5:
                name = table.sheet.header[self.columns[0]]
                raise table.error(
                    f"column {name} reaches {widest:g}, so its unit is in doubt. Pass --angle-unit deg|rad."
                )
            self.radians = np.pi / 180 if unit == "deg" else 1.0
            self.R = common.yaw_to_matrix(self.values[:, 0] * self.radians, self.axis)

    def encode(self, R: torch.Tensor) -> np.ndarray:
        if len(self.columns) == 9:
            return R.flatten(1).numpy()
        if len(self.columns) == 4:
            return common.write_quaternions(R, self.values)
        yaw, old = common.matrix_to_yaw(R, self.axis), np.nan_to_num(self.values[:, 0]) * self.radians
        if np.abs(old).max() > np.pi + 1e-3:  # the file counts to a full turn, or past it
            yaw = yaw + 2 * np.pi * np.round((old - yaw) / (2 * np.pi))
        return yaw[:, None] / self.radians


def read_table(sheet: Sheet | ParquetSheet, conventions: Conventions) -> Document:
    """Read a table; writing it back changes the center, dims and rotation columns and nothing else."""
    if isinstance(sheet, Sheet):
        sheet.require_width(max(place for place, name in enumerate(sheet.header, 1) if name.strip()), len(sheet.header))
    table = _Columns(sheet, conventions)
    if (center := table.group(_CENTERS)) is None:
        raise table.error(f"no columns give the center (it has {', '.join(sheet.header)}). Add x, y and z.")
    dims = table.group(_DIMS) or []
    if not dims and (sides := table.group(_SIDES)):
        dims = sides if conventions.up == "z" else [sides[0], sides[2], sides[1]]
    stated = {table.units[column] for column in center + dims} - {None}
    unit = conventions.length_unit or (min(stated) if len(stated) == 1 else None)
    scale = table.metres(center + dims, unit)
    lengths = table.values(center + dims) * scale
    if np.isnan(scale).any() or (dims and unit is None and not stated and np.nanmedian(lengths[:, 3:].max(1)) > 40):
        raise table.error("the unit of its center and size columns is in doubt. Pass --length-unit m|cm|mm.")
    rotation = _Rotation(table)

    def write(boxes: Boxes, path: Path) -> None:
        new_lengths = torch.cat([boxes.center, boxes.dims], -1).numpy()[:, : len(scale)] / scale
        for column, values in zip(center + dims + rotation.columns, np.c_[new_lengths, rotation.encode(boxes.R)].T):
            sheet.put(column, values)
        sheet.write(path)

    return Document(
        sheet.path, sheet.lines, table.stamps(), lengths[:, :3], rotation.R, write, lengths[:, 3:] if dims else None,
        table.text(_VIDEOS, required=True), table.text(_OBJECTS, required=True),
        table.text(("category", "class", "label", "type")), table.measured(),
    )  # fmt: skip
