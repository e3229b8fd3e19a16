"""KITTI tracking labels and results, and detections as AB3DMOT stores them. Their x y z is the bottom centre."""

from pathlib import Path

import numpy as np

from trackb.formats import document as common
from trackb.formats.document import Conventions, Document
from trackb.formats.sheet import Sheet
from trackb.geometry.boxes import Boxes

TRACKING_WIDTHS, DETECTION_WIDTH = (17, 18), 15  # results have a score at the end
FPS = 10.0
_DETECTION_TYPES = {"1": "Pedestrian", "2": "Car", "3": "Cyclist"}


def read_kitti(sheet: Sheet, conventions: Conventions, detections: bool) -> Document:
    """Read a sequence. DontCare rows are not boxes, and are written back as they are."""
    sheet.require_width(*((DETECTION_WIDTH,) if detections else TRACKING_WIDTHS))
    first, kinds = (7, sheet.text(1)) if detections else (10, sheet.text(2))
    kept = np.flatnonzero([kind.lower() != "dontcare" for kind in kinds])
    height, width, length, x, y, z, yaw = (sheet.numbers(first + offset)[kept] for offset in range(7))

    def write(boxes: Boxes, path: Path) -> None:
        (length, height, width), (x, y, z) = boxes.dims.numpy().T, boxes.center.numpy().T
        yaw = common.matrix_to_yaw(boxes.R, 1)
        alpha = (yaw - np.arctan2(x, z) + np.pi) % (2 * np.pi) - np.pi
        for column, values in zip([5, *range(10, 17)], (alpha, height, width, length, x, y + height / 2, z, yaw)):
            everywhere = np.full(len(kinds), np.nan)
            everywhere[kept] = values
            sheet.put(column, everywhere)
        sheet.write(path)

    ids = sheet.text(1)
    return Document(
        sheet.path, [sheet.lines[row] for row in kept], sheet.nanoseconds(0, 1e9 / (conventions.fps or FPS))[kept],
        np.c_[x, y - height / 2, z], common.yaw_to_matrix(yaw, 1), write, np.c_[length, height, width],
        object_id=[ids[row] for row in kept],
        category=[_DETECTION_TYPES.get(kinds[row], kinds[row]).capitalize() for row in kept],
        own_ids=True, anonymous=detections,
    )  # fmt: skip
