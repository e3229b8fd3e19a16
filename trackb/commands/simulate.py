"""`trackb simulate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trackb.outputs import Output

VIDEOS = {"indoor": 400, "tabletop": 100, "driving": 150, "moving": 500, "mixed": 400, "tumbling": 64, "ranged": 800}


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("trackb simulate", description="Make a simulated corpus.", allow_abbrev=False)
    parser.add_argument("kind", choices=VIDEOS, help="the footage; docs/simulation.md describes each")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--videos", type=int, help=f"how many (default: {VIDEOS})")
    parser.add_argument("--harsh", action="store_true", help="for tumbling: more noise and more outliers")
    parser.add_argument("--jobs", type=int, default=1, help="processes; the corpus is the same for any number")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier simulated corpus at --out")
    args = parser.parse_args(argv)
    videos = VIDEOS[args.kind] if args.videos is None else args.videos
    if not 2 <= videos <= 1_000_000 or args.seed < 0 or args.jobs < 1:
        parser.error("--videos must be from 2 to 1,000,000, --seed zero or more, and --jobs positive")
    if args.harsh and args.kind != "tumbling":
        parser.error("--harsh is for tumbling")
    Output(args.out, "simulate", overwrite=args.overwrite)  # refuse before the slow imports
    from trackb.simulation.corpora import write_simulation

    write_simulation(args.kind, args.out, args.seed, videos, args.harsh, args.jobs, args.overwrite)
    print(f"Wrote {videos:,} simulated {args.kind} videos to {args.out}")
