"""`trackb smooth`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trackb.commands.conventions import add_conventions, conventions, extents
from trackb.errors import InputError


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    description = "Smooth a corpus, or a file of tracks, which is answered in its own format (docs/files.md)."
    parser = argparse.ArgumentParser("trackb smooth", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("source", help="a corpus; a file of boxes or poses; or a folder of them")
    add("--out", type=Path, required=True, help="the file or folder to write")
    add("--checkpoint", help="a trained model (default: the shipped weights)")
    add("--method", choices=("model", "rts", "one_euro", "ukf"), default="model")
    add("--device", help="cpu or cuda (default: a GPU if there is one)")
    add("--dims", type=extents, metavar="X,Y,Z", help="the object's size in metres, for a file of poses")
    add("--camera", type=Path, metavar="POSES", help="camera-to-world poses: a file, or a folder of one for each video")
    add("--with-uncertainty", action="store_true", help="add the 90%% bounds and the velocities to a table")
    add(
        "--skip-faulty", action="store_true", help="carry on past faulty tracks: nulls in a corpus, unchanged in a file"
    )
    add("--overwrite", action="store_true", help="replace --out if an earlier smooth wrote it")
    add_conventions(parser)
    args = parser.parse_args(argv)
    if args.checkpoint and args.method != "model":
        parser.error("--checkpoint is for --method model")
    return args


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    from trackb.formats.opening import is_corpus
    from trackb.pipelines.files import smooth_files
    from trackb.pipelines.method import Method

    source, method = Path(args.source).expanduser(), Method(args.method, args.checkpoint, args.device, args.asymmetric)
    if not is_corpus(source):
        options = {name: getattr(args, name) for name in ("camera", "with_uncertainty", "skip_faulty", "overwrite")}
        print(smooth_files(source, args.out, method, conventions(args, args.dims), **options))
    elif args.camera:
        raise InputError(f"--camera is for files, and {source} is a corpus. Give the poses to `trackb import`.")
    else:
        from trackb.pipelines.corpora import smooth_corpus  # `datasets` takes a second to import

        print(smooth_corpus(args.source, args.out, method, args.skip_faulty, args.overwrite))
