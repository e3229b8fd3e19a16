"""Delimited text as people really save it. pyarrow cuts, parses and joins it, and a cell keeps its quotes."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trackb.errors import InputError
from trackb.formats.grids import numerals
from trackb.formats.grids.buffers import joined_bytes, slices, string, to_arrow, to_numpy
from trackb.formats.grids.grid import NoRows, Table
from trackb.formats.grids.numerals import matching
from trackb.formats.grids.text import COMMENT, SPREADSHEET_ERROR, Line, Text, is_number, not_utf8
from trackb.tracks import checks

_PADDING = ' \t"'
_STAND_INS = b"\x1f\x1e"  # for a separator and a line end inside quotes
_BLOCK_ROWS, _BLOCK_BYTES = 2**14, 2**22  # at a time, which is faster than all at once and takes less memory


def _lines(data: bytes, start: int, newline: int) -> pa.Array:
    """The lines from byte `start` on, each with its end."""
    view, blocks = np.frombuffer(data, np.uint8)[:-1], range(0, len(data), _BLOCK_BYTES)
    ends = [np.flatnonzero(view[at : at + _BLOCK_BYTES] == newline) + at + 1 for at in blocks]
    return slices(data, np.concatenate([[start], *ends, [len(data)]]))


def _column(rows: pa.Array, column: int) -> pa.Array:
    return rows.values.take(to_arrow((to_numpy(rows.offsets)[:-1] + column).clip(max=len(rows.values) - 1)))


class Sheet(Table):
    """The rows of a text from line `start`, up to one that matches `end`.

    Blank rows, # comments and repeats of the header are passed over.
    """

    container = "text"

    def __init__(self, text: Text, separator: str, start: int, header: Line | None = None, end: str = "") -> None:
        self.path, self.separator, self._newline = text.path, separator, text.newline
        self.header = header.cells if header else []
        self._header_line = header.number if header else None
        self._hidden = (separator + text.newline[-1]).encode()
        data, self._quoted = self._hide_quoted(text.data)
        self._byte_order_mark = BOM_UTF8 * data.startswith(BOM_UTF8)
        self.lines = _lines(data, len(self._byte_order_mark), self._hidden[1])
        try:
            self.lines.validate(full=True)
        except pa.ArrowInvalid:
            raise not_utf8(self.path) from None
        self.rows = self._find_rows(start)  # the line of each
        if end:
            self.rows = self.rows[~np.logical_or.accumulate(matching(self.lines, end)[self.rows])]
        if not len(self.rows):
            raise NoRows(self.path)
        self._least_width = 0
        self._decimal_marks: dict[str, str] = {}  # where each was first seen
        self._new: dict[int, np.ndarray] = {}  # for a column, its new numbers: [rows, numbers in a cell]
        self._appended: dict[str, np.ndarray] = {}

    def _hide_quoted(self, data: bytes) -> tuple[bytes, int]:
        """The bytes with stand-ins inside quoted cells, so that a plain split finds the cells; and how many changed."""
        if b'"' not in data:
            return data, 0
        edge, hide = re.escape(self._hidden), bytes.maketrans(self._hidden, _STAND_INS)
        opening = rb'"(?:(?<![^%s\xbf]")|(?<=[%s] "))' % (edge, edge)
        cell = opening + rb'(?:[^"%s]|"")*+[%s](?:[^"]|"")*+"(?=\s*(?:[%s]|\Z))' % (edge, edge, edge)
        return re.subn(cell, lambda found: found[0].translate(hide), data)

    def _find_rows(self, start: int) -> np.ndarray:
        lines = self.lines[start:]
        skipped = matching(lines, rf'^[\s"{self.separator}]*$')
        if self._header_line is not None:
            skipped = skipped | to_numpy(pc.starts_with(lines, self.lines[self._header_line].as_py().rstrip()))
        remarks = matching(lines, COMMENT)
        remarks = remarks & ~matching(lines, SPREADSHEET_ERROR) if remarks.any() else remarks
        if self.header and remarks.any():
            plain = np.flatnonzero(~skipped & ~remarks)[:1]
            if not any(is_number(cells[0].strip(_PADDING)) for cells in self._split(start + plain).to_pylist()):
                # The first column is text, so #3 may be a name.
                widths = to_numpy(pc.list_value_length(self._split(start + np.arange(len(lines)))))
                remarks = remarks & (widths != len(self.header))
        return start + np.flatnonzero(~skipped & ~remarks)

    def _split(self, lines: np.ndarray, least_width: int = 0) -> pa.Array:
        chosen = self.lines.take(to_arrow(lines))
        if self.separator == " ":
            return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(chosen))
        chosen = pc.ascii_rtrim(chosen, "\r\n")
        if least_width:
            short = (least_width - 1 - to_numpy(pc.count_substring(chosen, self.separator))).clip(0)
            padding = pc.binary_repeat(string(self.separator), to_arrow(short))
            chosen = pc.binary_join_element_wise(chosen, padding, string(""))
        return pc.split_pattern(chosen, self.separator)

    def _split_blocks(self, least_width: int) -> Iterator[pa.Array]:
        return (self._split(self.rows[at : at + _BLOCK_ROWS], least_width) for at in range(0, len(self), _BLOCK_ROWS))

    @cached_property
    def _blocks(self) -> list[pa.Array]:
        """The rows as lists of cells."""
        return list(self._split_blocks(self._least_width))

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, rows: np.ndarray) -> None:
        """Pass over all but these rows. The others are written back as they are."""
        self.rows = self.rows[rows]
        self.__dict__.pop("_blocks", None)

    def fill_short_rows(self, width: int) -> None:
        """Take a row that stops early to have empty cells, up to `width`."""
        self._least_width = width
        self.__dict__.pop("_blocks", None)

    def require_width(self, *widths: int) -> None:
        """Raise for a row with another number of cells: its values would land in the wrong columns."""
        counts, least = np.concatenate([np.diff(to_numpy(rows.offsets)) for rows in self._blocks]), min(widths)
        wrong, longer = counts < least, np.flatnonzero(~np.isin(counts, widths) & (counts > least))
        if len(longer):  # a spreadsheet pads rows with empty cells
            wrong[longer] = ~matching(
                self._joined(pc.list_slice(self._split(self.rows[longer]), least)), r'^[\s";,|]*$'
            )
        for row in np.flatnonzero(wrong)[:1]:
            raise InputError(
                f"{self.place(row)}: {counts[row]} cells where {least} are expected. Look for a missing value, a stray "
                "separator or quote, or a note among the rows."
            )

    def refuse_long(self, keys: Sequence[int]) -> None:
        if len(self) <= checks.MAX_TRACK_FRAMES:
            return
        counts: Counter[str] = Counter({"": 0 if keys else len(self)})
        for rows in self._split_blocks(max(keys) + 1) if keys else ():
            parts = (_column(rows, key) for key in keys)
            names, found = pc.value_counts(pc.binary_join_element_wise(*parts, string(" "))).flatten()
            counts.update(dict(zip(names.to_pylist(), found.to_pylist())))
        name, frames = counts.most_common(1)[0]
        checks.refuse_long(f"{self.path}: track {name!r}" if keys else str(self.path), frames)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.rows[row] + 1}"

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) and self.header[column] else str(column + 1)

    def unused(self, used: Sequence[int]) -> list[str]:
        cells = self.header or self._blocks[0][0].as_py()
        return [self.name(column) for column, cell in enumerate(cells) if column not in used and cell.strip(_PADDING)]

    def text(self, column: int) -> pa.Array:
        return pa.concat_arrays([pc.ascii_trim(_column(rows, column), _PADDING) for rows in self._blocks])

    def labels(self, column: int) -> tuple[np.ndarray, list[str]]:
        encoded, shown = self.text(column).dictionary_encode(), dict(zip(_STAND_INS, self._hidden))
        return to_numpy(encoded.indices), [
            x.translate(shown).replace('""', '"') for x in encoded.dictionary.to_pylist()
        ]

    def _note_mark(self, mark: str, cells: pa.Array, column: int) -> None:
        if mark not in self._decimal_marks:
            for at in np.flatnonzero(to_numpy(pc.match_substring(cells, mark)))[:1]:
                line = self.rows[at * len(self) // len(cells)] + 1
                self._decimal_marks[mark] = (
                    f"{self._shown(cells[at : at + 1])[0].as_py()!r} (line {line}, column {self.name(column)})"
                )
        if len(self._decimal_marks) > 1:
            raise InputError(
                f"{self.path} has both {self._decimal_marks['.']} and {self._decimal_marks[',']}, so a mark may be a "
                "decimal or a thousands separator. Save it with one decimal mark and no thousands separators."
            )

    @property
    def _mark(self) -> str:
        return next(iter(self._decimal_marks), ".")

    def _shown(self, cells: pa.Array) -> pa.Array:
        return pc.replace_substring(cells, chr(_STAND_INS[0]), self.separator) if self._quoted else cells

    def parse(self, cells: pa.Array, column: int) -> tuple[np.ndarray, pa.Array]:
        """The numbers in a column's cells, which may be several for each row, and their plain spelling."""
        self._note_mark(".", cells, column)
        if (empty := to_numpy(pc.binary_length(cells)) == 0).any():
            cells = pc.if_else(to_arrow(empty), string("nan"), cells)
        try:
            return to_numpy(cells.cast(pa.float64())), cells
        except pa.ArrowInvalid:
            self._note_mark(",", cells := self._shown(cells), column)
        cells = numerals.plain(cells, self._mark)
        for at in np.flatnonzero(~matching(cells, numerals.NUMBER))[:1]:
            raise self._unusable(at * len(self) // len(cells), column, "Write a number, or nothing for a miss")
        return to_numpy(cells.cast(pa.float64())), cells

    def _unusable(self, row: int, column: int, remedy: str) -> InputError:
        codes, labels = self.labels(column)
        return InputError(
            f"{self.place(row)}, column {self.name(column)}: cannot use {labels[codes[row]]!r}. {remedy}."
        )

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        return np.stack([self.parse(self.text(column), column)[0] for column in columns], -1)

    def nanoseconds(self, column: int, per_unit: int) -> np.ndarray:
        rough, cells = self.parse(self.text(column), column)
        for row in np.flatnonzero(~(np.abs(rough) * per_unit < 2**63))[:1]:
            raise self._unusable(row, column, "Give every row a time, in the stated unit")
        if np.abs(rough).max() * per_unit < 2**50:  # then a float is exact, and quicker
            return np.round(rough * per_unit).astype(np.int64)
        return numerals.scaled(cells, per_unit)

    def put(self, columns: Sequence[int], values: np.ndarray) -> None:
        self._new |= {column: numbers[:, None] for column, numbers in zip(columns, values.T)}

    def put_packed(self, column: int, values: np.ndarray) -> None:
        """Replace a column each of whose cells holds several numbers, with spaces between."""
        self._new[column] = values

    def append(self, name: str, values: np.ndarray) -> None:
        self._appended[name] = values[:, None]

    def _spell(self, values: np.ndarray) -> pa.Array:
        """A cell for each row of numbers, with the file's decimal mark."""
        parts = [numerals.spell(numbers, self._mark) for numbers in values.T]
        cells = parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, string(" "))
        if self.separator != self._mark:
            return cells
        hidden = pc.replace_substring(cells, self.separator, chr(_STAND_INS[0]))
        return pc.binary_join_element_wise(string('"'), hidden, string('"'), string(""))

    def _joined(self, rows: pa.Array) -> pa.Array:
        return pc.binary_join(rows, string(self.separator))

    def _new_rows(self, rows: pa.Array, block: slice) -> pa.Array:
        """A block of rows as lines, with what was put and appended."""
        parts, starts = [rows.values], to_numpy(rows.offsets)
        index = np.arange(starts[-1])  # of each cell among the parts
        for column, values in self._new.items():
            changed = np.flatnonzero(~np.isnan(values[block]).any(-1))
            index[starts[changed] + column] = sum(map(len, parts)) + np.arange(len(changed))
            parts.append(self._spell(values[block][changed]))
        rows = pa.ListArray.from_arrays(to_arrow(starts), pa.concat_arrays(parts).take(to_arrow(index)))
        lines = self._joined(pc.list_slice(rows, 0, len(self.header)) if self._appended else rows)
        for values in self._appended.values():
            lines = pc.binary_join_element_wise(lines, self._spell(values[block]), string(self.separator))
        return pc.binary_join_element_wise(lines, string(self._newline), string(""))

    def _new_lines(self) -> Iterator[pa.Array]:
        """Every line of the file, a block at a time."""
        done = 0
        if self._appended and (header := self._header_line) is not None:
            names = self.separator.join([self.lines[header].as_py().rstrip(" \r\n"), *self._appended])
            yield from (self.lines[:header], pa.repeat(string(names + self._newline), 1))
            done = header + 1
        for first, rows in zip(count(0, _BLOCK_ROWS), self._blocks):
            block = slice(first, first + _BLOCK_ROWS)
            places = self.rows[block] - done
            old = self.lines[done : done + places[-1] + 1]
            index = np.arange(len(old))
            index[places] = len(old) + np.arange(len(places))
            yield pa.concat_arrays([old, self._new_rows(rows, block)]).take(to_arrow(index))
            done += len(old)
        yield self.lines[done:]

    def write(self, path: Path) -> None:
        shown = bytes.maketrans(_STAND_INS, self._hidden)
        with path.open("wb") as file:
            file.write(self._byte_order_mark)
            for data in map(joined_bytes, self._new_lines()):
                file.write(data.translate(shown) if self._quoted else data)

    def to_arrow(self) -> pa.Table:
        self.lines, names = pa.concat_arrays(list(self._new_lines())), [*self.header, *self._appended]
        self.__dict__.pop("_blocks", None)
        kept = [column for column, name in enumerate(names) if name]
        return pa.table([self._typed(column) for column in kept], names=[names[column] for column in kept])

    def _typed(self, column: int) -> pa.Array:
        may_be_whole = column not in self._new and column < len(self.header)
        if (numbers := numerals.typed(self._shown(self.text(column)), self._mark, may_be_whole)) is not None:
            return numbers
        codes, labels = self.labels(column)
        return pa.array(labels, pa.string()).take(codes)
