import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.builders import boxes_of, clean_motion, run
from tests.oracles import FLIPS, RELABELLINGS, e_pose, random_boxes
from trackb import metrics
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Estimate

SCORER = Path(__file__).parents[2] / "shared" / "bench" / "score.py"


@pytest.mark.parametrize(
    ("metric", "turns"),
    [(metrics.EPose(), FLIPS), (metrics.EPose24(), RELABELLINGS), (metrics.EPose24(symmetric=False), [np.eye(3)])],
)
def test_e_pose_is_a_mean_over_frames_however_they_arrive(metric, turns):
    a, b, mask = random_boxes(90, 0), random_boxes(90, 1), torch.arange(90) % 4 > 0
    for part in (slice(7), slice(7, 90)):
        metric.update(a[part], b[part], mask[part])
    assert metric.compute() == pytest.approx(e_pose(a, b, turns)[mask].mean(), abs=1e-12)


@pytest.mark.parametrize("kind", metrics.ALL_METRICS)
def test_a_nan_counts_unless_it_is_masked(kind):
    a, b = random_boxes(9, 0), random_boxes(9, 1)
    kept = torch.arange(9) != 4
    estimate = Estimate(a.only(kept), torch.ones(9), torch.ones(9))
    assert kind()(estimate, b).isnan()
    assert kind()(estimate, b, kept).isfinite()


def test_motion_metrics_on_a_known_zigzag_with_one_flip():
    truth = boxes_of(clean_motion(11, spin=0))
    truth = Boxes(torch.zeros(11, 3).double() + 5, truth.dims, truth.R)
    zigzag = Boxes(truth.center + torch.tensor([0.001, 0, 0]) * (-1) ** torch.arange(11)[:, None], truth.dims, truth.R)
    zigzag = zigzag.relabel(2 * (torch.arange(11) > 5))
    assert metrics.AccelerationError()(zigzag, truth) == pytest.approx(4)
    assert metrics.CenterJitter()(zigzag, truth) == pytest.approx(4)
    assert metrics.RotationJitter()(zigzag, truth) == pytest.approx(0, abs=1e-9)
    assert metrics.FlipRate()(zigzag, truth) == pytest.approx(0.1)
    assert metrics.FlipRate()(zigzag, truth, follows=torch.arange(11) != 6) == 0


@pytest.mark.skipif(not SCORER.exists(), reason="the independent scorer is not beside the checkout")
def test_figures_agree_with_the_independent_scorer(corpus, trained, tmp_path):
    run("smooth", corpus, "--checkpoint", trained, "--out", tmp_path / "smoothed")
    run("evaluate", "--checkpoint", trained, "--data.path", corpus, "--out", tmp_path / "report", "--baselines")
    ours = json.loads((tmp_path / "report" / "metrics.json").read_text())["methods"]
    printed = subprocess.run(
        [sys.executable, "-B", SCORER, corpus, tmp_path / "smoothed"], capture_output=True, text=True
    )
    keys = "E_pose", "E_pose24", "E_t_rel", "E_q", "E_q24", "dims24", "IoU", "accel_mm", "wobble_deg"
    for method, line in zip(("noisy", "kalman", "model"), printed.stdout.splitlines()[1:], strict=True):
        for key, theirs in zip(keys, line.split()[1:], strict=True):
            assert ours[method][key] == pytest.approx(
                float(theirs), abs=2e-3 if key == "IoU" else 1e-4
            )  # theirs is sampled
