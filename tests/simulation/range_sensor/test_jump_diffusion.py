import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm

from benchmarks.detection import draw_trial, pose_errors
from tests.builders import run
from trackb.corpus.corpus import Corpus
from trackb.geometry.boxes import Boxes
from trackb.geometry.iou import box_iou
from trackb.simulation.corpora import simulate
from trackb.simulation.range_sensor import RangeSensor, cramer_rao, detected
from trackb.simulation.range_sensor.jump_diffusion import Chain, detect, settle
from trackb.simulation.range_sensor.likelihood import assess, diffuse, gains, rest_of, trace, view_of
from trackb.simulation.range_sensor.site import (
    CLASSES,
    DIMS,
    EMPTY,
    MEAN_WARMTH,
    WARMTH_MODES,
    Layout,
    Site,
    draw_warmth,
)
from trackb.simulation.signals import Random

CAR, VAN, TRUCK, WALKER, BICYCLE = (CLASSES.index(name) for name in ("car", "van", "truck", "walker", "bicycle"))
BLURRY = RangeSensor(rows=5, columns=10, pitch=0.03, cnr_db=6.0, anomalies=0.3)


def layout_of(*boxes):
    return Layout(np.array([box[0] for box in boxes]), np.array([box[1:] for box in boxes], float))


def photograph(site, layout, seed=0):
    random = Random(seed)
    return site.photograph(random, site.boxes(layout), draw_warmth(random, layout.classes))


def log_likelihood(site, images, layout):
    """Over whole images, with each box's thermal pixels as one dense Gaussian."""
    sensor, boxes = site.sensor, site.boxes(layout)
    clean = sensor.render(site.rays, *boxes)
    returns = norm.pdf(images.ranges, clean, sensor.deviation(torch.tensor(images.ranges).clamp_min(1)))
    total = np.log((1 - sensor.anomalies) * returns + sensor.anomalies / sensor.max_range).sum()
    bare = np.ones(len(clean), bool)
    for box, kind in zip(boxes, layout.classes):
        own = ((sensor.render(site.rays, box) == clean) & (clean < sensor.render(site.rays))).numpy()
        face = ((site.rays[own] * clean[own, None] - box.center) @ box.R / box.dims).abs().argmax(-1).numpy()
        covariance = WARMTH_MODES[:, face].T @ WARMTH_MODES[:, face] + site.thermal_noise**2 * np.eye(len(face))
        total += multivariate_normal.logpdf(images.thermal[own], MEAN_WARMTH[kind, face], covariance)
        bare &= ~own
    return total + norm.logpdf(images.thermal[bare], 0, site.thermal_noise).sum()


@pytest.mark.parametrize("height", [4.0, 1.8])
def test_a_gain_is_the_difference_of_two_whole_likelihoods(height):
    site = Site(replace(Site.sensor, height=height))
    truth = layout_of((VAN, 0, 33, 0.5), (CAR, 1.5, 27, 2.2), (WALKER, -0.3, 24, 1.0))
    images, guess = photograph(site, truth), Layout(truth.classes, truth.poses + 0.05)
    view = view_of(site, images)
    for box in range(3):  # each hides another or is hidden
        kind, pose, others = guess.take(box)
        expected = log_likelihood(site, images, guess) - log_likelihood(site, images, others)
        assert assess(view, rest_of(view, others), kind, pose)[0] == pytest.approx(expected, abs=1e-3)
        pixels, _, _, slopes = trace(view, view.ground, kind, pose)
        exact = site.sensor.linearise(site.rays[pixels], torch.tensor(pose), torch.tensor(DIMS[kind]))[1]
        np.testing.assert_allclose(slopes, exact, atol=1e-7)


@pytest.mark.parametrize("weight", [0.0, 0.4])
def test_diffusion_samples_what_a_grid_integrates(weight):
    site = Site(BLURRY, across=(-0.6, 0.6), along=(29.4, 30.6))
    view = view_of(site, photograph(site, layout_of((CAR, 0, 30, 0.7))))
    rest, cells = rest_of(view, EMPTY), (np.arange(24) + 0.5) / 24
    grid = np.stack(np.meshgrid(*(low + (high - low) * cells for low, high in site.limits.T)), -1).reshape(-1, 3)
    path = diffuse(Random(0), view, rest, CAR, np.array([0, 30, 0.7]), 200_000, weight)[0]
    path[:, 2] %= math.pi
    mass = np.exp(weight * gains(view, rest, np.full(len(grid), CAR), grid))
    for axis, limits in enumerate(site.limits.T):
        expected = np.histogram(grid[:, axis], 6, limits, weights=mass / mass.sum())[0]
        np.testing.assert_allclose(np.histogram(path[:, axis], 6, limits)[0] / len(path), expected, atol=0.025)


def prior_by_rejection(site, random, draws):
    """Poisson layouts, less those in which the general 3D IoU finds an overlap."""
    layouts = []
    for count in random.rng.poisson(site.mean_count, draws):
        layouts.append(
            Layout(random.rng.integers(len(CLASSES), size=count), random.rng.uniform(*site.limits, (count, 3)))
        )
    classes, poses = (np.concatenate(column) for column in zip(*layouts))
    placed = site.sensor.place(torch.tensor(poses), torch.ones(3).double())
    boxes = Boxes(placed.center, torch.tensor(DIMS[classes]), placed.R)
    owner = np.repeat(np.arange(draws), [len(layout.classes) for layout in layouts])
    pairs = np.concatenate([np.argwhere(owner[gap:] == owner[:-gap]) + np.array([0, gap]) for gap in range(1, 10)])
    crowded = set(owner[pairs[box_iou(boxes[pairs[:, 0]], boxes[pairs[:, 1]]).numpy() > 1e-6, 0]])
    return [layout for k, layout in enumerate(layouts) if k not in crowded]


def test_with_the_likelihood_off_the_chain_samples_its_prior_though_its_proposals_follow_the_image():
    site, seen = Site(BLURRY, across=(-1.5, 1.5), along=(28.5, 31.5), mean_count=2.0), np.array([0, 30, 0.7])
    chain, visited = Chain(Random(0), site, photograph(site, layout_of((VAN, *seen))), weight=0.0), []
    assert chain.layout.classes.tolist() == [VAN] and len(chain.candidates.classes) > 10
    for step in range(30_000):
        chain.jump()
        if step % 5 == 0:
            chain.diffuse()
        visited.append(chain.layout)

    def shares(layouts):
        counts = np.array([min(len(layout.classes), 2) for layout in layouts])
        classes, poses = (np.concatenate(column) for column in zip(*layouts))
        near = (np.abs(poses - seen)[:, :2] < 0.8).all(1) & (np.abs(np.sin(poses - seen)[:, 2]) < 0.5)
        proposed = near & (classes == VAN)
        return np.bincount(counts) / len(counts), np.bincount(classes) / len(classes), proposed.mean()

    tolerances = (0.05, 0.05, 0.005)  # each about 3.5 times the spread between seeds
    prior = prior_by_rejection(site, Random(1), 20_000)
    for sampled, expected, tolerance in zip(shares(visited), shares(prior), tolerances):
        np.testing.assert_allclose(sampled, expected, atol=tolerance)


def test_counts_classes_and_poses_are_found_among_partly_hidden_boxes():
    site = Site()
    trials = [draw_trial(Random(5, k), site, k % 5, 0.25) for k in range(10)]
    found = [detect(Random(k), site, trial.images) for k, trial in enumerate(trials)]
    errors = [pose_errors(trial.truth, layout) for trial, layout in zip(trials, found)]
    assert sum(trial.shown.min(initial=1) < 0.9 for trial in trials) >= 2
    assert sum(len(e) == len(layout.classes) and np.isfinite(e).all() for e, layout in zip(errors, found)) >= 9
    ratio = np.abs(np.concatenate(errors) / np.concatenate([trial.bounds for trial in trials]))
    assert (ratio[ratio > 0] < 2).mean() > 0.85


@pytest.mark.parametrize("pose", [(-0.19, 25.04, 2.85), (1.34, 32.24, 1.305)], ids=["end edge-on", "side grazing"])
def test_a_truck_is_one_box_at_its_bound_though_a_face_barely_shows(pose):
    site, truth = Site(), layout_of((TRUCK, *pose))
    bound = cramer_rao(site.sensor.information(torch.tensor(pose).double(), torch.tensor(DIMS[TRUCK]), rays=site.rays))
    for seed in range(3):
        found = detect(Random(seed), site, photograph(site, truth, seed))
        assert found.classes.tolist() == [TRUCK]
        assert (np.abs(pose_errors(truth, found)) < 4 * bound[0].numpy()).all()


def test_settling_leaves_a_wrong_quarter_turn_that_the_images_rule_out():
    site, truth = Site(), layout_of((WALKER, 1, 22.5, 0.5))
    turned = Layout(truth.classes, truth.poses + np.array([0, 0, math.pi / 2]))
    settled = settle(Random(0), view_of(site, photograph(site, truth)), turned)
    assert np.abs(pose_errors(truth, settled)).max() < 0.2


def test_warmth_tells_a_walker_from_a_bicycle_seen_end_on():
    site = Site(replace(Site.sensor, columns=16, cnr_db=10.0), across=(-1, 1), along=(35, 37))
    boxes = site.boxes(layout_of((WALKER, 0, 36, math.pi / 2)))
    for kind in (WALKER, BICYCLE):  # the range image is the same
        images = site.photograph(Random(0), boxes, MEAN_WARMTH[[kind]])
        assert detect(Random(0), site, images).classes.tolist() == [kind]


def test_the_detector_makes_a_seeded_corpus_that_commands_accept(tmp_path, monkeypatch):
    monkeypatch.setattr(detected, "FRAMES", 4)
    run("simulate", "ranged", "--detector=jump-diffusion", "--videos=2", "--out", tmp_path / "c")
    run("check", tmp_path / "c")
    tracks = Corpus(tmp_path / "c").read(groups=["gt", "kalman"])
    torch.testing.assert_close(tracks.noisy.center, simulate("detected", 0, range(2)).noisy.center)
    assert 0.01 < (tracks.noisy.center - tracks.gt.center)[tracks.measured].norm(dim=-1).median() < 0.5
    assert np.isin(tracks.noisy.dims[tracks.measured].numpy(), DIMS.astype(np.float32)).all()
    with pytest.raises(SystemExit):
        run("simulate", "indoor", "--detector=jump-diffusion", "--out", tmp_path / "d")
