"""`trackb calibrate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str]) -> None:
    description = "Rescale a model's 90% bounds on a few tracks with ground truth. Its boxes do not change."
    parser = argparse.ArgumentParser("trackb calibrate", description=description, allow_abbrev=False)
    corpus = parser.add_mutually_exclusive_group(required=True)
    corpus.add_argument("corpus", nargs="?", help="a corpus with ground truth; `trackb import` makes one from files")
    corpus.add_argument("--data.path", dest="path", metavar="CORPUS", help="the same")
    parser.add_argument("--checkpoint", help="the model (default: the shipped weights)")
    parser.add_argument("--out", type=Path, required=True, help="FILE.pt, for use wherever a checkpoint is")
    parser.add_argument("--skip-faulty", action="store_true", help="leave faulty tracks out, rather than stop")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier calibration at --out")
    args = parser.parse_args(argv)
    if args.out.suffix not in (".pt", ".ckpt"):
        parser.error("--out must end in .pt or .ckpt")
    from trackb.pipelines.calibration import calibrate

    print(calibrate(args.corpus or args.path, args.checkpoint, args.out, args.skip_faulty, args.overwrite))
