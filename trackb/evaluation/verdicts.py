"""Is one method better than another, worse, or can these videos not tell?"""

import math
import warnings
from typing import Any

import numpy as np
from scipy.stats import DegenerateDataWarning, bootstrap
from torch import Tensor

RESAMPLES = 4000
MIN_VIDEOS = 5  # a bootstrap of fewer says little about other videos
MAX_ROUND_ROBIN = 3  # of more checkpoints, only the first gets a sentence against each other one
_BATCH_CELLS = 1_000_000  # videos times resamples in memory at once
_RIVALS = {"kalman": "the Kalman box", "noisy": "the noisy input"}


def paired_intervals(differences: Tensor, video: Tensor) -> np.ndarray:
    """[K, 2] 95% bootstrap intervals for the means of K per-frame differences [F, K], resampling whole videos."""
    video = video.unique(return_inverse=True)[1]
    frames = video.bincount().numpy()
    if len(frames) < 2:
        return np.full((differences.shape[1], 2), math.nan)
    sums = differences.new_zeros(len(frames), differences.shape[1]).index_add_(0, video, differences).numpy()

    def means(drawn: np.ndarray, axis: int) -> np.ndarray:
        return np.stack([column[drawn].sum(axis) for column in sums.T]) / frames[drawn].sum(axis)

    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):  # a NaN is reported as one
        batch, rng = max(1, _BATCH_CELLS // len(frames)), np.random.default_rng(0)
        result = bootstrap(
            [np.arange(len(frames))], means, n_resamples=RESAMPLES, batch=batch, method="percentile", rng=rng
        )
    return np.stack(result.confidence_interval, -1)


def outcome(low: float, high: float, higher_is_better: bool, videos: int) -> str:
    """Better, worse or undecided, from the interval of a difference."""
    if videos < MIN_VIDEOS or not (low > 0 or high < 0):
        return "undecided"
    return "better" if (low > 0) == higher_is_better else "worse"


def verdict(summary: dict[str, Any], model: str, rival: str) -> str:
    """A model against a rival, in plain words."""
    name, other = summary["about"][model]["label"], _RIVALS.get(rival) or summary["about"][rival]["label"]
    versus = summary["versus"][model][rival]
    if not math.isfinite(versus["E_pose"]["difference"]):
        broken = other if math.isfinite(summary["methods"][model]["E_pose"]) else name
        return f"{broken} gave boxes that are not finite, so it cannot be compared."

    def change(key: str) -> str:
        share = versus[key]["difference"] / max(summary["methods"][rival][key], 1e-12)
        amount = f"{abs(share):.{0 if abs(share) >= 0.01 else 1}%}"
        return f"{amount} {'lower' if share < 0 else 'higher'}" if abs(share) >= 0.0005 else "the same"

    keys = ("E_pose", "E_pose24") if summary["symmetric"] else ("E_pose",)
    pose, box = versus[keys[0]]["verdict"], versus[keys[-1]]["verdict"]
    figures = " and ".join(f"{key} is {change(key)}" for key in keys)
    if pose == box != "undecided":
        return f"{name} is {pose} than {other}: {figures}. That is more than chance."
    if summary["videos"] < MIN_VIDEOS:
        return f"{name} against {other} is undecided: {figures}, but {MIN_VIDEOS} videos are needed to rule out chance."
    if pose == box:
        return f"{name} against {other} is undecided: {figures}, which could be chance."
    said = f"Against {other}, {name} is {box} in E_pose24 ({change('E_pose24')})"
    said += f" and {pose} in E_pose ({change('E_pose')})."
    if pose == "better":
        return f"{said} Its gain is shown only in naming the axes."
    return f"{said} Its loss is in naming the axes." if (pose, box) == ("worse", "better") else said


def pairs(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Each model with each rival, and each two models once."""
    order = list(summary["methods"])
    return [
        (model, rival)
        for model, rivals in summary["versus"].items()
        for rival in rivals
        if rival not in summary["versus"] or order.index(model) < order.index(rival)
    ]


def verdicts(summary: dict[str, Any]) -> list[str]:
    """A sentence for each pair, unless one of the two has trained on these videos."""
    versus = summary["versus"]
    sentences = [
        verdict(summary, model, rival)
        for model, rival in pairs(summary)
        if versus[model][rival]["E_pose"]["verdict"] is not None
        if model == "model" or rival not in versus or len(versus) <= MAX_ROUND_ROBIN
    ]
    return list(dict.fromkeys(sentences))
