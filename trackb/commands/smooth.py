"""`trackb smooth`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trackb.commands.conventions import add_conventions, conventions, extents


def main(argv: Sequence[str]) -> None:
    description = "Smooth a corpus, or a file of tracks, which is answered in its own format (docs/files.md)."
    parser = argparse.ArgumentParser("trackb smooth", description=description, allow_abbrev=False)
    parser.add_argument(
        "source", help="a corpus; a CSV, Parquet, TUM, KITTI or SHIRT file; or a folder of poses or files"
    )
    parser.add_argument("--out", type=Path, required=True, help="the file or folder to write")
    parser.add_argument("--checkpoint", help="a trained model (default: the shipped weights)")
    parser.add_argument("--method", choices=("model", "rts", "one_euro", "ukf"), default="model")
    parser.add_argument("--device", help="cpu or cuda (default: a GPU if there is one)")
    parser.add_argument(
        "--dims", type=extents, metavar="X,Y,Z", help="the object's size in metres, for a file of poses"
    )
    parser.add_argument("--skip-faulty", action="store_true", help="give a corpus's faulty tracks nulls, and carry on")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    add_conventions(parser)
    args = parser.parse_args(argv)
    if args.checkpoint and args.method != "model":
        parser.error("--checkpoint is for --method model")
    source = Path(args.source).expanduser()
    from trackb.formats.opening import is_corpus
    from trackb.pipelines.files import smooth_files
    from trackb.pipelines.method import Method

    method = Method(args.method, args.checkpoint, args.device, args.asymmetric)
    if is_corpus(source):
        from trackb.pipelines.corpora import smooth_corpus  # `datasets` takes a second to import

        print(smooth_corpus(args.source, args.out, method, args.skip_faulty, args.overwrite))
    else:
        print(smooth_files(source, args.out, method, conventions(args, args.dims), args.overwrite))
