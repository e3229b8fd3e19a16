"""The metrics, as torchmetrics classes. docs/metrics.md defines them.

Each keeps a float64 sum and a count, so it is the same on any number of ranks, and one NaN makes it NaN.
"""

from trackb.metrics.base import BoxMetric
from trackb.metrics.bounds import COVERAGE, AngleCoverage, Calibration, CenterCoverage
from trackb.metrics.comparison import Comparison
from trackb.metrics.motion import (
    AccelerationError,
    CenterJitter,
    FlipRate,
    RelativeRotationError,
    RelativeTranslationError,
    RotationJitter,
    Wobble,
)
from trackb.metrics.overlap import ADD, ADDAUC, ADDS, ADDSAUC, IoU, Recall25, Recall50
from trackb.metrics.pose import (
    AngleError,
    AngleError24,
    CenterError,
    DimsError,
    EPose,
    EPose24,
    Recall5Deg5Cm,
    RelativeCenterError,
)

POSE_METRICS = (EPose, EPose24, CenterError, RelativeCenterError, AngleError, AngleError24, DimsError)
# In the order of tracks.csv's columns, so a new one goes last.
ALL_METRICS = (
    *POSE_METRICS, IoU, Recall25, Recall50, AccelerationError, CenterJitter, RotationJitter, Wobble, FlipRate,
    CenterCoverage, AngleCoverage, ADD, ADDS, ADDAUC, ADDSAUC, Recall5Deg5Cm, RelativeTranslationError,
    RelativeRotationError,
)  # fmt: skip

__all__ = [
    "ADD", "ADDAUC", "ADDS", "ADDSAUC", "ALL_METRICS", "COVERAGE", "POSE_METRICS", "AccelerationError", "AngleCoverage",
    "AngleError", "AngleError24", "BoxMetric", "Calibration", "CenterCoverage", "CenterError", "CenterJitter",
    "Comparison", "DimsError", "EPose", "EPose24", "FlipRate", "IoU", "Recall5Deg5Cm", "Recall25", "Recall50",
    "RelativeCenterError", "RelativeRotationError", "RelativeTranslationError", "RotationJitter", "Wobble",
]  # fmt: skip
