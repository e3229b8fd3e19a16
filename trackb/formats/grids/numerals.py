"""Numbers as they are typed, a column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trackb.formats.grids.buffers import string, to_arrow, to_numpy

DECIMALS = 9  # that are written: a nanometre
MISSING = r"(?i)^(|-?nan(\(ind\))?|na|#?n/a|null|none|-)$"
NUMBER = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)$"
_INT64 = r"^(0|-?[1-9]\d{0,17}|[1-8]\d{18})$"
_NAME = r"^(0\d+|\d{16,})$"  # digits that a float would lose some of


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    """Whether each cell holds a pattern."""
    return to_numpy(pc.match_substring_regex(cells, pattern))


def plain(cells: pa.Array, mark: str) -> pa.Array:
    """Cells with this decimal mark, as pyarrow reads numbers. Those that are none still do not match NUMBER."""
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), mark, ".")
    cells = pc.ascii_ltrim(pc.replace_substring(cells, "−", "-"), "+")
    return pc.if_else(pc.match_substring_regex(cells, MISSING), string("nan"), cells)


def scaled(cells: pa.Array, power_of_ten: int) -> np.ndarray:
    """Plain numbers times a power of ten, as int64 and to the last digit. They must fit."""
    exact = cells.cast(pa.decimal128(38, len(str(power_of_ten)) - 1), safe=False)
    return np.frombuffer(exact.buffers()[1], np.int64)[: 2 * len(exact) : 2].copy()  # the low half of each


def spell(values: np.ndarray, mark: str) -> pa.Array:
    """Numbers as text."""
    cells = to_arrow(np.round(values, DECIMALS) + 0.0).cast(pa.large_string())  # + 0.0 makes -0 into 0
    return cells if mark == "." else pc.replace_substring(cells, ".", mark)


def typed(cells: pa.Array, mark: str, may_be_whole: bool) -> pa.Array | None:
    """A column as numbers, or None if it is text or would lose digits: 007 is a name."""
    if may_be_whole and matching(cells, _INT64).all():
        return cells.cast(pa.int64())
    if matching(cells, _NAME).any() or not matching(cells := plain(cells, mark), NUMBER).all():
        return None
    return pa.array(to_numpy(cells.cast(pa.float64())), from_pandas=True)
