"""What a file may leave unsaid, and the units that it may state."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "inch": 0.0254}
RADIANS = {"rad": 1.0, "deg": math.pi / 180}
ANGLE_FORMS = ("rvec", "xyz", "xzy", "yxz", "yzx", "zxy", "zyx")
_SPELLINGS = {
    "m": "meter meters metre metres", "cm": "centimeter centimeters centimetre centimetres",
    "mm": "millimeter millimeters millimetre millimetres", "km": "kilometers kilometres", "ft": "feet",
    "inch": "inches", "rad": "rads radian radians", "deg": "degs degree degrees °", "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds", "us": "µs μs usec micros microsecond microseconds",
    "ns": "nsec nsecs nanos nanosec nanosecond nanoseconds",
}  # fmt: skip
UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}


@dataclass(frozen=True)
class Conventions:
    """Each is an option of `trackb smooth`, `trackb import` and `trackb view`."""

    time_unit: str | None = None
    fps: float | None = None
    length_unit: str | None = None
    angle_unit: str | None = None
    quaternion: str | None = None  # the order of four numbered or unnamed columns
    angles: str | None = None  # "rvec", or an order of Euler angles: "zyx" is R = Rz Ry Rx
    up: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # for a usual name, the column that plays its part
    asymmetric: bool = False
    dims: tuple[float, ...] | None = None
    center: tuple[float, ...] | None = None  # of the box, in a pose's own axes
    camera_id: str | None = None  # which of several bodies in a file of camera poses is the camera
    samples: Path | None = None  # nuScenes' sample.json
    models: Path | None = None  # BOP's models_info.json
