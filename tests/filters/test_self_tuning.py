from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, tracks_of
from trackb.filters.baselines import baseline
from trackb.filters.likelihood import innovations

FRAMES = 150
K, X, Y = np.arange(FRAMES)[:, None], np.array([1.0, 0, 0]), np.array([0, 1.0, 0])
REST = np.zeros((FRAMES, 3))
MOTIONS = {  # positions and rotation vectors of a box about 0.7 m across
    "still": (REST, REST),
    "dash": (0.4 * np.clip(K - 60, 0, 7) * X, REST),
    "knock": (0.8 * np.exp(-(((K - 70) / 2.5) ** 2)) * X, REST),
    "bounce": (2 * np.abs(np.sin(K / 7)) * Y, REST),
    "sway": (np.sin(K / 9 + [0, 1, 2]), 0.6 * np.sin(K / 6) * Y),
    "flutter": (REST, 0.4 * np.sin(1.2 * K) * Y),
    "spin": (REST, 1.0 * K * Y),
    "whirl": (REST, 2.2 * K * Y),
}


def errors(path, turns, metres, radians, spoil=0.0, with_camera=False, measured=True):
    """[2, FRAMES, 2]: the input's and the output's errors, in position and in rotation."""
    rng, R = np.random.default_rng(0), Rotation.from_rotvec(turns)
    path = path + np.array([0, 0, 5])
    center = path + metres * rng.normal(size=REST.shape) + spoil
    noisy = (Rotation.from_rotvec(radians * rng.normal(size=REST.shape)) * R).as_matrix()
    tracks = tracks_of(
        clean_motion(FRAMES) | {"center": center, "R": noisy, "measured_mask": np.full(FRAMES, measured)}
    )
    tracks = replace(tracks, noisy=tracks.fill(tracks.noisy, tracks.measured))
    if with_camera:
        tracks = replace(tracks, extrinsics=torch.eye(4).expand(FRAMES, 4, 4))
    both = tracks.noisy, baseline("rts", None, False)(tracks).boxes
    angles = [(Rotation.from_matrix(boxes.R.numpy()) * R.inv()).magnitude() for boxes in both]
    return np.stack([[np.linalg.norm(boxes.center.numpy() - path, axis=1) for boxes in both], angles], -1)


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize("with_camera", [False, True])
def test_a_clean_track_stays_where_it_is_and_a_noisy_one_gets_no_worse(motion, with_camera):
    assert errors(*MOTIONS[motion], 0, 0, with_camera=with_camera)[1].max() < 0.01
    for level in (0.001, 0.02):
        before, after = np.sqrt((errors(*MOTIONS[motion], level, level, with_camera=with_camera) ** 2).mean(1))
        assert (after < 1.1 * before + 0.001).all()


def test_noise_on_smooth_motion_is_removed():
    before, after = errors(*MOTIONS["sway"], 0.03, 0.03).mean(1)
    assert (after < 0.55 * before).all()


def test_shake_is_kept_while_noise_in_depth_is_removed():
    shake = 0.02 * np.random.default_rng(1).normal(size=REST.shape).cumsum(0) * [1, 1, 0]
    before, after = errors(shake, REST, np.array([0.001, 0.001, 0.05]), 0)[..., 0].mean(1)
    assert after < 0.4 * before
    before, after = errors(shake, REST, 0.001, 0)[..., 0].mean(1)
    assert after < 1.05 * before


@pytest.mark.parametrize("size", [1.0, 15_000.0])
@pytest.mark.parametrize("wrong", [[0], [40, 90], [70, 71, 72, 73, 74], [FRAMES - 1]])
def test_outliers_of_any_size_are_dropped(size, wrong):
    after = errors(*MOTIONS["sway"], 0.01, 0.01, spoil=size * np.isin(K, wrong) * [1, -2, 2])[1, :, 0]
    assert after.mean() < 0.015 and after.max() < 0.1


def test_gaps_are_bridged_along_the_curve():
    before, after = errors(*MOTIONS["sway"], 0, 0, measured=K[:, 0] % 4 == 0)[:, 8:-8].mean(1)
    assert (after < 0.3 * before).all()


def test_camera_poses_let_a_still_box_outvote_slow_errors_and_a_wrong_object():
    spoil = 0.04 * np.sin(K / 8 + [0, 2, 4]) + 2.0 * ((K > 50) & (K < 75))
    alone, with_camera = (errors(REST, REST, 0.02, 0.02, spoil, camera)[1, :, 0].mean() for camera in (False, True))
    assert with_camera < 0.03 < alone


def test_the_likelihood_is_that_of_the_joint_gaussian():
    rng, density, level, memory = np.random.default_rng(0), np.array([0.01, 3.0]), 0.7, 4.0
    dt, y, weight = np.r_[0, rng.uniform(0.3, 3, 19)], rng.normal(size=(20, 3)), rng.uniform(0.1, 1, 20)
    logs, squares = innovations(np.array([20]), dt, y, weight, density, level, memory)
    t = dt.cumsum()
    early, late = np.minimum.outer(t, t), np.maximum.outer(t, t)
    contrasts = np.linalg.svd(np.c_[np.ones(20), t])[0][:, 2:]  # blind to the unknown start and first rate
    expected = []
    for n, q in enumerate(density):
        covariance = (
            q * early**2 * (3 * late - early) / 6 + level * np.exp((early - late) / memory) + np.diag(1 / weight)
        )
        covariance, seen = contrasts.T @ covariance @ contrasts, contrasts.T @ y
        np.testing.assert_allclose(squares[0, :, n], (seen * np.linalg.solve(covariance, seen)).sum(0), rtol=1e-5)
        expected.append(np.linalg.slogdet(covariance)[1])
    np.testing.assert_allclose(np.diff(logs[0]), np.diff(expected), atol=1e-5)
