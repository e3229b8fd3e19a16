"""Find the header of a table in a text file. It may be under a title, a # comment, or known only by `--columns`."""

from collections.abc import Sequence
from dataclasses import replace

from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import SEPARATORS, Line, Text, is_number
from trackb.formats.tables import header as names
from trackb.formats.tables.table import header_of, read_table

_TUM_QUATERNION = ["qx", "qy", "qz", "qw"]


def _names(cells: Sequence[str], given: Conventions, *parts: Sequence[names.Group]) -> bool:
    """Whether a row is a header that has each of these parts."""
    return len(cells) > 3 and not any(map(is_number, cells[:3])) and all(map(header_of(cells, given).has, parts))


def read(text: Text, given: Conventions) -> Document | None:
    """The first row that names a center is the header."""
    if line := text.find(lambda cells: _names(cells, given, names.CENTERS)):
        return read_table(Sheet(text, line.separator, line.number + 1, line), given)
    return None


def read_commented(text: Text, given: Conventions) -> Document | None:
    """A # comment that names a time, a center and a rotation, as EuRoC's does. As in TUM's, times may be seconds."""
    rows = [at for at, line in enumerate(text.head) if line.strip(" \t,;") and not text.is_comment(at)]
    for number in reversed(range(rows[-1] if rows else 0)):
        for written in SEPARATORS if text.is_comment(number) else ():
            first, *rest = text.line(number, written).filled or [""]
            cells = [*filter(None, [first.lstrip("# ")]), *rest]
            if not _names(cells, given, names.TIMES + names.FRAMES, names.CENTERS, names.ROTATIONS):
                continue
            start = next(at for at in rows if at > number)
            for row in (text.line(start, separator) for separator in SEPARATORS):
                if len(row.filled) <= len(cells) <= len(row.cells):
                    header = Line(number, row.separator, cells)
                    document = read_table(Sheet(text, row.separator, start, header), given, usual_time_unit="s")
                    return replace(document, format="TUM poses") if cells[-4:] == _TUM_QUATERNION else document
    return None


def read_unnamed(text: Text, given: Conventions) -> Document | None:
    """Rows of numbers under a header that names no center, or under none, with `--columns` to number them.

    They must not be taken for a format that has no header, whose columns may come in another order.
    """
    if (first := text.first_numbers) is None:
        return None
    earlier = (text.line(at, first.separator) for at in reversed(range(first.number)) if not text.is_comment(at))
    above = next((line for line in earlier if line.filled), None)
    if above and len(above.filled) == len(first.filled) and all(above.filled):
        parts = [names.TIMES + names.FRAMES] * (first.separator == " ")  # or it may be a title of that many words
        if _names(above.filled, given, *parts):
            return read_table(Sheet(text, first.separator, first.number, above), given)
    if any(column.isdecimal() for column in given.columns.values()):
        sheet = Sheet(text, first.separator, first.number)
        sheet.header = [str(number + 1) for number in range(len(first.filled))]
        return replace(read_table(sheet, given), plain_table=False)
    return None
