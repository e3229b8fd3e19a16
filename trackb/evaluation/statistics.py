"""Everything in metrics.json: means, tails, paired intervals, and where the error lies."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackb.corpus.columns import FLOOR_COLUMNS
from trackb.evaluation.methods import Evaluation, Scored
from trackb.evaluation.subject import describe_corpus
from trackb.evaluation.verdicts import outcome, paired_intervals
from trackb.geometry.rotations import quaternion_to_rotvec, rotate
from trackb.metrics import COVERAGE
from trackb.tracks.tracks import Tracks

FORMAT_VERSION = 1
HEADLINE = ("E_pose", "E_pose24", "IoU")
TAILED = ("E_pose", "E_pose24", "E_t", "E_q", "E_q24", "dims24", "IoU", "accel_mm")
MAX_CATEGORIES, FOLDS = 20, 10


def _versus(evaluation: Evaluation, model: str, videos: int) -> dict[str, Any]:
    """A model against the other models, the Kalman box, rts and the input."""
    tracks, methods, frames = evaluation.tracks, evaluation.methods, evaluation.tracks.scored
    rivals = [name for name in (*evaluation.models, "kalman", "rts", "noisy") if name in methods and name != model]
    cells, ours = [(rival, key) for rival in rivals for key in HEADLINE], methods[model]
    differences = torch.stack([(ours.values[key] - methods[rival].values[key])[frames] for rival, key in cells], 1)
    intervals = paired_intervals(differences, tracks.video[tracks.track][frames]).tolist()
    result: dict[str, Any] = {rival: {} for rival in rivals}
    for (rival, key), (low, high) in zip(cells, intervals):
        seen = ours.about["trained_on"] or methods[rival].about.get("trained_on")
        result[rival][key] = {
            "difference": ours.figures[key] - methods[rival].figures[key],
            "low": low,
            "high": high,
            "verdict": None if seen else outcome(low, high, key == "IoU", videos),
        }
    return result


def _means(methods: dict[str, Scored], frames: Tensor) -> dict[str, Any]:
    scores = {name: {key: float(x.values[key][frames].mean()) for key in HEADLINE} for name, x in methods.items()}
    return {"frames": int(frames.sum()), "methods": scores}


def track_means(tracks: Tracks, values: Tensor, counted: Tensor) -> Tensor:
    """[N, ...] means over each track's counted frames; NaN where it has none."""
    counted = counted.view(-1, *[1] * (values.ndim - 1))
    return tracks.sum(values.where(counted, 0)) / tracks.sum(counted.double())


def _tertiles(values: Tensor, frames: Tensor, unit: str) -> dict[str, Tensor]:
    edges = np.unique(np.quantile(values[frames].numpy(), [1 / 3, 2 / 3], method="lower"))
    group = torch.from_numpy(np.searchsorted(edges, values.numpy()))
    groups = [members for number in range(3) if (members := (group == number) & frames).any()]
    return {f"{values[x].min():.3g} to {values[x].max():.3g}{unit}": x for x in groups}


def _groupings(evaluation: Evaluation) -> dict[str, dict[str, Tensor]]:
    tracks, frames = evaluation.tracks, evaluation.tracks.scored
    assert tracks.gt is not None
    common = [name for name, _ in Counter(tracks.category).most_common(MAX_CATEGORIES)]
    place = torch.tensor([common.index(name) if name in common else -1 for name in tracks.category])[tracks.track]
    nearest = torch.stack(
        [(tracks.seconds[side] - tracks.seconds).abs() for side in tracks.neighbours(tracks.measured)]
    )
    gap = (nearest.amin(0) / tracks.step_seconds[tracks.track]).round()
    prior_error = track_means(tracks, evaluation.methods["noisy"].values["E_pose24"], frames)
    gaps = {"0": (0, 0), "1": (1, 1), "2 to 3": (2, 3), "4 to 9": (4, 9), "10 or more": (10, math.inf)}
    return {
        "category": {name or "(none)": place == n for n, name in enumerate(common)} | {"(all others)": place < 0},
        "range": _tertiles(evaluation.methods["noisy"].comparison.ranges, frames, " m"),
        "size": _tertiles(tracks.gt.dims.amax(-1), frames, " m"),
        "track length": _tertiles(tracks.lengths[tracks.track].double(), frames, " frames"),
        "frame kind": {"keyframe": tracks.measured, "filled": ~tracks.measured},
        "frames to the nearest keyframe": {name: (gap >= low) & (gap <= high) for name, (low, high) in gaps.items()},
        "the noisy track's E_pose24": _tertiles(prior_error[tracks.track], frames, ""),
    }


def _rms(values: Tensor, frames: Tensor) -> float:
    return float(values[frames].square().sum().div(frames.sum()).sqrt())


def _bias_and_variation(tracks: Tracks, method: Scored) -> dict[str, Any]:
    """RMS error, split into each track's mean and the rest; their squares add up to the whole."""
    c, frames, result = method.comparison, tracks.scored, {}
    errors = {
        "center_rel": c.offset / c.ranges[:, None],
        "angle_deg": rotate(c.true_boxes.R.mT, quaternion_to_rotvec(c.turn)).rad2deg(),
    }
    for name, error in errors.items():
        bias = track_means(tracks, error, frames)[tracks.track]
        result[name] = {"bias": _rms(bias, frames), "varying": _rms(error - bias, frames)}
    return result


def _held_out_coverage(tracks: Tracks, method: Scored) -> dict[str, float]:
    """Coverage when each video's bounds are scaled on other videos: what to expect on new footage."""
    c, frames, result = method.comparison, tracks.scored, {}
    fold = (tracks.video[tracks.track] % FOLDS)[frames].numpy()
    for name, error, bound in (
        ("center", c.distance, c.estimate.center_bound),
        ("angle", c.angle24, c.estimate.angle_bound),
    ):
        if bound is not None and len(set(fold)) > 1:
            ratio = (error / bound)[frames].numpy()
            hits = sum((ratio[fold == k] <= np.quantile(ratio[fold != k], COVERAGE)).sum() for k in set(fold))
            result[name] = float(hits / len(ratio))
    return result


def _floor(evaluation: Evaluation) -> dict[str, Any] | None:
    tracks = evaluation.tracks
    if not set(FLOOR_COLUMNS) <= set(tracks.extras):
        return None
    errors = {"bound": [tracks.extras[name] for name in FLOOR_COLUMNS]}
    errors |= {name: [x.comparison.distance, x.comparison.angle24] for name, x in evaluation.methods.items()}
    frames, (least_center, least_angle) = tracks.scored, errors["bound"]
    # Ratios are taken frame by frame. A ratio of totals would be decided by a few long gaps.
    return {
        name: {
            "center_m": _rms(center, frames),
            "angle_deg": math.degrees(_rms(angle, frames)),
            "center_ratio": _rms(center / least_center, frames),
            "angle_ratio": _rms(angle / least_angle, frames),
        }
        for name, (center, angle) in errors.items()
    }


def _tails(method: Scored) -> dict[str, Any]:
    def quantiles(key: str) -> dict[str, float]:
        values = method.values[key][method.counted[key]].numpy()
        levels = {"median": 0.5, "p10": 0.1, "p1": 0.01} if key == "IoU" else {"median": 0.5, "p90": 0.9, "p99": 0.99}
        return dict(zip(levels, np.quantile(values if len(values) else math.nan, list(levels.values())).tolist()))

    return {key: quantiles(key) for key in TAILED}


def summarise(evaluation: Evaluation) -> dict[str, Any]:
    """The content of metrics.json. docs/evaluation.md describes it."""
    tracks, methods, frames = evaluation.tracks, evaluation.methods, evaluation.tracks.scored
    late = torch.arange(tracks.frames) - tracks.starts[tracks.track] >= tracks.lengths[tracks.track] // 2
    videos = len(tracks.video[tracks.any(frames)].unique())
    return {
        "format_version": FORMAT_VERSION,
        "warnings": evaluation.warnings,
        **describe_corpus(evaluation.corpus),
        "split": evaluation.split,
        "range": evaluation.corpus.viewpoint.value,
        "symmetric": evaluation.symmetric,
        "videos": videos,
        "tracks": int(tracks.any(frames).sum()),
        "frames": int(frames.sum()),
        "notes": evaluation.warnings + evaluation.notes,
        "methods": {name: method.figures for name, method in methods.items()},
        "about": {name: {"label": method.label} | method.about for name, method in methods.items()},
        "tails": {name: _tails(method) for name, method in methods.items()},
        "versus": {model: _versus(evaluation, model, videos) for model in evaluation.models},
        "outside_kalman": _means(
            {name: x for name, x in methods.items() if name != "kalman"}, tracks.annotated & ~frames
        ),
        "steady_state": _means(methods, frames & late),
        "breakdowns": {
            title: {
                name: _means(methods, members & frames) for name, members in groups.items() if (members & frames).any()
            }
            for title, groups in _groupings(evaluation).items()
        },
        "bias": {name: _bias_and_variation(tracks, method) for name, method in methods.items()},
        "held_out_coverage": {name: _held_out_coverage(tracks, methods[name]) for name in evaluation.models},
        "floor": _floor(evaluation),
    }
