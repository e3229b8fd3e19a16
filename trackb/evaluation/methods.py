"""Run every method on a corpus's held-out videos, and score each frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from trackb.corpus.columns import FLOOR_COLUMNS
from trackb.corpus.corpus import Corpus
from trackb.errors import InputError
from trackb.evaluation.contenders import Contender, load_contenders
from trackb.evaluation.estimates import Estimates, held_out_videos, readable_groups, run_methods
from trackb.filters.baselines import tuning_sample
from trackb.metrics import ALL_METRICS, Comparison
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks

MAX_FRAMES = 5_000_000  # the evaluated frames are held in memory together


class Scored:
    """One method's estimate, with every metric at every frame."""

    def __init__(self, comparison: Comparison, label: str, about: dict[str, Any]) -> None:
        self.comparison, self.label, self.about = comparison, label, about
        self.values = {kind.key: kind.per_frame(comparison).double() for kind in ALL_METRICS}
        self.counted: dict[str, Tensor] = {kind.key: getattr(comparison, kind.over) for kind in ALL_METRICS}
        self.figures = {}
        for metric in (kind() for kind in ALL_METRICS):
            metric.add(self.values[metric.key], self.counted[metric.key])
            self.figures[metric.key] = float(metric.summarise())


@dataclass
class Evaluation:
    """The evaluated tracks and the methods, by key: noisy, kalman, the baselines, then model, model_2 and so on."""

    corpus: Corpus
    tracks: Tracks
    captions: list[str]
    symmetric: bool
    split: str  # which videos these are, and who chose them
    methods: dict[str, Scored] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # of models that have trained on these videos
    notes: list[str] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        """The keys of the checkpoints."""
        return [key for key in self.methods if key.startswith("model")]


def _require_scored_frames(tracks: Tracks, corpus: Corpus) -> None:
    if not tracks.scored.any():
        raise InputError(f"{corpus.source}: no held-out frame has both gt_* and kalman_valid. Hold out other videos.")


def _score(result: Evaluation, estimates: Estimates) -> None:
    tracks, ranges = result.tracks, result.corpus.viewpoint.ranges(result.tracks)
    assert tracks.gt is not None
    for key, estimate in estimates.by_method.items():
        comparison = Comparison(estimate, tracks.gt, tracks.scored, tracks.follows, result.symmetric, ranges)
        result.methods[key] = Scored(comparison, estimates.labels[key], estimates.about.get(key, {}))


def _say_what_was_seen(result: Evaluation, contender: Contender) -> None:
    videos, method = set(result.tracks.video_id), result.methods[contender.key]
    method.about["trained_on"], warning = contender.warning(result.corpus, videos)
    if warning:
        method.label += " (trained on)"
        result.warnings.append(warning)
    elif contender.run.get("corpus") == result.corpus.identity and videos & set(contender.run["validation_videos"]):
        result.notes.append(
            f"These videos calibrated the bounds of {contender.name} and, for a best.ckpt, chose its epoch."
        )


def evaluate(
    corpus: Corpus,
    checkpoints: Sequence[str],
    baselines: Sequence[str] = (),
    every_video: bool = False,
    skip_faulty: bool = False,
    device: str | None = None,
    rts_as_kalman: bool = False,
) -> Evaluation:
    """Score the checkpoints, the stored priors and the `baselines`, which are tuned on the other videos."""
    contenders = load_contenders(checkpoints, corpus.symmetric, device)
    symmetric = corpus.symmetric = contenders[0].smoother.model.symmetric
    if every_video:
        videos, split = sorted(set(corpus.video_id)), "Every video is scored, as --data.videos all asks."
    else:
        videos, split = held_out_videos(corpus, contenders)
    if corpus.lengths[corpus.rows_of(videos)].sum() > MAX_FRAMES:
        raise InputError(f"{corpus.source}: over {MAX_FRAMES:,} frames to evaluate. List fewer in val_video_ids.json.")
    findings = Findings()
    groups = ["gt", *readable_groups(corpus, rts_as_kalman), *filter(corpus.has, FLOOR_COLUMNS)]
    tracks, rows = corpus.read_sound(corpus.rows_of(videos), groups, findings, skip_faulty)
    _require_scored_frames(tracks, corpus)

    needs_tuning = bool(baselines) or tracks.kalman is None
    training = tuning_sample(corpus, corpus.training_rows(videos)) if needs_tuning else None
    estimates = run_methods(tracks, contenders, baselines, training)
    _require_scored_frames(estimates.tracks, corpus)  # again, as rts may now be the Kalman box
    captions = corpus.text("caption")
    result = Evaluation(corpus, estimates.tracks, [captions[row] for row in rows], symmetric, split)
    _score(result, estimates)

    if any(findings.oddities.values()):
        result.notes.append(findings.summary())
    if corpus.viewpoint.in_map_frame:
        result.notes.append(corpus.viewpoint.value)
    if tracks.kalman is None:
        reason = "As --data.kalman asks," if rts_as_kalman else "The corpus has no kalman_* columns, so"
        result.notes.append(f"{reason} the Kalman box here is rts.")
    if tracks.extrinsics is not None and baselines:
        result.notes.append("The classical baselines work in the world frame, using camera poses that no network sees.")
    for contender in contenders:
        _say_what_was_seen(result, contender)
        if contender.smoother.model.rts is not None:
            result.notes.append(f"The prior of {contender.name} is the rts that it was trained with.")
    return result
