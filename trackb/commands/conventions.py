"""The options that say what a file leaves unsaid, shared by `smooth`, `import` and `view`."""

import argparse
import math
from dataclasses import fields
from pathlib import Path

from trackb.formats.conventions import ANGLE_FORMS, METRES, RADIANS, Conventions


def positive(text: str) -> float:
    """An argparse type."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be positive")
    return float(text)


def point(text: str) -> tuple[float, ...]:
    """An argparse type for X,Y,Z."""
    if text.count(",") != 2 or not all(math.isfinite(float(part)) for part in text.split(",")):
        raise argparse.ArgumentTypeError("must be three lengths in metres, such as 0.16,0.21,0.07")
    return tuple(map(float, text.split(",")))


def extents(text: str) -> tuple[float, ...]:
    """An argparse type for a positive X,Y,Z."""
    return tuple(positive(str(length)) for length in point(text))


def _columns(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(role.strip() and equals for role, equals, _ in pairs):
        raise argparse.ArgumentTypeError("must be pairs such as x=east,y=north,id=instance")
    return {role.strip().lower(): column.strip() for role, _, column in pairs}


def add_conventions(parser: argparse.ArgumentParser) -> None:
    """Add all but --dims, which the commands take differently."""
    add = parser.add_argument_group("what a file leaves unsaid (docs/files.md)").add_argument
    add(
        "--columns",
        type=_columns,
        default={},
        metavar="x=NAME,id=NAME,...",
        help="a table's columns, by name or number",
    )
    add("--time-unit", choices=("s", "ms", "us", "ns"), help="of times whose column or file name gives none")
    add("--fps", type=positive, help="of numbered frames (KITTI, SUSTechPOINTS: 10; BOP, ob_in_cam: 30; SHIRT: 0.2)")
    add("--length-unit", choices=METRES, help="of centers and sizes (default: m)")
    add("--angle-unit", choices=RADIANS, help="of angles (default: rad)")
    add("--quaternion", choices=("wxyz", "xyzw"), help="the order of columns q0 to q3, or of unnamed ones")
    add("--angles", choices=ANGLE_FORMS, help="rx, ry, rz as a rotation vector, or as Euler angles: zyx is Rz Ry Rx")
    add("--up", choices=("y", "z"), help="the axis of yaw and of height (default: y; with roll and pitch, z)")
    add("--center", type=point, metavar="X,Y,Z", help="for poses: the box's center in their own axes, in metres")
    add("--asymmetric", action="store_true", help="a flip is an error, not another name for the box")
    add("--camera-id", metavar="NAME", help="the camera's body, where --camera holds several")
    add("--samples", type=Path, help="nuScenes' sample.json (default: beside the file, or beside the truth)")
    add("--models", type=Path, help="BOP's models_info.json, for sizes (default: in the truth's dataset)")


def conventions(args: argparse.Namespace, dims: tuple[float, ...] | None) -> Conventions:
    """The parsed options."""
    given = {entry.name: getattr(args, entry.name) for entry in fields(Conventions) if entry.name != "dims"}
    return Conventions(dims=dims, **given)
