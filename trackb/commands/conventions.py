"""The options that say what a file leaves unsaid, shared by `smooth` and `import`."""

import argparse
import math
from dataclasses import fields, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trackb.formats.document import Conventions


def positive(text: str) -> float:
    """An argparse type."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be positive")
    return float(text)


def extents(text: str) -> tuple[float, ...]:
    """An argparse type for X,Y,Z."""
    if text.count(",") != 2:
        raise argparse.ArgumentTypeError("must be three lengths in metres, such as 0.16,0.21,0.07")
    return tuple(map(positive, text.split(",")))


def add_conventions(parser: argparse.ArgumentParser) -> None:
    """Add all but --dims, which the two commands take differently."""
    group = parser.add_argument_group("what a file leaves unsaid")
    group.add_argument("--time-unit", choices=("s", "ms", "us", "ns"), help="of a time column whose name gives none")
    group.add_argument("--fps", type=positive, help="of numbered frames (KITTI: 10; ob_in_cam: 30; SHIRT: 0.2)")
    group.add_argument("--length-unit", choices=("m", "cm", "mm"), help="of centers and sizes (default: m)")
    group.add_argument("--angle-unit", choices=("rad", "deg"), help="of a yaw column (default: rad)")
    group.add_argument("--quaternion", choices=("wxyz", "xyzw"), help="the order of columns q0 to q3")
    group.add_argument("--up", choices=("y", "z"), default="y", help="the axis of yaw and of height (default: y)")
    group.add_argument("--asymmetric", action="store_true", help="a flip is an error, not another name for the box")


def conventions(args: argparse.Namespace, dims: tuple[float, ...] | None) -> "Conventions":
    """The parsed options."""
    from trackb.formats.document import Conventions

    return replace(Conventions(*(getattr(args, entry.name) for entry in fields(Conventions))), dims=dims)
