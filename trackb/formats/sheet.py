"""Text as a grid of cells, as people really save it, which can be written back with some numbers changed."""

import csv
import io
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from trackb.errors import InputError

MAX_BYTES = 2**30
SEARCHED_LINES = 100  # for the header or the first row of numbers
MISSING = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-"})


def read_text(path: Path) -> str:
    """The file's text, with its line ends as they are."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 1 GiB, the limit for a text file. Split it, or use Parquet.")
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.") from error


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    try:
        float(_plain(cell))
    except ValueError:
        return False
    return True


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("−", "-")


def _split(text: str, delimiter: str) -> list[list[str]]:
    if delimiter == " ":
        return [line.split() for line in text.splitlines()]
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))


class Sheet:
    """A file's rows, from the first that `opens` accepts under any separator. Blank and # rows are passed over."""

    def __init__(self, path: Path, text: str, delimiter: str, start: int, header: bool) -> None:
        self.path, self.delimiter = path, delimiter
        self._newline = "\r\n" if "\r\n" in text[:10_000] else "\n"
        lines = text.splitlines(keepends=True)
        self._above = "".join(lines[: start + header])
        self.header = _split(lines[start], delimiter)[0] if header else []
        try:
            self._records = _split("".join(lines[start + header :]), delimiter)
        except csv.Error as error:
            raise InputError(f"{path} cannot be split into cells ({error}). Look for an unclosed quote.") from error
        self.rows, self.lines = [], []
        for line, cells in enumerate(self._records, start + header + 1):
            remark = cells and cells[0].startswith("#") and not (header and len(cells) == len(self.header))
            if "".join(cells).strip() and not remark and cells != self.header:
                self.rows.append(cells)
                self.lines.append(line)
        if not self.rows:
            raise InputError(f"{path} has no rows under its header. Name a file with at least one box.")
        self._marks: dict[str, str] = {}  # where each decimal mark was first seen

    @staticmethod
    def find(path: Path, text: str, opens: Callable[[list[str]], bool], header: bool) -> "Sheet | None":
        """The sheet that starts at the first row which `opens` accepts, if there is one."""
        for start, line in enumerate(text[:100_000].splitlines()[:SEARCHED_LINES]):
            for delimiter in ";\t|, " if header else ";\t| ,":
                if not line.lstrip().startswith("#") and any(opens(cells) for cells in _split(line, delimiter)):
                    return Sheet(path, text, delimiter, start, header)
        return None

    def require_width(self, *widths: int) -> None:
        """Raise for a row with another number of cells: its values would land in the wrong columns."""
        for line, cells in zip(self.lines, self.rows):
            if len(cells) not in widths and (len(cells) < min(widths) or "".join(cells[min(widths) :]).strip()):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} cells where {min(widths)} are expected. Look for a "
                    "missing value, a stray separator or a note among the rows."
                )

    def text(self, column: int) -> list[str]:
        """A column's cells."""
        return [cells[column].strip() for cells in self.rows]

    def _place(self, row: int, column: int) -> str:
        return f"line {self.lines[row]}, column {self.header[column].strip() if self.header else column + 1}"

    def _numeric_text(self, column: int) -> list[str]:
        cells = self.text(column)
        joined = "".join(cells)
        for mark in ".,":
            if mark in joined and mark not in self._marks:
                row = next(row for row, cell in enumerate(cells) if mark in cell)
                self._marks[mark] = f"{cells[row]!r} ({self._place(row, column)})"
        if len(self._marks) > 1:
            raise InputError(
                f"{self.path} has both {self._marks['.']} and {self._marks[',']}, so a mark may be a decimal or a "
                "thousands separator. Save it with one decimal mark and no thousands separators."
            )
        return [_plain(cell) for cell in cells] if "," in joined or "−" in joined else cells

    def numbers(self, column: int) -> np.ndarray:
        """A column as float64, with NaN for an empty cell."""
        cells = self._numeric_text(column)
        try:
            return np.array([np.nan if cell.lower() in MISSING else float(cell) for cell in cells])
        except ValueError:
            row = next(row for row, cell in enumerate(cells) if cell.lower() not in MISSING and not is_number(cell))
            raise self._not_a_number(row, column, "Correct it, or leave it empty for a miss") from None

    def nanoseconds(self, column: int, per_unit: float) -> np.ndarray:
        """A column of times as int64. It goes through Decimal, since a float cannot hold an epoch's nanoseconds."""
        stamps, scale = np.empty(len(self.rows), np.int64), Decimal(per_unit)
        for row, cell in enumerate(self._numeric_text(column)):
            try:
                value = Decimal(cell) * scale
                stamps[row] = round(value if value.adjusted() < 20 else Decimal("nan"))
            except (InvalidOperation, ArithmeticError, ValueError):
                raise self._not_a_number(row, column, "Give every row a time, in the stated unit") from None
        return stamps

    def _not_a_number(self, row: int, column: int, remedy: str) -> InputError:
        return InputError(f"{self.path}, {self._place(row, column)}: cannot use {self.rows[row][column]!r}. {remedy}.")

    def put(self, column: int, values: np.ndarray) -> None:
        """Replace a column's numbers. A cell stays as it is where the value is NaN."""
        mark = "," if "," in self._marks else "."
        for cells, value in zip(self.rows, np.round(values, 9).tolist()):
            if value == value:
                cells[column] = repr(value).replace(".", mark)

    def write(self, path: Path) -> None:
        """Write the sheet with the separator, decimal mark and title that it came with."""
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(self._above)
            if self.delimiter == " ":
                file.writelines(" ".join(cells) + self._newline for cells in self._records)
            else:
                csv.writer(file, delimiter=self.delimiter, lineterminator=self._newline).writerows(self._records)
