"""`trackb bound`."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trackb.authorship import BOUND_TITLE
from trackb.commands.conventions import extents, positive
from trackb.errors import InputError
from trackb.outputs import Output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The options that only one of the two plots takes, with their defaults.
POSE_OPTIONS = {"dims": (4.2, 1.55, 1.75), "resolution": 1.5, "pitch": 0.003, "height": 4.0}
CLASS_OPTIONS = {"error": 0.01, "false_alarms": 0.01, "turn": 1.0}
LONGEST_TRACK = 100_000  # frames
MOST_DB, FARTHEST = 200, 20_000  # past these the carrier to noise overflows or vanishes


def finite(text: str) -> float:
    """An argparse type."""
    if not math.isfinite(float(text)):
        raise argparse.ArgumentTypeError("must be a finite number")
    return float(text)


def rate(text: str) -> float:
    """An argparse type for a probability of error, as 0.01 or 1%."""
    share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 1e-30 <= share < 0.5:
        raise argparse.ArgumentTypeError("must be from 1e-30 to under 0.5, such as 0.01 or 1%")
    return share


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    description = "Plot what a range sensor can tell at best: a box's pose in one image, or its class along a track."
    parser = argparse.ArgumentParser("trackb bound", description=description, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("bound.png"), help="a .png, .pdf or .svg (default: bound.png)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier plot at --out")
    parser.add_argument("--range", type=positive, default=30.0, help="to the box, in metres (default: 30)")
    parser.add_argument("--heading", type=finite, default=45.0, help="degrees from side-on (default: 45)")
    parser.add_argument("--cnr-db", type=finite, default=20.0, help="carrier to noise at 30 m (default: 20)")
    pose = parser.add_argument_group("the Cramér-Rao bound on a pose, against range and heading (the default plot)")
    pose.add_argument("--dims", type=extents, metavar="L,H,W", help="the box, in metres (default: a car)")
    pose.add_argument("--resolution", type=positive, help="range resolution in metres (default: 1.5)")
    pose.add_argument("--pitch", type=positive, help="radians between pixels (default: 0.003)")
    pose.add_argument("--height", type=positive, help="the sensor's, in metres (default: 4)")
    classes = parser.add_argument_group("the error in telling two classes apart, against track length")
    classes.add_argument("--tell-apart", nargs=2, type=str.lower, metavar="CLASS", help="such as: car van")
    classes.add_argument("--error", type=rate, help="for which to print the frames needed (default: 0.01)")
    classes.add_argument("--false-alarms", type=rate, help="at which misses are counted (default: 0.01)")
    classes.add_argument("--turn", type=finite, help="degrees that the heading changes each frame (default: 1)")
    args = parser.parse_args(argv)
    if args.out.suffix not in (".png", ".pdf", ".svg"):
        parser.error("--out must end in .png, .pdf or .svg")
    if abs(args.cnr_db) > MOST_DB or not 0.01 <= args.range <= FARTHEST:
        parser.error(f"--cnr-db must be within {MOST_DB} of zero, and --range from 0.01 to {FARTHEST:,}")
    for name, default in (POSE_OPTIONS | CLASS_OPTIONS).items():
        if getattr(args, name) is None:
            setattr(args, name, default)
        elif (name in CLASS_OPTIONS) != bool(args.tell_apart):
            parser.error(f"--{name.replace('_', '-')} {'has no part in' if args.tell_apart else 'needs'} --tell-apart")
    return args


def _pose_bound(args: argparse.Namespace) -> tuple["Figure", list[str]]:
    import torch

    from trackb.evaluation.figures import bound_figure
    from trackb.simulation.range_sensor import RangeSensor, cramer_rao
    from trackb.simulation.signals import vector

    sensor = RangeSensor(64, 128, args.pitch, args.height, args.resolution, args.cnr_db, max_range=10 * args.range)

    def bounds(ranges: torch.Tensor, headings: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        poses = torch.stack(torch.broadcast_tensors(vector(0), ranges, headings.deg2rad()), -1)
        return cramer_rao(torch.cat([sensor.information(part, vector(*args.dims)) for part in poses.split(16)]))

    ranges, headings = args.range * torch.linspace(0.5, 4, 57).double(), torch.linspace(0, 180, 91).double()
    sweeps = {
        f"range (m), at a heading of {args.heading:g}°": (ranges, *bounds(ranges, vector(args.heading))),
        f"heading (°; 0 is side-on, 90 end-on), at {args.range:g} m": (headings, *bounds(vector(args.range), headings)),
    }
    joint, alone = (x[0].tolist() for x in bounds(vector(args.range), vector(args.heading)))
    lines = [f"At {args.range:g} m and {args.heading:g}°, the least deviation jointly (and alone):"]
    for name, unit, pair in zip(("x", "z", "yaw"), ("m", "m", "rad"), zip(joint, alone)):
        lines.append("  {:4}{} ({})".format(name, *("unbounded" if x == math.inf else f"{x:.4f} {unit}" for x in pair)))
    return bound_figure(sweeps), lines


def _class_error(args: argparse.Namespace) -> tuple["Figure", list[str]]:
    import numpy as np

    from trackb.evaluation.figures import overview_figure
    from trackb.evaluation.plots import Plot
    from trackb.simulation.range_sensor import RangeSensor, rician
    from trackb.simulation.scenes import TRAFFIC
    from trackb.simulation.signals import vector

    first, second = args.tell_apart
    for name in args.tell_apart:
        if name not in TRAFFIC:
            raise InputError(f"There is no class {name!r}. --tell-apart takes two of: {', '.join(TRAFFIC)}.")
    if first == second:
        raise InputError(f"--tell-apart has {first} twice. It takes two of: {', '.join(TRAFFIC)}.")
    cnr = float(RangeSensor(cnr_db=args.cnr_db).cnr(vector(args.range)))
    # To a tenth of a degree, so that a long track has few distinct views.
    headings = np.radians(((args.heading + args.turn % 180 * np.arange(LONGEST_TRACK)) % 180).round(1))
    prediction = rician.predict(*(rician.amplitude(TRAFFIC[name], headings, cnr) for name in args.tell_apart))
    error, bound, miss = prediction.error(), prediction.error_bound(), prediction.miss(args.false_alarms)

    def needed(curve: np.ndarray) -> int:
        return int((curve > args.error).sum()) + 1

    def frames(curve: np.ndarray) -> str:
        count = needed(curve)
        return f"over {LONGEST_TRACK:,} frames" if count > LONGEST_TRACK else f"{count:,} frame{'s' * (count > 1)}"

    def plot(title: str, predicted: np.ndarray, limit: np.ndarray) -> Plot:
        at = np.unique(np.linspace(1, min(2 * max(needed(predicted), needed(limit)), LONGEST_TRACK), 200).astype(int))
        curves = {"model": predicted, "bound": limit}  # by the styles of their lines; a log axis has no zero
        lines = {key: (at.tolist(), y[at - 1].clip(args.error**10).tolist()) for key, y in curves.items()}
        return Plot(title, "frames in the track", lines, log_y=True)

    misses = f"{second} taken for {first}, at {100 * args.false_alarms:g}% false alarms"
    plots = [plot(f"Bayes error: {first} or {second}", error, bound), plot(misses, miss, prediction.miss_limit())]
    figure = overview_figure(plots, {"model": "predicted", "bound": "Chernoff's bound (left), Stein's limit (right)"})
    return figure, [
        f"At {args.range:g} m and {args.cnr_db:g} dB, from {args.heading:g}° and turning {args.turn:g}° a frame, "
        f"an error of {100 * args.error:g}% needs:",
        f"  {first} or {second}, equally likely: {frames(error)} (by Chernoff's bound: {frames(bound)})",
        f"  {misses}: {frames(miss)}",
    ]


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    out = Output(args.out, "bound", overwrite=args.overwrite)
    figure, lines = _class_error(args) if args.tell_apart else _pose_bound(args)
    with out.staged() as draft:
        figure.savefig(draft, format=args.out.suffix[1:], dpi=130, metadata={"Title": BOUND_TITLE})
    print(*lines, f"Wrote {args.out}", sep="\n")
