"""OptiTrack Motive's CSV export: a line of settings, some lines of headings, and bodies side by side."""

from collections import defaultdict
from itertools import zip_longest

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import METRES, UNITS, Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text
from trackb.formats.turns import Euler, Quaternion


def read(text: Text, given: Conventions) -> Document | None:
    """Rigid bodies and bones. Markers have no rotation, and are left alone."""
    if (top := text.find(lambda cells: cells[0].lower() == "format version")) is None:
        return None
    settings = dict(zip(*([cell.lower() for cell in top.cells[start::2]] for start in (0, 1))))
    unit, order = UNITS.get(settings.get("length units", ""), given.length_unit), settings.get("rotation type", "")
    header = text.find(lambda cells: cells[0].lower() == "frame" and len(cells) > 2)
    if header is None or unit not in METRES:
        raise InputError(f"{text.path} lacks Motive's headings or its Length Units. Export it again, with its header.")
    lines = (text.line(at, header.separator) for at in range(top.number + 1, header.number))
    headings = [line.cells for line in lines if line.filled]
    named = [cells for cells in headings if "name" in map(str.lower, cells[:2])] or headings[1:2]
    bodies: dict[str, dict[str, int]] = defaultdict(dict)
    for column, (name, part, axis) in enumerate(
        zip_longest(*named[:1] or [[]], *headings[-1:] or [[]], header.cells, fillvalue="")
    ):
        bodies[name].setdefault(f"{part} {axis}".lower(), column)

    layouts = {}
    for name, found in bodies.items():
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
