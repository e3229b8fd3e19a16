"""A text file whose format is not known yet. Its first lines tell the format and the separator."""

import codecs
import csv
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trackb.errors import InputError
from trackb.formats.grids.grid import read_bytes

SEARCHED_LINES = 100  # for the header or the first row of numbers
_SEARCHED_BYTES = 2**20
SEPARATORS = ";\t|, "  # a space stands for any run of blanks
COMMENT, SPREADSHEET_ERROR = r'^[\s"]*#', r'^[\s"]*#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)'


def number(cell: str) -> float:
    """A number with a decimal point or comma."""
    return float(cell.replace(",", ".").replace("−", "-"))


def is_number(cell: str) -> bool:
    """Whether `number` can read a cell."""
    try:
        number(cell)
    except ValueError:
        return False
    return True


def split(line: str, separator: str) -> list[str]:
    """One line's cells, without their quotes or padding."""
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def not_utf8(path: Path) -> InputError:
    """The error for text in another encoding."""
    return InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")


class Line(NamedTuple):
    """One of a file's first lines, cut at one separator."""

    number: int  # from 0
    separator: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """The cells, without the empty ones that a spreadsheet pads a row with."""
        return self.cells[: max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)]


class Text:
    """A file's bytes, and its first lines."""

    def __init__(self, path: Path) -> None:
        self.path, self.data = path, read_bytes(path)
        try:
            head = codecs.getincrementaldecoder("utf-8-sig")().decode(self.data[:_SEARCHED_BYTES])
        except UnicodeDecodeError:
            raise not_utf8(path) from None
        self.newline = "\r\n" if "\r\n" in head else "\r" if "\r" in head and "\n" not in head else "\n"
        self.head = [line.rstrip("\r") for line in head.split(self.newline[-1], SEARCHED_LINES)[:SEARCHED_LINES]]

    def is_comment(self, number: int) -> bool:
        """Whether a line starts with #, and not as a cell such as #N/A does."""
        return bool(re.match(COMMENT, self.head[number]) and not re.match(SPREADSHEET_ERROR, self.head[number]))

    def line(self, number: int, separator: str) -> Line:
        """A line, with no cells if it is not there."""
        return Line(number, separator, split(self.head[number], separator) if 0 <= number < len(self.head) else [])

    @cached_property
    def _lines(self) -> list[Line]:
        """Each line that is no comment, under each separator that it holds."""
        return [
            self.line(number, separator)
            for number, line in enumerate(self.head)
            for separator in SEPARATORS
            if separator in line and not self.is_comment(number)
        ]

    def find(self, accepts: Callable[[list[str]], object]) -> Line | None:
        """The first line, other than a comment, whose filled cells are accepted under some separator."""
        return next((line for line in self._lines if line.filled and accepts(line.filled)), None)

    @cached_property
    def first_numbers(self) -> Line | None:
        """The first row of eight or more numbers. One cell, but not the first, may be a word."""
        first = self.find(
            lambda cells: len(cells) >= 8 and is_number(cells[0]) and sum(map(is_number, cells)) >= len(cells) - 1
        )
        if first is None:
            return None
        for line in self._lines:
            if line.number < first.number and 2 * sum(map(is_number, line.cells)) > len(first.filled):
                raise InputError(
                    f"{self.path}, line {line.number + 1} is like the rows of numbers under it, but cannot be read as "
                    "one. Correct it, or start it with # if it is a title."
                )
        return first
