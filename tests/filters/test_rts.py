from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import boxes_of, clean_motion, tracks_of, with_noise
from tests.oracles import e_pose
from trackb.filters import rts
from trackb.filters.baselines import baseline
from trackb.filters.constant_rate import ConstantRate
from trackb.filters.frames import Measurements
from trackb.geometry.boxes import invert_transform, rigid_transform
from trackb.geometry.rotations import angle_between


def textbook_rts(y, precision, dt):
    """The forward and backward recursions for one track, from a very wide prior."""
    eye, (x, P), steps = np.eye(3), (np.zeros(6), 1e7 * np.eye(6)), []
    for z, information, h in zip(y, precision, [0, *dt[1:]]):
        F, Q = np.kron([[1, h], [0, 1]], eye), np.kron([[h**3 / 3, h**2 / 2], [h**2 / 2, h]], eye)
        x, P = prior = F @ x, F @ P @ F.T + Q
        if information.any():
            gain = P[:, :3] @ np.linalg.inv(P[:3, :3] + np.linalg.inv(information))
            x, P = x + gain @ (z - x[:3]), P - gain @ P[:3]
        steps.append((F, *prior, x, P))
    out = [(x, P)]
    for (*_, x, P), (F, x_prior, P_prior, *_) in zip(steps[-2::-1], steps[:0:-1]):
        G = P @ F.T @ np.linalg.inv(P_prior)
        out.append((x + G @ (out[-1][0] - x_prior), P + G @ (out[-1][1] - P_prior) @ G.T))
    return np.array([x[:3] for x, _ in out[::-1]]), np.array([P.diagonal()[:3] for _, P in out[::-1]])


@pytest.mark.parametrize("seed", range(3))
def test_the_banded_solve_is_the_rts_recursion_on_uneven_steps(seed):
    rng = np.random.default_rng(seed)
    y, dt, root = rng.normal(size=(30, 3)), rng.uniform(0.05, 2, 30), rng.normal(size=(30, 3, 3))
    precision = (root @ root.swapaxes(1, 2) + np.eye(3)) * (np.arange(30) % 4 != 2)[:, None, None]
    prior = ConstantRate(torch.tensor(dt), torch.arange(30) % 15 != 0, 0.0)
    means, variances = map(
        np.concatenate, zip(*(textbook_rts(y[x], precision[x], dt[x]) for x in (slice(15), slice(15, 30))))
    )
    np.testing.assert_allclose(prior.smooth_coupled(torch.tensor(y), torch.tensor(precision)), means, atol=1e-5)
    np.testing.assert_allclose(prior.variances(torch.tensor(precision))[2:15], variances[2:15], rtol=1e-3)


def test_rts_averages_widely_over_a_fast_spin_with_outliers():
    truth = clean_motion(300, spin=2.0)
    noisy = with_noise(truth, level=0.1)
    noisy["R"][5::15] = Rotation.random(20, 0).as_matrix()
    R = rts.smooth_rotation(Measurements.of(tracks_of(noisy), symmetric=False), rts.Channel(40, stillness=1e-6))
    assert angle_between(R, boxes_of(truth).R).mean() < 0.03


def test_rts_passes_camera_shake_through():
    world, shake = boxes_of(clean_motion(80, spin=0)), boxes_of(with_noise(clean_motion(80), 1, 0.1))
    camera = rigid_transform(shake.R, shake.center - world.center)
    truth = world.transform(invert_transform(camera))
    tracks = replace(tracks_of(clean_motion(80)), noisy=truth, extrinsics=camera)
    assert e_pose(baseline("rts", None, True)(tracks).boxes, truth).mean() < 0.01
