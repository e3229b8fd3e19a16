"""Tracks whose noise is at a range sensor's limit, under a known motion model, so the best possible error is known."""

import torch
from torch import Tensor

from trackb.filters.constant_rate import ConstantRate, process_noise
from trackb.geometry.boxes import Boxes
from trackb.simulation.range_sensor.sensor import RangeSensor, cramer_rao
from trackb.simulation.scenes import TRAFFIC, Scene
from trackb.simulation.signals import Random, vector

SENSOR = RangeSensor(rows=10, columns=24, pitch=0.012, cnr_db=14.0)
FRAMES, STEP = 64, 0.1
# Of x, z and yaw: the square root of the white acceleration's density, and the spread of the first rates.
UNREST, FIRST_RATE = vector(0.5, 0.5, 0.1), vector(1.2, 1.2, 0.15)
SIZE_SPREAD = 0.06  # of log dims within a class
WORST = vector(1.0, 1.0, 0.25)  # a view that cannot do better than this gives no keyframe


def trajectory_bound(information: Tensor) -> Tensor:
    """[T, 3] the posterior Cramér-Rao bound on each frame's pose, given every keyframe's information [T, 3, 3]."""
    first = torch.arange(len(information)) == 0
    start = first[:, None] * (UNREST / FIRST_RATE).square()
    prior = ConstantRate(torch.full((len(information),), STEP, dtype=torch.float64), ~first, start)
    return prior.variances(information * UNREST[:, None] * UNREST).sqrt() * UNREST


def wander(random: Random, frames: int, *starts: tuple[float, float]) -> Tensor:
    """[T, 3] poses under white acceleration, whose x, z and yaw begin between the limits in `starts`."""
    kicks = UNREST[:, None] * random.normal(frames, 3, 2) @ torch.linalg.cholesky(process_noise(vector(STEP)[0])).T
    kicks[0] = torch.stack([vector(*(random.between(*limits) for limits in starts)), FIRST_RATE * random.normal(3)], -1)
    rate = kicks[..., 1].cumsum(0)
    return (kicks[..., 0] + STEP * (rate - kicks[..., 1])).cumsum(0)


def draw_dims(random: Random, name: str) -> Tensor:
    """[3] the size of one member of a class."""
    return vector(*TRAFFIC[name]) * (SIZE_SPREAD * random.normal(3)).exp()


def watched(truth: Boxes, names: list[str]) -> Scene:
    """Boxes [n, T] before a sensor that stands still."""
    count, frames = truth.center.shape[:2]
    camera, visible = torch.eye(4).expand(frames, 4, 4), torch.ones(count, frames, dtype=torch.bool)
    return Scene(STEP * torch.arange(frames).double(), camera, truth, visible, names)


def drive_past(random: Random) -> tuple[Scene, Boxes, Tensor, Tensor]:
    """A car wandering on the ground: the scene, its noisy boxes, which are keyframes, and the floor [T, 2]."""
    pose, dims = wander(random, FRAMES, (-8, 8), (28, 45), (0, 7)), draw_dims(random, "car")
    information = SENSOR.information(pose, dims)
    measured = (cramer_rao(information)[0] < WORST).all(-1)
    usable = information.where(measured[:, None, None], torch.eye(3))
    noise = torch.linalg.solve(torch.linalg.cholesky(usable).mT, random.normal(FRAMES, 3))
    bound = trajectory_bound(information * measured[:, None, None]) if measured.any() else noise
    truth, noisy = (SENSOR.place(x[None], dims) for x in (pose, pose + noise))
    return watched(truth, ["car"]), noisy, measured[None], torch.stack([bound[:, :2].norm(dim=-1), bound[:, 2]], -1)
