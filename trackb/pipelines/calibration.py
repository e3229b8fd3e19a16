"""Rescale a model's bounds on a corpus, without training."""

from pathlib import Path

from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import seen_videos
from trackb.errors import InputError
from trackb.metrics import AngleCoverage, Calibration, CenterCoverage, Comparison
from trackb.models.checkpoint import bare_weights, checkpoint_file, read_checkpoint, restore_model, write_checkpoint
from trackb.outputs import Output
from trackb.pipelines.corpora import model_inputs
from trackb.pipelines.method import Method
from trackb.provenance import earlier_digests
from trackb.tracks.checks import Findings

FEWEST_FRAMES = 20  # with fewer, a 90% quantile is little more than the largest error
FEW_TRACKS = 10  # errors persist along a track, so it is tracks that count


def calibrate(source: str, checkpoint: str | None, out: Path, skip_faulty: bool, overwrite: bool) -> str:
    """Write weights whose bounds cover nine in ten of the corpus's frames, and say how they changed."""
    corpus, weights = Corpus(source), checkpoint_file(checkpoint)
    output = Output(out, "calibrate", [*corpus.files, weights], overwrite)
    smoother = Method(checkpoint=checkpoint).smoother(corpus.symmetric)
    model = restore_model(stored := read_checkpoint(weights))  # as stored: the smoother's takes the corpus's symmetry
    model.trained_on |= earlier_digests(stored, corpus)[0]
    held = set(corpus.held_out.test)
    trained = set(seen_videos(corpus, model.trained_on, corpus.rows_of(set(corpus.video_id) - held)))
    rows = corpus.rows_of(set(corpus.video_id) - held - trained)
    if not len(rows):
        raise InputError(
            f"{source}: the weights were trained on all its videos, or it keeps them for testing. Give others."
        )

    calibration, coverages, used = Calibration(), (CenterCoverage(), AngleCoverage()), 0
    for shard in corpus.shards(rows):
        tracks, _ = corpus.read_sound(shard, ["gt", *model_inputs(smoother.model, corpus)], Findings(), skip_faulty)
        if not len(tracks):
            continue
        estimate = smoother.estimate(tracks)
        if estimate.center_bound is None:
            raise InputError(f"{weights} predicts no bounds, so there are none to rescale. Name another --checkpoint.")
        assert tracks.gt is not None
        comparison = Comparison(estimate, tracks.gt, tracks.annotated, tracks.follows, smoother.model.symmetric)
        for metric in (calibration, *coverages):
            metric.update(comparison)
        used += int(tracks.any(tracks.annotated).sum())
    if (frames := int(calibration.counts[0].sum())) < FEWEST_FRAMES:
        raise InputError(f"{source}: column gt_center has {frames} usable frames. Give at least {FEWEST_FRAMES}.")

    change = calibration.compute()
    model.log_calibration += change
    with output.staged() as draft:
        write_checkpoint(bare_weights(model), draft)
    (center, angle), (center_before, angle_before) = change.exp().tolist(), (float(x.compute()) for x in coverages)
    lines = [
        f"On {used:,} tracks ({frames:,} frames), the bounds covered {center_before:.0%} of the centers and "
        f"{angle_before:.0%} of the angles. Times {center:.3g} and {angle:.3g}, they cover 90%. Wrote {out}."
    ]
    if trained or held:
        lines.append(
            f"Left out {len(trained):,} videos that the weights were trained on, and {len(held):,} test videos."
        )
    if used < FEW_TRACKS:
        lines.append(f"With fewer than {FEW_TRACKS} tracks, expect the coverage of other tracks to differ widely.")
    return "\n".join(lines)
