"""`trackb import`."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trackb.commands.conventions import add_conventions, conventions, extents, positive
from trackb.errors import InputError
from trackb.outputs import Output


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    description = "Pair an estimator's files with ground truth to make a corpus. docs/files.md has examples."
    parser = argparse.ArgumentParser("trackb import", description=description, allow_abbrev=False)
    parser.add_argument("estimates", nargs="+", type=Path, help="files, or folders with a file for each video")
    parser.add_argument("--truth", nargs="+", type=Path, required=True, help="one for all estimates, or one for each")
    parser.add_argument("--out", type=Path, required=True, help="the corpus folder to write")
    parser.add_argument(
        "--dims", nargs="+", type=extents, metavar="X,Y,Z", help="for poses: one, or one for each truth"
    )
    parser.add_argument("--names", nargs="+", help="for files of one object: its id and category, for each truth")
    parser.add_argument(
        "--camera", type=Path, help="camera-to-world poses: a file, or a folder with one for each video"
    )
    parser.add_argument("--val-videos", nargs="+", help="the videos to hold out (default: a seeded tenth)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="keep every Nth frame")
    parser.add_argument("--trim", action="store_true", help="cut each track to its first and last keyframe")
    parser.add_argument("--min-keyframes", type=int, default=1, metavar="N", help="drop tracks with fewer")
    parser.add_argument(
        "--within", type=positive, default=2.0, help="metres within which KITTI boxes match (default: 2)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    add_conventions(parser)
    args = parser.parse_args(argv)
    if len(args.truth) not in (1, len(args.estimates)):
        parser.error("give one --truth for all estimates, or one for each")
    if any(given and len(given) not in (1, len(args.truth)) for given in (args.dims, args.names)):
        parser.error("give --dims and --names once, or once for each --truth")
    if args.every < 1 or args.min_keyframes < 1:
        parser.error("--every and --min-keyframes must be positive")
    return args


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    out = Output(args.out, "import", [*args.estimates, *args.truth, args.camera], args.overwrite)
    import torch

    from trackb.corpus.columns import tracks_to_table
    from trackb.corpus.splits import seeded_split
    from trackb.corpus.storage import write_corpus
    from trackb.filters.baselines import baseline, sample, with_kalman
    from trackb.formats import pairing
    from trackb.formats.opening import read_documents
    from trackb.formats.poses import SHIRT_FPS
    from trackb.tracks.checks import Findings, clean
    from trackb.tracks.tracks import Tracks

    parts, symmetric = [], not args.asymmetric
    for number, truth in enumerate(args.truth):
        given = conventions(args, args.dims and args.dims[number % len(args.dims)])
        truths = read_documents(truth, given)
        if not truths[0].symmetric:
            symmetric, given = False, replace(given, fps=given.fps or SHIRT_FPS)
        sources = args.estimates if len(args.truth) == 1 else [args.estimates[number]]
        tracks = pairing.pair(
            truths, [x for source in sources for x in read_documents(source, given)], given, args.within
        )
        if truths[0].object_id is None:
            names = [args.names[number % len(args.names)] if args.names else str(number)] * len(tracks)
            tracks = replace(tracks, object_id=names, category=names if args.names else tracks.category)
        parts.append(pairing.thin(tracks, args.every, args.trim, args.min_keyframes))
    tracks, findings = Tracks.cat(parts), Findings()
    if not len(tracks):
        raise InputError(
            f"No box of {args.estimates[0]} matches one of {args.truth[0]}. They must agree in video (the file's "
            "name, in a folder), object id and time; or lower --min-keyframes."
        )
    if args.camera:
        tracks = pairing.with_cameras(tracks, args.camera, given)
    tracks, _ = clean(tracks, findings, symmetric)
    findings.raise_faults(args.estimates[0])
    held = args.val_videos or seeded_split(tracks.video_id)
    if unknown := sorted(set(held) - set(tracks.video_id)):
        raise InputError(
            f"--val-videos names {unknown[0]!r}, which has no track. The videos are like {tracks.video_id[0]!r}."
        )
    training = tracks.select([number for number, video in enumerate(tracks.video_id) if video not in held])
    rts = baseline("rts", sample(training), symmetric)
    tracks = with_kalman(tracks, rts(tracks).boxes)
    frame_index = (tracks.seconds / tracks.step_seconds[tracks.track]).round().to(torch.int64)
    write_corpus([tracks_to_table(replace(tracks, frame_index=frame_index), symmetric)], out, held)
    print(
        f"Wrote {len(tracks):,} tracks ({tracks.frames:,} frames, {int(tracks.measured.sum()):,} keyframes) to "
        f"{args.out}. The Kalman box is rts, {'tuned on the training videos' if rts.tuned else 'at its defaults'}."
    )
