"""`trackb simulate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trackb.outputs import Output

VIDEOS = {"indoor": 400, "tabletop": 100, "driving": 150, "moving": 500, "mixed": 400, "tumbling": 64, "ranged": 800}
DETECTED_VIDEOS = 32  # jump-diffusion takes some seconds for each


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("trackb simulate", description="Make a simulated corpus.", allow_abbrev=False)
    parser.add_argument("kind", choices=VIDEOS, help="the footage; docs/simulation.md describes each")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--videos", type=int, help=f"how many (default: {VIDEOS})")
    parser.add_argument("--harsh", action="store_true", help="for tumbling: more noise and more outliers")
    parser.add_argument(
        "--detector",
        choices=("bound", "jump-diffusion"),
        help="for ranged: draw each box's noise from the sensor's bound (the default), or find the boxes in images "
        f"(slow, so {DETECTED_VIDEOS} videos by default)",
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes; the corpus is the same for any number")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier simulated corpus at --out")
    args = parser.parse_args(argv)
    kind, usual = ("detected", DETECTED_VIDEOS) if args.detector == "jump-diffusion" else (args.kind, VIDEOS[args.kind])
    videos = usual if args.videos is None else args.videos
    if not 2 <= videos <= 1_000_000 or args.seed < 0 or args.jobs < 1:
        parser.error("--videos must be from 2 to 1,000,000, --seed zero or more, and --jobs positive")
    if args.harsh and args.kind != "tumbling":
        parser.error("--harsh is for tumbling")
    if args.detector and args.kind != "ranged":
        parser.error("--detector is for ranged")
    Output(args.out, "simulate", overwrite=args.overwrite)  # refuse before the slow imports
    from trackb.simulation.corpora import write_simulation

    if kind == "detected":
        print(f"Finding the boxes in every image of {videos:,} videos, which takes some seconds a video", flush=True)
    write_simulation(kind, args.out, args.seed, videos, args.harsh, args.jobs, args.overwrite)
    print(f"Wrote {videos:,} simulated {args.kind} videos to {args.out}")
