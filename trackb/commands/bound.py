"""`trackb bound`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trackb.authorship import BOUND_TITLE
from trackb.commands.conventions import extents, positive
from trackb.outputs import Output


def main(argv: Sequence[str]) -> None:
    description = "Plot the Cramér-Rao bound on a box's pose in one range image, against range and heading."
    parser = argparse.ArgumentParser("trackb bound", description=description, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("bound.png"), help="a .png, .pdf or .svg (default: bound.png)")
    parser.add_argument("--dims", type=extents, default=(4.2, 1.55, 1.75), metavar="L,H,W", help="the box, in metres")
    parser.add_argument(
        "--range", type=positive, default=30.0, help="metres, for the plot against heading (default: 30)"
    )
    parser.add_argument("--heading", type=float, default=45.0, help="degrees from side-on, for the plot against range")
    parser.add_argument("--cnr-db", type=float, default=20.0, help="carrier to noise at 30 m (default: 20)")
    parser.add_argument("--resolution", type=positive, default=1.5, help="range resolution in metres (default: 1.5)")
    parser.add_argument("--pitch", type=positive, default=0.003, help="radians between pixels (default: 0.003)")
    parser.add_argument("--height", type=positive, default=4.0, help="the sensor's, in metres (default: 4)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier plot at --out")
    args = parser.parse_args(argv)
    if args.out.suffix not in (".png", ".pdf", ".svg"):
        parser.error("--out must end in .png, .pdf or .svg")
    out = Output(args.out, "bound", overwrite=args.overwrite)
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
    with out.staged() as draft:
        bound_figure(sweeps).savefig(draft, format=args.out.suffix[1:], dpi=130, metadata={"Title": BOUND_TITLE})
    joint, alone = (x[0].tolist() for x in bounds(vector(args.range), vector(args.heading)))
    print(f"At {args.range:g} m and {args.heading:g}°, the least deviation jointly (and alone):")
    for name, unit, pair in zip(("x", "z", "yaw"), ("m", "m", "rad"), zip(joint, alone)):
        print("  {:4}{} ({})".format(name, *("unbounded" if x == float("inf") else f"{x:.4f} {unit}" for x in pair)))
    print(f"Wrote {args.out}")
