from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import boxes_of, clean_motion, tracks_of, with_noise
from tests.oracles import e_pose
from trackb.filters import one_euro, rts, ukf
from trackb.filters.baselines import METHODS, baseline
from trackb.filters.constant_rate import ConstantRate
from trackb.filters.frames import Measurements
from trackb.geometry.boxes import invert_transform, rigid_transform
from trackb.geometry.rotations import angle_between, matrix_to_quaternion
from trackb.tracks.checks import checked
from trackb.tracks.tracks import Tracks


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
    track, channel = with_noise(clean_motion(25)), one_euro.Channel(0.05, 0.7)
    values = np.log(track["dims"])
    expected, rate = [values[0]], 0
    for value in values[1:]:
        rate += (value - expected[-1] - rate) / (1 + 1 / (2 * np.pi * one_euro.RATE_CUTOFF))
        cutoff = channel.cutoff + channel.beta * np.linalg.norm(rate)
        expected.append(expected[-1] + (value - expected[-1]) / (1 + 1 / (2 * np.pi * cutoff)))
    got = one_euro.smooth_dims(Measurements.of(tracks_of(track), False), channel)
    np.testing.assert_allclose(got.log(), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["one_euro", "ukf"])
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


FRAMES, RUNS, STEP, DENSITY, NOISE = 700, 24, 5.0, 2e-8, 0.02


def random_motion(attitude, outliers=0.0):
    """Tracks that obey the filter's own model: true values, true rates, and measurements."""
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(DENSITY * np.array([[STEP**3 / 3, STEP**2 / 2], [STEP**2 / 2, STEP]]))
    kicks = rng.normal(size=(FRAMES, RUNS, 3, 2)) @ root.T
    rates = 0.01 * rng.normal(size=(RUNS, 3)) + kicks[..., 1].cumsum(0)
    moves, noise = STEP * (rates - kicks[..., 1]) + kicks[..., 0], NOISE * rng.normal(size=(FRAMES, RUNS, 3))
    noise[20:] += rng.normal(size=noise[20:].shape) * (rng.random((FRAMES - 20, RUNS, 1)) < outliers)

    def flat(x):
        return torch.from_numpy(np.array(x).swapaxes(0, 1).reshape(FRAMES * RUNS, *np.shape(x)[2:]))

    if not attitude:
        return flat(moves.cumsum(0)), flat(rates), flat(moves.cumsum(0) + noise)
    poses = [Rotation.identity(RUNS)]
    for move in moves[1:]:
        poses.append(Rotation.from_rotvec(move) * poses[-1])
    measured = [(Rotation.from_rotvec(error) * pose).as_matrix() for error, pose in zip(noise, poses)]
    return (
        matrix_to_quaternion(flat([pose.as_matrix() for pose in poses])),
        flat(rates),
        matrix_to_quaternion(flat(measured)),
    )


@pytest.mark.parametrize("attitude", [False, True])
@pytest.mark.parametrize(("misjudged", "outliers"), [(1, 0), (100, 0), (0.01, 0), (1, 0.05)])
def test_the_ukf_is_consistent_even_from_a_poor_first_q(attitude, misjudged, outliers):
    space, (values, rates, measured) = ukf.ATTITUDE if attitude else ukf.POSITION, random_motion(attitude, outliers)
    tracks, count = tracks_of(*[clean_motion(FRAMES, 1 / STEP)] * RUNS), FRAMES * RUNS
    noise = NOISE**2 * torch.eye(3, dtype=torch.float64).expand(count, 3, 3)
    result = ukf.run(space, tracks, measured, noise, torch.full((count,), misjudged * DENSITY, dtype=torch.float64))
    error = torch.cat([space.difference(values, result.value), rates - result.rate], -1)
    nees = (error * torch.linalg.solve(result.covariance, error)).sum(-1)
    settled = torch.arange(count) % FRAMES >= 400
    assert 5 < nees[settled].mean() < 7.5  # six states
    assert 0.5 < result.density[settled].median() / DENSITY < 2
    assert error[settled, :3].std() < 0.7 * NOISE
