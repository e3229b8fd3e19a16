import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, tracks_of
from trackb.filters import ukf
from trackb.filters.rivals import difference
from trackb.geometry.rotations import matrix_to_quaternion

FRAMES, RUNS, DENSITY, NOISE = 700, 24, 2.5e-6, 0.02  # time is in frames


def random_motion(attitude, outliers=0.0):
    """Tracks that obey the filter's own model: true values, true rates, and measurements."""
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(DENSITY * np.array([[1 / 3, 1 / 2], [1 / 2, 1]]))
    kicks = rng.normal(size=(FRAMES, RUNS, 3, 2)) @ root.T
    rates = 0.05 * rng.normal(size=(RUNS, 3)) + kicks[..., 1].cumsum(0)
    moves, noise = rates - kicks[..., 1] + kicks[..., 0], NOISE * rng.normal(size=(FRAMES, RUNS, 3))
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
    values, rates, measured = random_motion(attitude, outliers)
    channel = ukf.Channel(span=(NOISE**2 / (misjudged * DENSITY)) ** 0.25)
    result = ukf.run(tracks_of(*[clean_motion(FRAMES)] * RUNS), measured, channel)
    error = torch.cat([difference(result.value, values), rates - result.rate], -1)
    nees = (error * torch.linalg.solve(result.covariance, error)).sum(-1)
    settled = torch.arange(FRAMES * RUNS) % FRAMES >= 400
    assert 5 < nees[settled].mean() < 7.5  # six states
    assert 0.5 < result.density[settled].median() / DENSITY < 2
    assert error[settled, :3].std() < 0.7 * NOISE


def test_a_start_on_an_outlier_is_soon_forgotten():
    values, _, measured = random_motion(attitude=False)
    measured[::FRAMES] += 5
    result = ukf.run(tracks_of(*[clean_motion(FRAMES)] * RUNS), measured, ukf.Channel())
    error = (result.value - values).norm(dim=-1).view(RUNS, FRAMES)
    assert error[:, 10:40].mean() < 1.6 * NOISE  # the input's
