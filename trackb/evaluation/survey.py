"""What `trackb check` says about a corpus."""

import numpy as np
import torch

from trackb.corpus.corpus import SCAN_FRAMES, Corpus
from trackb.corpus.digests import seen_videos, video_digests
from trackb.errors import InputError
from trackb.geometry.labellings import FLIPS, nearest_labelling
from trackb.metrics import POSE_METRICS, Comparison
from trackb.tracks.checks import Findings
from trackb.wording import quoted


def _split_lines(corpus: Corpus) -> list[str]:
    """Where the split comes from, and the held-out videos that are copies of training ones."""
    split = corpus.split()
    lines = [f"split         {split.origin}"]
    digests = video_digests(corpus, corpus.rows_of(split.training))
    if copies := seen_videos(corpus, digests, corpus.rows_of(split.validation + split.test)):
        lines.append(f"leak          held out, but with ground truth that training videos have too: {quoted(copies)}")
    return lines


def survey(corpus: Corpus) -> tuple[list[str], list[str]]:
    """Lines of description, and every fault."""
    findings, problems, groups, viewpoint = Findings(corpus.repeated_tracks()), [], [], corpus.viewpoint
    try:
        split = _split_lines(corpus)
    except InputError as error:
        split, problems = ["split         unusable"], [str(error)]
    for group in filter(corpus.has, ("kalman", "gt", "extrinsics")):
        try:
            corpus.read(np.empty(0, np.int64), [group])
            groups.append(group)
        except InputError as error:
            problems.append(str(error))

    priors = [name for name in ("noisy", "kalman") if "gt" in groups and name in ("noisy", *groups)]
    metrics = {prior: [kind(corpus.symmetric) for kind in POSE_METRICS] for prior in priors}
    steps, jumps, keyframes = [], [], 0
    for shard in corpus.shards(frames=SCAN_FRAMES):
        tracks, _ = corpus.read_sound(shard, groups, findings)
        steps.append(tracks.step_seconds[tracks.lengths > 1])
        R, track = tracks.noisy.R[tracks.measured], tracks.track[tracks.measured]
        jumps.append(nearest_labelling(R[1:], R[:-1])[track[1:] == track[:-1]])
        keyframes += len(R)
        for prior in priors:
            assert tracks.gt is not None
            boxes, ranges = getattr(tracks, prior), viewpoint.ranges(tracks)
            comparison = Comparison(boxes, tracks.gt, tracks.scored, symmetric=corpus.symmetric, ranges=ranges)
            for metric in metrics[prior]:
                metric.update(comparison)

    lengths, rates, jump = corpus.lengths, 1 / torch.cat(steps), torch.cat(jumps)
    videos, categories = len(set(corpus.video_id)), len(set(corpus.category))
    lines = [
        f"tracks        {len(corpus):,} in {videos:,} videos; categories: {categories:,}",
        f"frames        {lengths.sum():,}, of which {keyframes:,} are keyframes",
        f"track length  {lengths.min():,} to {lengths.max():,}, median {np.median(lengths):g}",
        f"columns       noisy, {', '.join(groups) or 'nothing else'}",
        *split,
    ]
    if viewpoint.in_map_frame:
        lines.append(f"frame         {viewpoint.value}")
    if len(rates):
        lines.append(f"frame rate    {rates.median():.3g} fps (tracks: {rates.min():.3g} to {rates.max():.3g})")
    if len(jump):
        renamed, reordered = ((jump >= least).double().mean() for least in (1, FLIPS))
        lines.append(f"label jumps   {renamed:.1%} of steps between keyframes; {reordered:.1%} change the axis order")
    for prior in priors:
        lines.append(f"{prior:14}" + "  ".join(f"{metric.key} {metric.compute():.4f}" for metric in metrics[prior]))
    return [*lines, f"oddities      {findings.summary()}"], problems + [str(fault) for fault in findings.faults]
