import numpy as np
import pytest

from trackb.tracks.times import as_nanoseconds, not_nanoseconds, unix_time_unit

SECONDS = np.arange(50) / 30


@pytest.mark.parametrize(("unit", "per_second"), [("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)])
def test_unix_times_tell_their_unit_and_other_times_do_not(unit, per_second):
    assert unix_time_unit((1.7e9 + SECONDS).repeat(2) * per_second) == unit
    for uptime in (0, 2, 2000, 2e6):
        assert unix_time_unit((uptime + SECONDS) * per_second) is None


def test_floats_in_a_coarse_unit_are_told_from_nanoseconds():
    assert [not_nanoseconds(SECONDS * scale) for scale in (1, 1e3, 1e9, np.nan)] == [True, True, False, True]
    assert as_nanoseconds(np.array([1500], "datetime64[ms]")).tolist() == [1_500_000_000]
