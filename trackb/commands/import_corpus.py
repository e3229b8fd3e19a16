"""`trackb import`."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from trackb.commands.conventions import add_conventions, conventions, extents, positive


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    description = "Pair an estimator's files with ground truth to make a corpus. docs/files.md has examples."
    parser = argparse.ArgumentParser("trackb import", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("estimates", nargs="+", type=Path, help="files, or folders with a file for each video")
    add("--truth", nargs="+", type=Path, required=True, help="one for all estimates, or one for each")
    add("--out", type=Path, required=True, help="the corpus folder to write")
    add("--dims", nargs="+", type=extents, metavar="X,Y,Z", help="for poses: one, or one for each truth")
    add("--names", nargs="+", help="for files of one object: its id and category, for each truth")
    add("--camera", type=Path, metavar="POSES", help="camera-to-world poses: a file, or a folder of one for each video")
    add("--match", choices=("id", "distance"), help="how boxes are paired (default: by id, but for driving formats)")
    add("--within", type=positive, help="metres within which boxes match by distance (default: 2)")
    add("--align", action="store_true", help="move each video's estimates rigidly onto its truth, as for SLAM")
    add("--val-videos", nargs="+", help="the videos to hold out (default: a seeded tenth)")
    add("--every", type=int, default=1, metavar="N", help="keep every Nth frame")
    add("--trim", action="store_true", help="cut each track to its first and last keyframe")
    add("--min-keyframes", type=int, default=1, metavar="N", help="drop tracks with fewer")
    add("--overwrite", action="store_true", help="replace --out if an earlier import wrote it")
    add_conventions(parser)
    args = parser.parse_args(argv)
    if len(args.truth) not in (1, len(args.estimates)):
        parser.error("give one --truth for all estimates, or one for each")
    if any(given and len(given) not in (1, len(args.truth)) for given in (args.dims, args.names)):
        parser.error("give --dims and --names once, or once for each --truth")
    if args.every < 1 or args.min_keyframes < 1:
        parser.error("--every and --min-keyframes must be positive")
    if args.align and args.match == "distance":
        parser.error("--align needs boxes that are paired by id")
    return args


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    from trackb.pipelines.importing import Part, Rules, import_corpus

    parts = [
        Part(
            truth,
            args.estimates if len(args.truth) == 1 else [args.estimates[number]],
            args.dims and args.dims[number % len(args.dims)],
            args.names and args.names[number % len(args.names)],
        )
        for number, truth in enumerate(args.truth)
    ]
    rules = Rules(**{entry.name: getattr(args, entry.name) for entry in fields(Rules)})
    print(import_corpus(parts, args.out, rules, conventions(args, None), args.camera, args.overwrite))
