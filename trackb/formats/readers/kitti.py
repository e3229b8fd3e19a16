"""KITTI tracking labels and results, and detections as AB3DMOT stores them. Their x y z is the bottom centre."""

from dataclasses import replace

import numpy as np
import torch

from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document, Name
from trackb.formats.grids.grid import NoRows
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text, number
from trackb.formats.turns import wrapped, yaw
from trackb.geometry.boxes import Boxes

FPS = 10.0
TRACKING_WIDTHS, DETECTION_WIDTH = (17, 18), 15  # results have a score at the end
_ALPHA = 5  # the yaw as seen from the camera
_DETECTION_TYPES = {"1": "Pedestrian", "2": "Car", "3": "Cyclist"}
_DOWN = np.array([0, 0.5, 0])  # from the center to the bottom, as shares of the sides


def read(text: Text, given: Conventions) -> Document | None:
    """Rows of 17 or 18 cells, or of 15, that start with a frame number. DontCare rows are no boxes."""
    first = text.first_numbers
    if first is None or len(first.filled) not in (*TRACKING_WIDTHS, DETECTION_WIDTH):
        return None
    if not number(first.cells[0]).is_integer() or number(first.cells[0]) > clocks.MAX_FRAME:
        return None
    tracked, sheet = len(first.filled) != DETECTION_WIDTH, Sheet(text, first.separator, first.number)
    sheet.require_width(*(TRACKING_WIDTHS if tracked else [DETECTION_WIDTH]))
    name, kind, height = (1, 2, 10) if tracked else (None, 1, 7)
    codes, kinds = sheet.labels(kind)
    sheet.keep(np.array([x.lower() != "dontcare" for x in kinds])[codes])
    if not len(sheet):
        raise NoRows(text.path)
    width, length, x, y, z, rotation_y = range(height + 1, height + 7)
    columns = layout.Layout(
        [x, y, z],
        yaw(rotation_y, "y"),
        [length, height, width],
        object=name,
        category=kind,
        also_used=[_ALPHA] * tracked,
    )
    clock = clocks.from_frame_column(sheet, 0, given.fps or FPS)
    bottoms = layout.read("KITTI tracks" if tracked else "KITTI detections", sheet, columns, clock)
    assert bottoms.dims is not None

    def put(boxes: Boxes) -> None:
        bottoms.put(replace(boxes, center=boxes.center + boxes.dims * torch.from_numpy(_DOWN)))
        heading, center = columns.turn.encode(boxes.R, np.zeros((1, 1))), boxes.center.numpy()
        sheet.put([_ALPHA], wrapped(heading - np.arctan2(center[:, :1], center[:, 2:])))

    names = [Name("", x.object, _DETECTION_TYPES.get(x.category, x.category).capitalize()) for x in bottoms.names]
    untracked = {"detections with no track ids": np.array([x.object in ("", "-1") for x in names])[bottoms.named]}
    return replace(
        bottoms, center=bottoms.center - bottoms.dims * _DOWN, names=names, put=put, untracked=untracked, own_ids=True
    )
