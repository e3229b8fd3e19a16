"""`trackb view`."""

import argparse
import sys
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trackb.commands.conventions import add_conventions, conventions, extents
from trackb.errors import InputError
from trackb.outputs import Output

if TYPE_CHECKING:
    from trackb.evaluation.view_page import Viewed


def _choose(args: argparse.Namespace, videos: list[str], objects: list[str]) -> int:
    """The first track that the options allow."""
    for place, (video, name) in enumerate(zip(videos, objects)):
        if args.video in (None, video) and args.object in (None, name):
            return place
    some = [name for video, name in zip(videos, objects) if video == args.video][:8]
    hint = f"That video's objects include {some}" if some else f"Its videos include {sorted(set(videos))[:8]}"
    raise InputError(f"{args.source} has no track with --video {args.video} and --object {args.object}. {hint}.")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    description = "Show one track's noisy, Kalman, smoothed and true boxes, over time and in 3D."
    parser = argparse.ArgumentParser("trackb view", description=description, allow_abbrev=False)
    parser.add_argument("source", help="a corpus, or a file that `trackb smooth` reads")
    parser.add_argument("--video", help="the track's video_id (default: the first)")
    parser.add_argument("--object", help="its object_id (default: the first)")
    parser.add_argument(
        "--checkpoint", action="append", help="a model; repeat the option to compare (default: the shipped weights)"
    )
    parser.add_argument("--data.kalman", dest="kalman", choices=("columns", "rts"), help="as for `trackb evaluate`")
    parser.add_argument("--frame", choices=("camera", "world"), default="camera", help="world needs extrinsics")
    parser.add_argument("--start", type=float, default=0.0, metavar="SECONDS", help="where to begin a long track")
    parser.add_argument("--out", type=Path, help="the HTML file (default: a temporary one, opened in a browser)")
    parser.add_argument(
        "--dims", type=extents, metavar="X,Y,Z", help="the object's size in metres, for a file of poses"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier view at --out")
    add_conventions(parser)
    args = parser.parse_args(argv)
    args.checkpoint = args.checkpoint or ["shipped"]
    return args


def _from_corpus(args: argparse.Namespace) -> "Viewed":
    """With the boxes that a report has."""
    import numpy as np

    from trackb.corpus.corpus import Corpus
    from trackb.evaluation.contenders import load_contenders
    from trackb.evaluation.estimates import held_out_videos, readable_groups, run_methods
    from trackb.evaluation.view_page import Viewed
    from trackb.filters.baselines import tuning_sample
    from trackb.tracks.checks import Findings

    corpus = Corpus(args.source)
    row = _choose(args, corpus.video_id, corpus.object_id)
    contenders = load_contenders(args.checkpoint, corpus.symmetric and not args.asymmetric)
    corpus.symmetric, video = contenders[0].smoother.model.symmetric, corpus.video_id[row]
    groups = [*readable_groups(corpus, args.kalman == "rts"), *filter(corpus.has, ["gt"])]
    corpus.read(np.array([row]), groups)  # a fault in this track is an error; the video's other tracks may be left out
    tracks, rows = corpus.read_sound(corpus.rows_of([video]), groups, Findings())
    try:
        training = tuning_sample(corpus, corpus.training_rows([video, *held_out_videos(corpus, contenders)[0]]))
    except InputError:  # a broken split need not stop a picture
        training = None
    estimates = run_methods(tracks, contenders, ["rts"], training, corpus.has("gt") or args.kalman == "rts")
    caption = " · ".join(filter(None, dict.fromkeys([corpus.category[row], corpus.text("caption")[row]])))
    notes = [*(x.warning(corpus, [video])[1] for x in contenders), caption]
    return Viewed(estimates, rows.tolist().index(row), corpus.symmetric, corpus.viewpoint.in_map_frame, notes)


def _from_files(args: argparse.Namespace) -> "Viewed":
    """With the boxes that `trackb smooth` writes."""
    from trackb.evaluation.contenders import load_contenders
    from trackb.evaluation.estimates import run_methods
    from trackb.evaluation.view_page import Viewed
    from trackb.formats.opening import read_tracks
    from trackb.tracks.viewpoint import Viewpoint

    tracks, symmetric = read_tracks(Path(args.source), conventions(args, args.dims))
    in_map_frame = Viewpoint.of(tracks).in_map_frame
    video = tracks.video_id[_choose(args, tracks.video_id, tracks.object_id)]
    tracks = tracks.select([n for n, name in enumerate(tracks.video_id) if name == video])
    track = _choose(args, tracks.video_id, tracks.object_id)
    contenders = load_contenders(args.checkpoint, symmetric)
    estimates = run_methods(tracks, contenders, ["rts"], None, args.kalman == "rts")
    notes = [tracks.category[track]]
    if args.dims is None and (tracks.noisy.dims == tracks.noisy.dims[0]).all():
        notes.append(
            "The size never changes. If the file has only poses, it is a guess; give the true one with --dims."
        )
    return Viewed(estimates, track, contenders[0].smoother.model.symmetric, in_map_frame, notes)


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    out = args.out and Output(args.out, "view", [args.source, *args.checkpoint], args.overwrite)
    from trackb.evaluation.view_page import view_page
    from trackb.formats.opening import is_corpus

    viewed = _from_corpus(args) if is_corpus(Path(args.source)) else _from_files(args)
    if args.frame == "world" and not viewed.in_world:
        if viewed.estimates.tracks.extrinsics is None:
            raise InputError(f"{args.source} has no camera poses. Make a corpus with `trackb import --camera`.")
        viewed = viewed.moved_to_world()
    page = view_page(viewed, args.up, args.start)
    out = out or Output(Path(tempfile.mkdtemp(prefix="trackb-"), "track.html"), "view")
    with out.staged() as draft:
        draft.write_text(page, encoding="utf-8")
    print(f"Wrote {out}")
    if args.out is None and sys.stdout.isatty():
        webbrowser.open(out.path.as_uri())
