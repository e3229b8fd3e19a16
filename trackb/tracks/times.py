"""Units of time, and what can be told of a unit from the numbers alone."""

import numpy as np
from torch import Tensor

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
MIN_STEP_SECONDS = 2.5e-4  # so that microseconds at 5 Hz are not taken for nanoseconds
_MAX_COARSE_STEP = 1e4  # between frames counted in seconds or milliseconds; as nanoseconds it would be 100 kHz
_UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096
_MAX_GUESSED_STEP_SECONDS = 2.0  # a slower clock may be a machine's uptime, in a finer unit


def too_fast(step_seconds: Tensor) -> Tensor:
    """Whether frames this far apart were stamped in a coarser unit than the nanoseconds they were read as."""
    return step_seconds.abs() < MIN_STEP_SECONDS


def not_nanoseconds(stamps: np.ndarray) -> bool:
    """Whether one track's stamps [T] are floats that hold NaN, or a coarser unit that casting to int64 would ruin."""
    if stamps.dtype.kind != "f" or not len(stamps):
        return False
    return not np.isfinite(stamps).all() or bool(0 < np.ptp(stamps) < _MAX_COARSE_STEP * (len(stamps) - 1))


def as_nanoseconds(stamps: np.ndarray) -> np.ndarray:
    """int64, from nanoseconds of any dtype or from datetimes of any unit."""
    return (stamps.astype("datetime64[ns]") if stamps.dtype.kind == "M" else stamps).astype(np.int64, copy=False)


def unix_time_unit(times: np.ndarray) -> str | None:
    """The key of NANOSECONDS in which `times` are Unix times at a camera's rate; None if the unit is in doubt."""
    if not len(times):
        return None
    if times.min() > 10**17:  # over three years, in the finest unit that there is
        return "ns"
    steps = np.diff(np.unique(times))
    for unit, nanoseconds in NANOSECONDS.items():
        first, last = (float(time) * nanoseconds / 1e9 for time in (times.min(), times.max()))
        if len(steps) and _UNIX_SECONDS[0] <= first and last <= _UNIX_SECONDS[1]:
            step = float(np.median(steps)) * nanoseconds / 1e9
            whole_seconds = unit == "s" and step >= 1  # these may as well be frame numbers
            return unit if MIN_STEP_SECONDS <= step <= _MAX_GUESSED_STEP_SECONDS and not whole_seconds else None
    return None
