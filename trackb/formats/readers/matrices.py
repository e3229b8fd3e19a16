"""A folder with a 4 × 4 pose in each file, named by its frame or time, such as FoundationPose's ob_in_cam."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.grid import Grid
from trackb.formats.grids.numerals import DECIMALS
from trackb.formats.grids.text import Line, Text, is_number, number
from trackb.formats.turns import Matrix

FPS = 30.0
_MIN_BYTES, _MAX_BYTES = 31, 4096  # of a file of sixteen numbers
_CELLS = np.arange(16).reshape(4, 4)


def _rows(text: Text) -> list[Line] | None:
    """The four rows of a file that holds one matrix."""
    if (first := text.find(lambda cells: len(cells) == 4 and all(map(is_number, cells)))) is None:
        return None
    lines = (text.line(at, first.separator) for at in range(first.number, len(text.head)) if not text.is_comment(at))
    rows = [line for line in lines if line.filled]
    whole = len(rows) == 4 and all(len(row.filled) == 4 and all(map(is_number, row.filled)) for row in rows)
    return rows if whole else None


class _Matrices(Grid):
    """A row for each file, with its sixteen numbers."""

    container = "folder"

    def __init__(self, folder: Path, files: list[Path]) -> None:
        self.path, self._files = folder, []
        for text in map(Text, files):
            if (rows := _rows(text)) is None:
                raise InputError(
                    f"{text.path} is not a 4 × 4 matrix like the others in its folder. Mend it, or move it out."
                )
            self._files.append((text, rows))
        self._values = np.array([[number(x) for row in rows for x in row.filled] for _, rows in self._files])
        self._values[np.isinf(self._values)] = np.nan  # as ScanNet marks a lost frame
        for row in np.flatnonzero((np.abs(self._values[:, _CELLS[3, :3]]) > 1e-6).any(-1))[:1]:
            raise InputError(
                f"{self.place(row)}: its last row is not 0 0 0 1. Store the translation in the last column."
            )

    @property
    def sources(self) -> list[Path]:
        return [text.path for text, _ in self._files]

    def place(self, row: int) -> str:
        return str(self._files[row][0].path)

    def name(self, column: int) -> str:
        return "the last column" if column in _CELLS[:, 3] else "the first three"

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        return self._values[:, columns]

    def put(self, columns: Sequence[int], values: np.ndarray) -> None:
        self._values[:, columns] = np.where(np.isnan(values), self.numbers(columns), values)
        self._values[:, _CELLS[3]] = 0, 0, 0, 1

    def write(self, path: Path) -> None:
        path.mkdir()
        for (text, rows), matrix in zip(self._files, self._values.round(DECIMALS).reshape(-1, 4, 4).tolist()):
            lines, mark = list(text.head), "," if any("," in x for row in rows for x in row.cells) else "."
            for row, values in zip(rows, matrix):
                spelling = '"{}"' if mark == row.separator else "{}"
                lines[row.number] = row.separator.join(spelling.format(x).replace(".", mark) for x in values)
            (path / text.path.name).write_bytes(text.newline.join(lines).encode())


def read(folder: Path, files: list[Path], given: Conventions) -> Document | None:
    """Object-to-camera poses. They are of the mesh's origin, which need not be the box's center."""
    files = [file for file in files if file.suffix.lower() in (".txt", ".csv", ".dat")]
    if not any(_MIN_BYTES <= file.stat().st_size <= _MAX_BYTES and _rows(Text(file)) for file in files[:2]):
        return None
    columns = layout.Layout(
        _CELLS[:3, 3].tolist(), Matrix(_CELLS[:3, :3].ravel().tolist()), unit=given.length_unit or "m"
    )
    clock = clocks.from_names([file.name for file in files], folder, given, FPS, alike=True)
    return replace(layout.read("4 × 4 poses", _Matrices(folder, files), columns, clock), one_object=True)
