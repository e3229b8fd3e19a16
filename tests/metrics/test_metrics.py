import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import RigidTransform, Rotation

from tests.builders import boxes_of, clean_motion, run
from tests.oracles import FLIPS, RELABELLINGS, e_pose, least_angle, random_boxes
from trackb import metrics
from trackb.geometry.boxes import Boxes
from trackb.tracks.tracks import Estimate

SCORER = Path(__file__).parents[3] / "shared" / "bench" / "score.py"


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


def test_the_centers_error_is_divided_by_the_ranges_given():
    truth = random_boxes(9, 0)
    moved = Boxes(truth.center + torch.tensor([0.3, 0, 0.4]).double(), truth.dims, truth.R)
    assert metrics.EPose()(moved, truth, ranges=torch.full((9,), 25.0)) == pytest.approx(0.02)


def near(truth, seed, metres=0.03, radians=0.05):
    rng, count = np.random.default_rng(seed), len(truth)
    turn = torch.from_numpy(Rotation.from_rotvec(radians * rng.normal(size=(count, 3))).as_matrix())
    shift, growth = torch.from_numpy(metres * rng.normal(size=(2, count, 3)))
    return Boxes(truth.center + shift, truth.dims * growth.exp(), turn @ truth.R)


def corners(box):
    return Rotation.from_matrix(box.R).apply(list(product(*zip(-box.dims / 2, box.dims / 2)))) + box.center.numpy()


@pytest.mark.parametrize("offset", [0, 4e6])
def test_add_and_its_area_against_a_tree_search_and_a_sampled_curve(offset):
    truth = random_boxes(60, 0)
    truth = Boxes(truth.center + offset, truth.dims, truth.R)
    boxes = near(truth, 1).relabel(torch.arange(60) * (torch.arange(60) < 24))
    pairs = [(corners(boxes[n]), corners(truth[n])) for n in range(60)]
    add = np.array([np.linalg.norm(a - b, axis=1).mean() for a, b in pairs])
    add_s = np.array([KDTree(a).query(b)[0].mean() for a, b in pairs])
    for mean, area, distances in ((metrics.ADD, metrics.ADDAUC, add), (metrics.ADDS, metrics.ADDSAUC, add_s)):
        assert mean()(boxes, truth) == pytest.approx(distances.mean())
        recall = (distances <= np.linspace(0, 0.1, 5001)[:, None]).mean(1)
        assert area()(boxes, truth) == pytest.approx(np.trapezoid(recall, dx=1 / 5000), abs=1e-4) and recall.any()


def test_recall_needs_both_five_degrees_and_five_centimetres():
    truth = random_boxes(200, 0)
    boxes = near(truth, 1).relabel(torch.arange(200) % 8)
    close = np.linalg.norm(boxes.center - truth.center, axis=1) <= 0.05
    for symmetric, turns in ((True, FLIPS), (False, [np.eye(3)])):
        expected = (close & (np.degrees(least_angle(boxes.R, truth.R, turns)) <= 5)).mean()
        assert metrics.Recall5Deg5Cm(symmetric)(boxes, truth) == pytest.approx(expected) and expected > 0


@pytest.mark.parametrize("symmetric", [True, False])
def test_relative_pose_error_against_rigid_transforms(symmetric):
    truth = boxes_of(clean_motion(30, spin=2))
    boxes = near(truth, 1)
    P, Q = (RigidTransform.from_components(x.center.numpy(), Rotation.from_matrix(x.R)) for x in (boxes, truth))
    error = (Q[:-1].inv() * Q[1:]).inv() * (P[:-1].inv() * P[1:])
    boxes = boxes.relabel(torch.arange(30) % 24) if symmetric else boxes
    millimetres, degrees = 1e3 * np.linalg.norm(error.translation, axis=1), np.degrees(error.rotation.magnitude())
    assert metrics.RelativeTranslationError(symmetric)(boxes, truth) == pytest.approx(millimetres.mean())
    assert metrics.RelativeRotationError(symmetric)(boxes, truth) == pytest.approx(degrees.mean())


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
