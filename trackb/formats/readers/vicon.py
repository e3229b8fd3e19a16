"""Vicon's CSV export: a section's name, its frame rate, titles, a header and units, and then objects side by side."""

import math
import re

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import METRES, RADIANS, UNITS, Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text, is_number, number
from trackb.formats.turns import Quaternion, Turn, three_angles

_NEXT_SECTION = r'^[\s"]*[A-Za-z][A-Za-z ]*[\s",;|]*$'  # a line with only a name, such as Trajectories
Cells = dict[int, str]


def _three_angles(text: Text, title: str, columns: list[int], unit: str | None, given: Conventions) -> Turn:
    """Tracker's angles in radians are helical, unless their title gives an order. Others may be either."""
    order = re.search(r"euler\W*([xyz]{3})", title.lower())
    helical = "helical" in title.lower() or (unit == "rad" and "euler" not in title.lower())
    form, unit = given.angles or (order[1] if order else "rvec" if helical else None), unit or given.angle_unit
    if form is None or unit not in RADIANS:
        raise InputError(
            f"{text.path}: RX, RY and RZ of {title!r} are in doubt. Pass --angles rvec for helical angles, or an order "
            "such as --angles xyz for Euler angles, and --angle-unit if the file gives none."
        )
    return three_angles(columns, form, str(unit))


def _objects(text: Text, parts: list[str], titles: Cells, units: Cells, given: Conventions) -> dict[str, layout.Layout]:
    """Each object's columns are RX, RY, RZ, perhaps RW, and TX, TY, TZ. Its title stands over the first."""
    layouts: dict[str, layout.Layout] = {}
    for first in (column for column, part in enumerate(parts) if part == "rx"):
        has_w, title = parts[first + 3 : first + 4] == ["rw"], titles.get(first, "")
        angles, center = (list(range(start, start + 3)) for start in (first, first + 3 + has_w))
        if parts[center[0] : center[-1] + 1] != ["tx", "ty", "tz"]:
            continue
        turn = (
            Quaternion([first + 3, *angles]) if has_w else _three_angles(text, title, angles, units.get(first), given)
        )
        unit = units[center[0]] if units.get(center[0]) in METRES else given.length_unit or "mm"
        name = re.sub(r"^(.*):\1$", r"\1", re.sub(r"(?i)^global angle( \(.*?\))? ", "", title))  # of cart:cart
        name = name if name and name not in layouts else f"{name}#{len(layouts) + 1}"
        layouts[name] = layout.Layout(center, turn, unit=unit)
    return layouts


def read(text: Text, given: Conventions) -> Document | None:
    """The first section, if it is of objects or segments."""
    header = text.find(lambda cells: [x.lower().replace(" ", "") for x in cells[:2]] == ["frame", "subframe"])
    if header is None:
        return None
    lines = [line for at in range(len(text.head)) if (line := text.line(at, header.separator)).filled]
    above = [line.cells for line in lines if line.number < header.number]
    below = next((line for line in lines if line.number > header.number), header)
    has_units = not is_number(below.cells[0])
    units = {column: UNITS.get(cell.lower(), "") for column, cell in enumerate(below.cells)}
    titles = dict(enumerate(above[-1] if above else []))
    if not (layouts := _objects(text, [cell.lower() for cell in header.cells], titles, units, given)):
        return None
    rates = [number(cells[0]) for cells in above if is_number(cells[0])]
    if not 0 < (fps := given.fps or (rates[-1] if rates else 0)) < math.inf:
        raise InputError(f"{text.path} counts frames, and does not give their rate. Pass --fps.")
    sheet = Sheet(text, header.separator, below.number + has_units, header, end=_NEXT_SECTION)
    sheet.refuse_long([])
    sheet.fill_short_rows(len(header.filled))  # a row stops at the last object that was seen
    sheet.require_width(len(header.filled))
    return layout.read_side_by_side("a Vicon export", sheet, layouts, clocks.from_frame_column(sheet, 0, fps))
