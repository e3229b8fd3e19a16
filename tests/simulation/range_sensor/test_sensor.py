import math

import numpy as np
import pytest
import torch

from tests.builders import run
from trackb.simulation.range_sensor import RangeSensor, cramer_rao, ranged
from trackb.simulation.signals import Random, vector

CAR = vector(4.2, 1.5, 1.8)


def test_rendering_meets_the_box_the_ground_or_the_nearer_box():
    sensor = RangeSensor(height=1.0)
    car, wall = sensor.place(vector(0, 20, 0), CAR), sensor.place(vector(0, 10, 0), CAR)
    rays = torch.nn.functional.normalize(torch.stack([vector(0, 0, 1), vector(0, 1, 1), vector(0, -1, 1)]), dim=-1)
    assert sensor.render(rays, car).tolist() == pytest.approx([19.1, 2**0.5, sensor.max_range])
    assert sensor.render(rays, car, wall)[0] == pytest.approx(9.1)
    torch.testing.assert_close(
        sensor.point_cloud(rays, sensor.render(rays, car)), torch.stack([vector(0, 0, 19.1), vector(0, 1, 1)])
    )


def test_derivatives_match_finite_differences():
    sensor, pose = RangeSensor(), vector(2, 30, 0.6)
    rays = sensor.rays(sensor.place(pose, CAR).center)
    ahead, behind = (
        sensor.render(rays, sensor.place(pose + side * torch.eye(3).double(), CAR)) for side in (1e-7, -1e-7)
    )
    torch.testing.assert_close(sensor.linearise(rays, pose, CAR)[1], (ahead - behind).T / 2e-7, atol=1e-5, rtol=0)


def test_the_bound_grows_with_range_jointness_and_occlusion_and_can_be_unbounded():
    sensor = RangeSensor()
    joint, alone = cramer_rao(
        sensor.information(torch.stack([vector(0, 25, 0.6), vector(0, 50, 0.6), vector(0, 25, 0)]), CAR)
    )
    assert (joint[1] > 2 * joint[0]).all() and (joint >= alone * (1 - 1e-9)).all()
    assert joint[2, 0] == math.inf and joint[2, 1:].isfinite().all()  # side-on, it can slide along itself
    hidden = cramer_rao(sensor.information(vector(0, 25, 0.6), CAR, sensor.place(vector(1, 20, 0), vector(2, 3, 1))))[0]
    assert (hidden > joint[0]).all()


@pytest.mark.parametrize("anomalies", [0, 0.02])
def test_maximum_likelihood_reaches_the_bound_at_high_cnr(anomalies):
    sensor, pose, random = RangeSensor(12, 24, cnr_db=40, anomalies=anomalies), vector(1, 30, 0.7), Random(0)
    rays, bound = sensor.rays(sensor.place(pose, CAR).center), cramer_rao(sensor.information(pose, CAR))[0]
    images = sensor.measure(random, sensor.render(rays, sensor.place(pose, CAR)).expand(400, -1))
    fitted = sensor.fit(rays, images, pose + 5 * bound * random.normal(400, 3), CAR)
    np.testing.assert_allclose((fitted - pose).square().mean(0).sqrt(), bound, rtol=0.15)


def test_the_trajectory_bound_is_the_covariance_of_dense_gaussian_conditioning():
    rng, t = np.random.default_rng(0), ranged.STEP * np.arange(12)
    root = 30 * rng.normal(size=(12, 3, 3)) * (np.arange(12) % 5 != 3)[:, None, None]
    information, early, late = root @ root.swapaxes(1, 2), np.minimum.outer(t, t), np.maximum.outer(t, t)
    prior = np.kron(early**2 * (3 * late - early) / 6, np.diag(ranged.UNREST**2)) + np.kron(
        np.ones((12, 12)), 1e3 * np.eye(3)
    )
    prior += np.kron(np.outer(t, t), np.diag(ranged.FIRST_RATE**2))
    posterior = np.linalg.solve(np.eye(36) + prior @ torch.block_diag(*torch.tensor(information)).numpy(), prior)
    np.testing.assert_allclose(
        ranged.trajectory_bound(torch.tensor(information)).flatten(), posterior.diagonal() ** 0.5, rtol=2e-3
    )


def test_bound_draws_a_picture(tmp_path, capsys):
    run("bound", "--out", tmp_path / "b.png", "--heading=0")
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    assert "x   unbounded" in capsys.readouterr().out
