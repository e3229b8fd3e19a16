"""Files of one object's poses: TUM trajectories, FoundationPose's ob_in_cam folders, and SHIRT's JSON."""

import json
from pathlib import Path

import numpy as np
import torch

from trackb.errors import InputError
from trackb.formats import document as common
from trackb.formats.document import METRES, NANOSECONDS, Conventions, Document
from trackb.formats.sheet import Sheet, is_number, read_text
from trackb.geometry.boxes import Boxes

TUM_WIDTH = 8
SHIRT_FPS, VIDEO_FPS = 0.2, 30.0
_SHIRT_KEYS = "q_vbs2tango", "r_Vo2To_vbs"


def read_tum(sheet: Sheet, conventions: Conventions) -> Document:
    """Rows of `seconds x y z qx qy qz qw`. A miss is a row of zeros."""
    sheet.require_width(TUM_WIDTH)
    columns, metres = [1, 2, 3, 7, 4, 5, 6], METRES[conventions.length_unit or "m"]
    values = np.stack([sheet.numbers(column) for column in columns], -1)

    def write(boxes: Boxes, path: Path) -> None:
        new = np.c_[boxes.center.numpy() / metres, common.write_quaternions(boxes.R, values[:, 3:])]
        for column, numbers in zip(columns, new.T):
            sheet.put(column, numbers)
        sheet.write(path)

    stamps = sheet.nanoseconds(0, NANOSECONDS[conventions.time_unit or "s"])
    return Document(
        sheet.path, sheet.lines, stamps, values[:, :3] * metres, common.read_quaternions(values[:, 3:]), write
    )


def matrix_sheet(path: Path) -> Sheet | None:
    """A file that holds one 4 × 4 matrix."""
    sheet = Sheet.find(path, read_text(path), lambda cells: len(cells) == 4 and all(map(is_number, cells)), False)
    return sheet if sheet is not None and len(sheet.rows) == 4 else None


def read_pose_folder(folder: Path, files: list[Path], conventions: Conventions) -> Document:
    """A 4 × 4 object-to-camera matrix in each file, named by its frame number or its time."""
    sheets = []
    for file in files:
        if (sheet := matrix_sheet(file)) is None:
            raise InputError(f"{file} is not a 4 × 4 matrix like the others in its folder. Mend it, or move it out.")
        sheet.require_width(4)
        sheets.append(sheet)
    poses = np.array([[sheet.numbers(column) for column in range(4)] for sheet in sheets]).swapaxes(1, 2)
    names, metres = [file.name for file in files], METRES[conventions.length_unit or "m"]
    numbers = common.numbers_in(names, folder)
    unit = conventions.time_unit or ("ns" if numbers.min() > 10**17 else None)
    if unit is None and numbers.max() > 10**8:
        raise InputError(f"{folder}: its file names look like times, in a unit that is in doubt. Pass --time-unit.")
    stamps = numbers * NANOSECONDS[unit] if unit else common.frames_to_ns(numbers, conventions.fps or VIDEO_FPS)

    def write(boxes: Boxes, path: Path) -> None:
        path.mkdir()
        for sheet, R, center in zip(sheets, boxes.R.numpy(), boxes.center.numpy() / metres):
            for column, values in enumerate(np.r_[np.c_[R, center], [[0, 0, 0, 1]]].T):
                sheet.put(column, values)
            sheet.write(path / sheet.path.name)

    video = folder.resolve().parent.name if folder.name == "ob_in_cam" else folder.resolve().name
    center, R = poses[:, :3, 3] * metres, torch.tensor(poses[:, :3, :3])
    return Document(folder, names, stamps, center, R, write, video_id=[video] * len(files))


def read_shirt(path: Path, conventions: Conventions) -> Document:
    """SHIRT's labels, or predictions in the same form, whose keys may end in _pred or nothing instead of _true."""
    try:
        entries = json.loads(read_text(path))
        q_key, r_key = (
            next(stem + end for end in ("_pred", "", "_true") if any(stem + end in entry for entry in entries))
            for stem in _SHIRT_KEYS
        )
        q = np.array([entry.get(q_key) or [np.nan] * 4 for entry in entries], float).reshape(len(entries), 4)
        center = np.array([entry.get(r_key) or [np.nan] * 3 for entry in entries], float).reshape(len(entries), 3)
        names = [str(entry["filename"]) for entry in entries]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{path} is not in SHIRT's form ({error}). It must be a list of objects with filename, "
            "q_vbs2tango_true [w, x, y, z] and r_Vo2To_vbs_true [x, y, z]."
        ) from error

    def write(boxes: Boxes, out: Path) -> None:
        for entry, turn, place in zip(entries, common.write_quaternions(boxes.R, q).tolist(), boxes.center.tolist()):
            entry.update({q_key: turn, r_key: place} if np.isfinite(place).all() else {})
        out.write_text(json.dumps(entries))

    stamps = common.frames_to_ns(common.numbers_in(names, path), conventions.fps or SHIRT_FPS)
    return Document(path, names, stamps, center, common.read_quaternions(q), write, symmetric=False)
