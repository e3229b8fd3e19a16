"""KITTI odometry: a camera-to-world matrix [R t] on each row, for each frame in turn."""

from dataclasses import replace

import numpy as np

from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text, is_number, number
from trackb.formats.readers.kitti import FPS
from trackb.formats.turns import Matrix

_CELLS = np.arange(12).reshape(3, 4)
_LARGEST_ENTRY = 1.05  # of a rotation; a time, or most positions, in its place would be larger


def read(text: Text, given: Conventions) -> Document | None:
    """Rows of twelve numbers."""
    first = text.first_numbers
    if first is None or len(first.filled) != _CELLS.size or not all(map(is_number, first.filled)):
        return None
    if any(abs(number(first.filled[at])) > _LARGEST_ENTRY for at in _CELLS[:, :3].flat):
        return None
    sheet = Sheet(text, first.separator, first.number)
    sheet.refuse_long([])
    sheet.require_width(_CELLS.size)
    columns = layout.Layout(
        _CELLS[:, 3].tolist(), Matrix(_CELLS[:, :3].ravel().tolist()), unit=given.length_unit or "m"
    )
    clock = clocks.from_frames(np.arange(len(sheet)), given.fps or FPS, "a frame on each row,")
    return replace(layout.read("KITTI odometry", sheet, columns, clock), symmetric=False, one_object=True)
