"""SUSTechPOINTS labels: a folder with a JSON list of boxes for each frame, in the lidar's frame with z up."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.records import Json, Records
from trackb.formats.turns import Euler

FPS = 10.0
_MARK, _MARK_BYTES = b'"psr"', 4096


def _is_label(file: Path) -> bool:
    with file.open("rb") as stream:
        return _MARK in stream.read(_MARK_BYTES)


def read(folder: Path, files: list[Path], given: Conventions) -> Document | None:
    """`psr` is the center, the size along the box's axes, and angles with R = Rx Ry Rz."""
    files = [file for file in files if file.suffix.lower() == ".json"]
    if not any(map(_is_label, files)):
        return None
    frames, records, counts = [Json(file) for file in files], [], []
    for frame in frames:
        boxes = frame.content.get("objs") if isinstance(frame.content, dict) else frame.content
        if not isinstance(boxes, list):
            raise InputError(f"{frame.path} is not a list of boxes like the others in its folder. Move it out.")
        records += boxes
        counts.append(len(boxes))
    names = [file.name for file in files]
    grid = Records(folder, frames, records, np.repeat(names, counts).tolist())
    center, dims, angles = ([("psr", part, axis) for axis in "xyz"] for part in ("position", "scale", "rotation"))
    columns = layout.Layout(
        center, Euler(angles, "xyz", "xyz"), dims, object=("obj_id",), category=("obj_type",), ids_optional=True
    )
    clock = clocks.from_names(names, folder, given, FPS, alike=True)
    clock = clock._replace(timestamps_ns=np.repeat(clock.timestamps_ns, counts))
    labels = layout.read("SUSTechPOINTS labels", grid, columns, clock)
    untracked = {"boxes with no track ids": np.array([not name.object for name in labels.names])[labels.named]}
    return replace(labels, untracked=untracked, own_ids=True)
