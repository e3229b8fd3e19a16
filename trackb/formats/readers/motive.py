"""OptiTrack Motive's CSV export: a line of settings, some lines of headings, and bodies side by side."""

from collections import defaultdict

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import METRES, UNITS, Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Line, Text
from trackb.formats.turns import Euler, Quaternion


def _bodies(text: Text, top: Line, header: Line) -> dict[str, dict[str, int]]:
    """For each name in the headings, its columns, such as "rotation w" and "position x"."""
    lines = (text.line(at, header.separator) for at in range(top.number + 1, header.number))
    headings = [line.cells for line in lines if line.filled]  # the type, the name, the id, and last the quantity
    bodies: dict[str, dict[str, int]] = defaultdict(dict)
    if len(headings) > 1:
        names = next((cells for cells in headings if "name" in map(str.lower, cells[:2])), headings[1])
        for column, (name, quantity, axis) in enumerate(zip(names, headings[-1], header.cells)):
            bodies[name].setdefault(f"{quantity} {axis}".lower(), column)
    return bodies


def read(text: Text, given: Conventions) -> Document | None:
    """Rigid bodies and bones. Markers have no rotation, and are left alone."""
    if (top := text.find(lambda cells: cells[0].lower() == "format version")) is None:
        return None
    settings = {key.lower(): value.lower() for key, value in zip(top.cells[::2], top.cells[1::2])}
    unit, order = UNITS.get(settings.get("length units", ""), given.length_unit), settings.get("rotation type", "")
    header = text.find(lambda cells: cells[0].lower() == "frame" and len(cells) > 2)
    if header is None or unit not in METRES:
        raise InputError(f"{text.path} lacks Motive's headings or its Length Units. Export it again, with its header.")
    layouts = {}
    for name, found in _bodies(text, top, header).items():
        center, angles = ([found.get(f"{part} {axis}") for axis in "xyz"] for part in ("position", "rotation"))
        if None not in center + angles and "rotation w" in found:
            layouts[name] = layout.Layout(center, Quaternion([found["rotation w"], *angles]), unit=str(unit))
        elif None not in center + angles and sorted(order) == list("xyz"):
            layouts[name] = layout.Layout(center, Euler(angles, "xyz", order, "deg"), unit=str(unit))
    if not layouts:
        raise InputError(f"{text.path} has no body with a Rotation and a Position. Export it with its rigid bodies.")
    sheet = Sheet(text, header.separator, header.number + 1, header)
    sheet.refuse_long([])
    sheet.require_width(len(header.filled), len(header.cells))
    return layout.read_side_by_side("a Motive export", sheet, layouts, clocks.from_times(sheet, 1, "s"))
