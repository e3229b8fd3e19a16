"""Vicon's CSV export: a section's name, its frame rate, titles, a header and units, and then objects side by side."""

import re

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import METRES, RADIANS, UNITS, Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text, is_number, number
from trackb.formats.turns import Quaternion, Turn, three_angles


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


def read(text: Text, given: Conventions) -> Document | None:
    """The first section, if it is of objects or segments."""
    header = text.find(lambda cells: [x.lower().replace(" ", "") for x in cells[:2]] == ["frame", "subframe"])
    if header is None or "tx" not in (parts := [cell.lower() for cell in header.cells]):
        return None
    lines = [text.line(at, header.separator) for at in range(len(text.head))]
    above = [line for line in lines[: header.number] if line.filled]
    below = next((line for line in lines[header.number + 1 :] if line.filled), header)
    has_units = not is_number(below.cells[0])
    units = dict(enumerate(map(UNITS.get, map(str.lower, below.cells)))) if has_units else {}
    rates = [number(line.cells[0]) for line in above if is_number(line.cells[0])]
    if not (fps := given.fps or (rates[-1] if rates else 0)) > 0:
        raise InputError(f"{text.path} counts frames, and does not give their rate. Pass --fps.")

    titles, layouts = dict(enumerate(above[-1].cells if above else [])), {}
    for first in (column for column, part in enumerate(parts) if part == "rx"):
        found = {part: first + at for at, part in reversed(list(enumerate(parts[first : first + 7])))}
        if not {"ry", "rz", "tx", "ty", "tz"} <= set(found):
            continue
        center, angles, title = [found[f"t{x}"] for x in "xyz"], [found[f"r{x}"] for x in "xyz"], titles.get(first, "")
        if "rw" in found:
            turn: Turn = Quaternion([found["rw"], *angles])
        else:
            turn = _three_angles(text, title, angles, units.get(first), given)
        unit = str(units.get(center[0]) if units.get(center[0]) in METRES else given.length_unit or "mm")
        name = re.sub(r"^(.*):\1$", r"\1", re.sub(r"(?i)^global angle( \(.*?\))? ", "", title))
        layouts[name if name and name not in layouts else f"{name}#{len(layouts) + 1}"] = layout.Layout(
            center, turn, unit=unit
        )
    if not layouts:
        return None
    sheet = Sheet(text, header.separator, below.number + has_units, header, end=r'^[\s"]*[A-Za-z][A-Za-z ]*[\s",;|]*$')
    sheet.refuse_long([])
    sheet.fill_short_rows(len(header.filled))  # a row stops at the last object that was seen
    sheet.require_width(len(header.filled))
    return layout.read_side_by_side("a Vicon export", sheet, layouts, clocks.from_frame_column(sheet, 0, fps))
