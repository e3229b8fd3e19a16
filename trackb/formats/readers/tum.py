"""Rows of a time, a position and a quaternion, with no header: TUM's trajectories, and their relatives."""

import re

import numpy as np

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text, is_number, number
from trackb.formats.turns import LENGTH_TOLERANCE, Quaternion
from trackb.tracks.times import unix_time_unit

WIDTH = 8
_QUATERNION = range(4, 8)


def read(text: Text, given: Conventions) -> Document | None:
    """TUM's rows are `t x y z qx qy qz qw`. EuRoC and VINS-Mono put w first, so their like needs `--quaternion`."""
    if (first := text.first_numbers) is None:
        return None
    cells = first.filled
    if len(cells) > WIDTH and not (
        all(map(is_number, cells))
        and abs(np.linalg.norm([number(cells[at]) for at in _QUATERNION]) - 1) < LENGTH_TOLERANCE
    ):
        return None
    in_nanoseconds = unix_time_unit(np.array([number(cells[0])])) == "ns"
    w_first = re.search(r"q_?w\W+q_?x", " ".join(text.head[: first.number]), re.I)
    is_tum = len(cells) == WIDTH and not (first.separator in ",;" and in_nanoseconds) and not w_first
    if not (order := "xyzw" if is_tum else given.quaternion):
        raise InputError(
            f"{text.path} has no header, and the order of the quaternion in columns 5 to 8 is in doubt. Pass "
            "--quaternion wxyz (as EuRoC and VINS-Mono write it) or xyzw."
        )
    sheet = Sheet(text, first.separator, first.number)
    sheet.refuse_long([])
    sheet.require_width(len(cells))
    turn = Quaternion([_QUATERNION[order.index(part)] for part in "wxyz"])
    columns = layout.Layout([1, 2, 3], turn, unit=given.length_unit or "m")
    clock = clocks.from_times(sheet, 0, given.time_unit, usual="s")
    return layout.read("TUM poses" if is_tum else "poses", sheet, columns, clock)
