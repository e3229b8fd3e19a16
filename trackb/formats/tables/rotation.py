"""Tell which of a table's columns are its rotation, and which say the same again in another form."""

from collections.abc import Iterator

import numpy as np

from trackb.formats.conventions import ANGLE_FORMS, RADIANS, Conventions
from trackb.formats.grids.grid import Table
from trackb.formats.tables import header as names
from trackb.formats.tables.header import Header
from trackb.formats.turns import Euler, Matrix, Quaternion, RotationVector, Turn, three_angles, wrapped, yaw

MAX_RADIANS = 2 * np.pi + 0.5  # a larger angle of no stated unit may be in degrees
MAX_DISAGREEMENT = 0.1  # radians, between two spellings of one rotation
_SAMPLE_ROWS = 2000
# For each up axis: the axes of yaw, pitch and roll, which is also the order of their product. With z up it is ROS's.
_YAW_PITCH_ROLL = {"z": "zyx", "y": "yxz"}

Readings = tuple[list[Turn], str]  # what some columns may mean, the usual first; and the option that they need, if any


def _units(table: Table, header: Header, columns: list[int], given: Conventions) -> tuple[list[str], str]:
    stated = {header.units[column] for column in columns} & set(RADIANS)
    if len(stated) > 1:
        raise header.error(f"columns {', '.join(map(table.name, columns))} mix degrees and radians. Use one of them.")
    if stated or given.angle_unit:
        return [stated.pop() if stated else str(given.angle_unit)], ""
    widest = np.abs(np.nan_to_num(table.numbers(columns), posinf=0, neginf=0)).max(0)
    name = table.name(columns[widest.argmax()])
    doubt = f"column {name} reaches {widest.max():g}, so its unit is in doubt. Pass --angle-unit deg|rad."
    return list(RADIANS), doubt if widest.max() > MAX_RADIANS else ""


def _readings(table: Table, header: Header, given: Conventions) -> Iterator[Readings]:
    """For each group of rotation columns, the most exact first."""
    if columns := header.take(names.MATRICES):
        yield [Matrix(columns)], ""
    if columns := header.take(names.QUATERNIONS):
        yield [Quaternion(columns)], ""
    if columns := header.take(names.NUMBERED_QUATERNIONS):
        orders = [given.quaternion] if given.quaternion else ["wxyz", "xyzw"]
        doubt = "" if given.quaternion else "the order of its quaternion is in doubt. Pass --quaternion wxyz|xyzw."
        yield [Quaternion([columns[order.index(part)] for part in "wxyz"]) for order in orders], doubt
    if columns := header.take(names.ROTATION_VECTORS):
        units, doubt = _units(table, header, columns, given)
        yield [RotationVector(columns, unit) for unit in units], doubt
    if columns := header.take(names.THREE_ANGLES):
        units, doubt = _units(table, header, columns, given)
        if given.angles is None:
            doubt = (
                f"columns {', '.join(map(table.name, columns))} may be a rotation vector or Euler angles. Pass "
                "--angles rvec, or an order such as --angles zyx for R = Rz Ry Rx."
            )
        forms = [given.angles] if given.angles else ANGLE_FORMS
        yield [three_angles(columns, form, unit) for form in forms for unit in units], doubt
    found = [header.take_one(groups) for groups in (names.YAWS, names.PITCHES, names.ROLLS)]
    if columns := [column for column in found if column is not None]:
        units, doubt = _units(table, header, columns, given)
        only_yaw = found[0] is not None and len(columns) == 1
        turns: list[Turn] = []
        for up in dict.fromkeys([given.up or ("y" if only_yaw else "z"), "z", "y"]):
            axes = "".join(axis for axis, column in zip(_YAW_PITCH_ROLL[up], found) if column is not None)
            order = _YAW_PITCH_ROLL[up] if given.angles in (None, "rvec") else str(given.angles)
            turns += [yaw(columns[0], up, unit) for unit in units if only_yaw]
            turns += [Euler(columns, axes, order, unit) for unit in units]
        yield turns, doubt


def _agreeing(table: Table, rotation: Turn, candidates: list[Turn]) -> Turn | None:
    """The reading of some columns under which they spell the table's rotation, if there is one."""
    R = rotation.decode(table.numbers(rotation.columns)[:_SAMPLE_ROWS])
    values = table.numbers(candidates[0].columns)[:_SAMPLE_ROWS]
    known = R.isfinite().flatten(1).all(-1).numpy() & np.isfinite(values).all(-1)
    if not known.any():
        return None
    R, values = R[known], values[known]

    def disagreement(turn: Turn) -> float:
        """As a share of what is allowed. Values that hardly vary must agree closely, or zero would pass for them."""
        radians = RADIANS[getattr(turn, "unit", "rad")]
        error = np.median(np.abs(wrapped((turn.encode(R, values) - values) * radians)).max(-1))
        return error / min(MAX_DISAGREEMENT, (0.25 * values.std(0).max() + 0.01) * radians)

    best = min(candidates, key=lambda turn: round(disagreement(turn), 3))
    return best if disagreement(best) < 1 else None


def find_turns(table: Table, header: Header, given: Conventions) -> tuple[Turn, list[Turn]]:
    """The rotation, and its echoes. Angles that do not agree with it are some other quantity, and are left alone."""
    groups = list(_readings(table, header, given))
    if not groups:
        raise header.error(
            f"no columns give the rotation (it has {', '.join(header.cells)}). Add qw, qx, qy and qz, or yaw, or name "
            "them with --columns."
        )
    groups.sort(key=lambda group: header.renamed.keys().isdisjoint(group[0][0].columns))
    (rotation, *_), doubt = groups[0]
    if doubt:
        raise header.error(doubt)
    return rotation, [echo for candidates, _ in groups[1:] if (echo := _agreeing(table, rotation, candidates))]
