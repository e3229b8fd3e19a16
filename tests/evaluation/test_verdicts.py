import math

import numpy as np
import pytest
import torch

from trackb.evaluation.verdicts import outcome, paired_intervals, verdict


def test_an_interval_has_the_width_that_theory_gives_for_clustered_frames():
    rng = np.random.default_rng(0)
    video = np.repeat(np.arange(200), rng.integers(5, 60, 200))
    difference = rng.normal(size=200)[video] + rng.normal(size=len(video))
    error = np.linalg.norm(np.bincount(video, difference - difference.mean())) / len(video)  # the sandwich estimate
    columns = torch.tensor(np.c_[difference, 0 * difference, np.nan * difference])
    noisy, constant, broken = paired_intervals(columns, torch.tensor(video))
    np.testing.assert_allclose(noisy, difference.mean() + 1.96 * error * np.array([-1, 1]), atol=0.15 * error)
    assert not constant.any() and np.isnan(broken).all()


@pytest.mark.parametrize(
    ("pose", "box", "videos", "words"),
    [
        (-0.5, -0.2, 9, "mine is better than rts: E_pose is 50% lower and E_pose24 is 20% lower. That is more than"),
        (0.5, 0.2, 9, "mine is worse than rts: E_pose is 50% higher and E_pose24 is 20% higher. That is more than"),
        (-0.5, -0.01, 9, "undecided in E_pose24 (1% lower) and better in E_pose (50% lower). Its gain is shown only"),
        (0.5, -0.01, 9, "undecided in E_pose24 (1% lower) and worse in E_pose (50% higher)."),
        (-0.5, 0.2, 9, "worse in E_pose24 (20% higher) and better in E_pose"),
        (-0.05, 0.05, 9, "undecided: E_pose is 5% lower and E_pose24 is 5% higher, which could be chance"),
        (-0.5, -0.2, 4, "undecided: E_pose is 50% lower and E_pose24 is 20% lower, but 5 videos are needed"),
        (math.nan, math.nan, 9, "mine gave boxes that are not finite"),
    ],
)
def test_the_verdict_is_better_worse_or_undecided(pose, box, videos, words):
    differences = {"E_pose": pose, "E_pose24": box}
    versus = {k: {"difference": x, "verdict": outcome(x - 0.1, x + 0.1, False, videos)} for k, x in differences.items()}
    summary = {
        "about": {"model": {"label": "mine"}, "rts": {"label": "rts"}},
        "methods": {"model": {k: 1 + x for k, x in differences.items()}, "rts": dict.fromkeys(differences, 1)},
        "versus": {"model": {"rts": versus}},
        "videos": videos,
        "symmetric": True,
    }
    assert words in verdict(summary, "model", "rts")


def test_a_higher_iou_is_better():
    assert [outcome(*interval, True, 9) for interval in ((1, 2), (-2, -1), (0, 0))] == ["better", "worse", "undecided"]
