import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import boxes_of, clean_motion, tracks_of, with_noise
from tests.oracles import e_pose
from trackb.filters import one_euro, rts
from trackb.filters.baselines import CAUSAL, METHODS, Baseline, baseline
from trackb.filters.frames import Measurements
from trackb.filters.one_euro_loop import RATE_CUTOFF
from trackb.tracks.checks import checked
from trackb.tracks.tracks import Tracks


@pytest.mark.parametrize("name", METHODS)
def test_every_filter_takes_odd_tracks_and_keeps_them_apart(name):
    long = with_noise(clean_motion(30))
    one_keyframe, blind = long | {"measured_mask": np.arange(30) == 9}, long | {"center": long["center"] * np.nan}
    tracks = checked(tracks_of(clean_motion(1), blind, long, clean_motion(2), one_keyframe))
    boxes = baseline(name, None, True)(tracks).boxes
    assert torch.equal(boxes.to_repr().isfinite().all(-1), tracks.track != 1)
    torch.testing.assert_close(boxes[31:61].to_repr(), baseline(name, None, True)(tracks_of(long)).boxes.to_repr())
    np.testing.assert_allclose(boxes.center[-30:], np.tile(long["center"][9], (30, 1)), atol=1e-6)


def test_one_euro_is_the_published_recursion():
    track, channel = (
        with_noise(clean_motion(25)),
        one_euro.Channel(0.2, 0.7),
    )  # so high that the running mean never rules
    values = np.log(track["dims"])
    expected, rate = [values[0]], 0
    for value in values[1:]:
        rate += (value - expected[-1] - rate) / (1 + 1 / (2 * np.pi * RATE_CUTOFF))
        cutoff = channel.cutoff + channel.beta * np.linalg.norm(rate)
        expected.append(expected[-1] + (value - expected[-1]) / (1 + 1 / (2 * np.pi * cutoff)))
    got = one_euro.smooth_dims(Measurements.of(tracks_of(track), False), channel)
    np.testing.assert_allclose(got.log(), expected, atol=1e-9)


@pytest.mark.parametrize("name", CAUSAL)
def test_causal_filters_do_not_see_the_future(name):
    track = with_noise(clean_motion(50))
    whole, start = (
        baseline(name, None, False)(tracks_of({k: v[:n] for k, v in track.items()})).boxes for n in (50, 30)
    )
    torch.testing.assert_close(whole[:30].to_repr(), start.to_repr())


def test_tuning_helps():
    truth = clean_motion(200, spin=0.05)
    tracks = Tracks.cat([tracks_of(with_noise(truth, seed, 0.2)) for seed in range(2)])
    tracks = replace(tracks, gt=tracks_of(truth, truth).noisy, gt_valid=tracks.measured)
    tuned, default = (baseline("rts", training, True) for training in (tracks.select([0]), None))
    assert tuned.tuned and not default.tuned
    fixed = replace(default, settings=rts.Settings())
    errors = [e_pose(method(tracks.select([1])).boxes, boxes_of(truth)).mean() for method in (tuned, fixed)]
    assert errors[0] < 0.7 * errors[1]


def annotated(seed, level, spin, every=1, outliers=0.0):
    """Six tracks with ground truth, with a keyframe on `every` frame and interpolated boxes between."""
    rng, truth = np.random.default_rng(seed), clean_motion(121, spin=spin)
    many = [with_noise(truth, rng.integers(1e6), level) for _ in range(6)]
    for track in many:
        wrong = rng.random(121) < outliers
        track["center"][wrong] += rng.normal(size=(wrong.sum(), 3))
        track["R"][wrong] = Rotation.from_rotvec(0.4 * rng.normal(size=(121, 3))).as_matrix()[wrong] @ truth["R"][wrong]
        track["measured_mask"] = np.arange(121) % every == 0
    tracks = tracks_of(*many)
    gt, filled = tracks_of(*[truth] * 6).noisy, tracks.fill(tracks.noisy, tracks.measured)
    return replace(tracks, noisy=filled, gt=gt, gt_valid=torch.ones_like(tracks.measured))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    "kind",
    [(1e-4, 3.0, 1, 0), (1e-3, 1.0, 3, 0), (0.05, 0.3, 2, 0), (0.02, 0.1, 1, 0.2)],
    ids=["fast", "sparse", "noisy", "outliers"],
)
def test_no_baseline_loses_to_its_input(name, kind):
    tracks = annotated(0, *kind)
    for training in (None, annotated(1, *kind)):
        error = e_pose(baseline(name, training, False)(tracks).boxes, tracks.gt).mean()
        assert error <= 1.001 * e_pose(tracks.noisy, tracks.gt).mean()


@pytest.mark.parametrize("name", METHODS)
def test_settings_are_restored_from_their_description(name):
    for training in (None, annotated(0, 0.05, 0.3).select([0])):
        method = baseline(name, training, True)
        assert Baseline.restore(name, method.describe()["settings"], True) == method


@pytest.mark.parametrize("name", METHODS)
def test_boxes_on_a_map_are_not_moved_by_the_camera_poses_again(name):
    track = with_noise(clean_motion(40))
    place = np.array([2500.0, -900, 30])
    tracks, poses = tracks_of(track | {"center": track["center"] + place}), torch.eye(4).double().repeat(40, 1, 1)
    poses[:, :3, :3], poses[:, :3, 3] = torch.tensor(Rotation.random(40, 0).as_matrix()), torch.tensor(place)
    boxes = baseline(name, None, False)(replace(tracks, extrinsics=poses)).boxes
    assert (boxes.center - tracks.noisy.center).norm(dim=-1).max() < 0.3
    assert name != "rts" or (boxes.center - tracks.noisy.center).norm(dim=-1).mean() > 0.05  # noise was removed


def test_numba_is_not_imported_until_it_is_used():
    code = "import sys, trackb.filters.baselines; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
