"""Run every method on a corpus's held-out videos, and score each frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackb.corpus.columns import FLOOR_COLUMNS
from trackb.corpus.corpus import ADVICE, Corpus
from trackb.errors import InputError
from trackb.filters.baselines import baseline, tuning_sample, with_kalman
from trackb.metrics import ALL_METRICS, Comparison
from trackb.models.checkpoint import Checkpoint, read_checkpoint, restore_model
from trackb.models.inference import predict
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Estimate, Tracks

MAX_FRAMES = 5_000_000  # the evaluated frames are held in memory together


class Scored:
    """One method's estimate, with every metric at every frame."""

    def __init__(self, label: str, estimate: Estimate, tracks: Tracks, symmetric: bool, about: dict[str, Any]) -> None:
        assert tracks.gt is not None
        self.label, self.estimate, self.about = label, estimate, about
        self.comparison = Comparison(estimate, tracks.gt, tracks.scored, tracks.follows, symmetric)
        self.values = {kind.key: kind.per_frame(self.comparison).double() for kind in ALL_METRICS}
        self.counted: dict[str, Tensor] = {kind.key: getattr(self.comparison, kind.over) for kind in ALL_METRICS}
        self.figures = {}
        for metric in (kind() for kind in ALL_METRICS):
            metric.add(self.values[metric.key], self.counted[metric.key])
            self.figures[metric.key] = float(metric.summarise())


@dataclass
class Evaluation:
    """The evaluated tracks and the methods, by key: noisy, kalman, the baselines, then model, model_2 and so on."""

    corpus: str
    tracks: Tracks
    captions: list[str]
    symmetric: bool
    methods: dict[str, Scored] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        """The keys of the checkpoints."""
        return [key for key in self.methods if key.startswith("model")]


def _held_out(corpus: Corpus, checkpoints: Sequence[Checkpoint]) -> list[str]:
    """The corpus's own validation videos, or else those that every checkpoint trained on it has held out."""
    if stored := corpus.stored_validation_videos():
        return stored
    splits = [set(c["run"]["validation_videos"]) & set(corpus.video_id) for c in checkpoints if "run" in c]
    if not any(splits):
        return corpus.validation_videos()
    if not (common := set.intersection(*filter(None, splits))):
        raise InputError(f"The checkpoints held out no video of {corpus.source} in common. Evaluate them one by one.")
    return sorted(common)


def evaluate(
    corpus: Corpus,
    sources: Sequence[str],
    baselines: Sequence[str] = (),
    every_video: bool = False,
    skip_faulty: bool = False,
    device: str | None = None,
) -> Evaluation:
    """Score the checkpoints in `sources`, the stored priors and the `baselines`, tuned on the other videos."""
    checkpoints = [read_checkpoint(source) for source in sources]
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    models = [restore_model(checkpoint).to(device) for checkpoint in checkpoints]
    symmetric = corpus.symmetric = corpus.symmetric and all(model.symmetric for model in models)
    videos = sorted(set(corpus.video_id)) if every_video else _held_out(corpus, checkpoints)
    rows, findings = corpus.rows_of(videos), Findings()
    if corpus.lengths[rows].sum() > MAX_FRAMES:
        raise InputError(f"{corpus.source}: over {MAX_FRAMES:,} frames to evaluate. List fewer in val_video_ids.json.")
    optional = [
        "kalman",
        "frame_index",
        *FLOOR_COLUMNS,
        *["extrinsics"] * (bool(baselines) or not corpus.has("kalman")),
    ]
    tracks, rows = corpus.read_sound(rows, ["gt", *filter(corpus.has, optional)], findings)
    if not skip_faulty:
        findings.raise_faults(corpus.source, f"{ADVICE} --data.skip_faulty true leaves them out.")
    findings.oddities["faulty tracks, left out"] = len({fault.track for fault in findings.faults})
    if not tracks.scored.any():
        raise InputError(f"{corpus.source}: no held-out frame has both gt_* and kalman_valid. Hold out other videos.")

    names = dict.fromkeys([*["rts"] * (tracks.kalman is None), *baselines])
    training = tuning_sample(corpus, corpus.training_rows(videos)) if names else None
    filters = {name: baseline(name, training, symmetric) for name in names}
    estimates = {name: run(tracks) for name, run in filters.items()}
    notes = [findings.summary()] if any(findings.oddities.values()) else []
    if tracks.kalman is None:
        tracks = with_kalman(tracks, estimates["rts"].boxes)
        notes.append("The corpus has no kalman_* columns, so the Kalman box here is rts.")
    if tracks.extrinsics is not None and baselines:
        notes.append("The classical baselines work in the world frame, using camera poses that a model never sees.")
    captions = corpus.text("caption")
    result = Evaluation(corpus.path.resolve().name, tracks, [captions[row] for row in rows], symmetric, notes=notes)

    def add(key: str, label: str, estimate: Estimate, about: dict[str, Any]) -> None:
        result.methods[key] = Scored(label, estimate, tracks, symmetric, about)

    assert tracks.kalman is not None
    add("noisy", "noisy", Estimate(tracks.noisy), {})
    add("kalman", "kalman", Estimate(tracks.kalman), {})
    for name in dict.fromkeys(baselines):
        about = filters[name].describe()
        remarks = ", ".join(["causal"] * about["causal"] + ["untuned"] * (not about["tuned"]))
        add(name, f"{name} ({remarks})" if remarks else name, estimates[name], about)
    for number, (source, checkpoint, model) in enumerate(zip(sources, checkpoints, models), 1):
        key, path, model.symmetric = "model" if number == 1 else f"model_{number}", Path(source), symmetric
        name = source if source == "shipped" else f"{path.resolve().parent.name}/{path.name}"
        about = {"checkpoint": name, "prior": model.prior, "parameters": sum(p.numel() for p in model.parameters())}
        add(key, f"{key} ({name})" if len(models) > 1 else key, predict(model, tracks), about)
        if checkpoint.get("run", {}).get("corpus") == corpus.identity:
            trained_on = np.setdiff1d(videos, checkpoint["run"]["validation_videos"])
            notes.append(
                f"{key} may have trained on {len(trained_on):,} of these videos, so its figures are too kind."
                if len(trained_on)
                else f"These videos calibrated the bounds of {key} and, for a best.ckpt, chose its epoch."
            )
    return result
