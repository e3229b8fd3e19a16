"""Tracks whose boxes were found in images, so that every error, miss and confusion comes from the sensor's physics."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.simulation.range_sensor.jump_diffusion import detect
from trackb.simulation.range_sensor.likelihood import allowed
from trackb.simulation.range_sensor.ranged import draw_dims, wander, watched
from trackb.simulation.range_sensor.sensor import RangeSensor
from trackb.simulation.range_sensor.site import CLASSES, Site, draw_warmth
from trackb.simulation.scenes import Scene
from trackb.simulation.signals import Random

SITE = Site(RangeSensor(rows=22, columns=64, pitch=0.012, cnr_db=14.0, anomalies=0.05))
FRAMES, MOST_OBJECTS = 48, 4
GATE = 4.0  # metres. A track takes a box this near, be it false or another object's
_TRIES = 200  # paths, before those already chosen are taken to leave no room


def _paths(random: Random, dims: np.ndarray) -> np.ndarray:
    """[T, n, 3] poses at which boxes of these sizes [n, 3] stay on the site and clear of each other."""
    while True:
        paths = np.zeros((FRAMES, 0, 3))
        for _ in range(_TRIES):
            path, box = wander(random, FRAMES, SITE.across, SITE.along, (0, 7)).numpy(), paths.shape[1]
            if all(allowed(dims, SITE.limits, np.arange(box), others, box, pose) for others, pose in zip(paths, path)):
                paths = np.concatenate([paths, path[:, None]], 1)
            if paths.shape[1] == len(dims):
                return paths


def watch_traffic(random: Random) -> tuple[Scene, Boxes, Tensor]:
    """A few objects wander past each other: the scene, the boxes [n, T] that were found, and which those are.

    Each image is read on its own. The truth serves only to share its boxes out among the tracks, by distance.
    """
    classes = random.rng.integers(len(CLASSES), size=random.rng.integers(MOST_OBJECTS) + 1)
    names, warmth = [CLASSES[kind] for kind in classes], draw_warmth(random, classes)
    dims = torch.stack([draw_dims(random, name) for name in names])
    paths = _paths(random, dims.numpy())
    truth = Boxes.cat([SITE.sensor.place(torch.tensor(paths[None, :, k]), size) for k, size in enumerate(dims)])
    noisy, measured = truth.map(torch.zeros_like), torch.zeros(len(names), FRAMES, dtype=torch.bool)
    for frame, poses in enumerate(paths):
        found = detect(random, SITE, SITE.photograph(random, [truth[k, frame] for k in range(len(names))], warmth))
        boxes, distance = SITE.boxes(found), np.linalg.norm(poses[:, None, :2] - found.poses[:, :2], axis=-1)
        for track, box in zip(*linear_sum_assignment(distance.clip(max=GATE))):
            if distance[track, box] < GATE:
                noisy.assign((track, frame), boxes[box])
                measured[track, frame] = True
    return watched(truth, names), noisy, measured
