"""`trackb view`."""

import argparse
import sys
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path

from trackb.atomic import refuse_existing, staged
from trackb.commands.conventions import add_conventions, conventions, extents
from trackb.errors import InputError


def _choose(args: argparse.Namespace, videos: list[str], objects: list[str]) -> int:
    """The first track that the options allow."""
    for place, (video, name) in enumerate(zip(videos, objects)):
        if args.video in (None, video) and args.object in (None, name):
            return place
    some = [name for video, name in zip(videos, objects) if video == args.video][:8]
    hint = f"That video's objects include {some}" if some else f"Its videos include {sorted(set(videos))[:8]}"
    raise InputError(f"{args.source} has no track with --video {args.video} and --object {args.object}. {hint}.")


def main(argv: Sequence[str]) -> None:
    description = "Show one track's noisy, Kalman, smoothed and true boxes, over time and in 3D."
    parser = argparse.ArgumentParser("trackb view", description=description, allow_abbrev=False)
    parser.add_argument("source", help="a corpus, or a file that `trackb smooth` reads")
    parser.add_argument("--video", help="the track's video_id (default: the first)")
    parser.add_argument("--object", help="its object_id (default: the first)")
    parser.add_argument("--checkpoint", help="the model (default: the shipped weights)")
    parser.add_argument("--frame", choices=("camera", "world"), default="camera", help="world needs extrinsics")
    parser.add_argument("--out", type=Path, help="the HTML file (default: a temporary one, opened in a browser)")
    parser.add_argument(
        "--dims", type=extents, metavar="X,Y,Z", help="the object's size in metres, for a file of poses"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    add_conventions(parser)
    args = parser.parse_args(argv)
    if args.out:
        refuse_existing(args.out, args.overwrite)
    from trackb.corpus.corpus import Corpus
    from trackb.evaluation.figures import encode
    from trackb.evaluation.pages import render, track_view
    from trackb.formats.opening import is_corpus, read_documents
    from trackb.pipelines.method import Method
    from trackb.tracks.checks import Findings
    from trackb.tracks.tracks import Tracks

    world, caption = args.frame == "world", ""
    if is_corpus(Path(args.source)):
        corpus = Corpus(args.source)
        row, symmetric = _choose(args, corpus.video_id, corpus.object_id), corpus.symmetric
        rows, caption = corpus.rows_of([corpus.video_id[row]]), corpus.text("caption")[row]
        tracks = corpus.read(rows, [*filter(corpus.has, ("kalman", "gt")), *["extrinsics"] * world])
    elif world:
        raise InputError(f"{args.source} has no camera poses. Make a corpus with `trackb import --camera`.")
    else:
        given = conventions(args, args.dims)
        documents = read_documents(Path(args.source), given)
        tracks = Tracks.cat([x.tracks(given, Findings(), not args.asymmetric)[0] for x in documents if len(x.center)])
        symmetric = documents[0].symmetric
    smoother = Method(checkpoint=args.checkpoint, asymmetric=args.asymmetric).smoother(symmetric)
    track, smoothed = _choose(args, tracks.video_id, tracks.object_id), {"model": smoother.estimate(tracks).boxes}
    view = track_view(
        f"One track, in the {args.frame} frame", caption, tracks, track, smoothed, smoother.model.symmetric, world
    )
    out = args.out or Path(tempfile.mkdtemp(prefix="trackb-")) / "track.html"
    with staged(out, args.overwrite) as draft:
        draft.write_text(render("view.html", view=view, curves=encode(view.curves, "png")), encoding="utf-8")
    print(f"Wrote {out}")
    if args.out is None and sys.stdout.isatty():
        webbrowser.open(out.as_uri())
