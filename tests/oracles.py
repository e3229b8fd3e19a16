"""Slow, obvious twins of the product's geometry, on NumPy and SciPy alone."""

from itertools import permutations, product

import numpy as np
import torch
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.spatial.transform import Rotation

from trackb.geometry.boxes import Boxes

SIGNED = [np.eye(3)[:, order] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
RELABELLINGS = [turn for turn in SIGNED if np.linalg.det(turn) > 0]
FLIPS = [turn for turn in RELABELLINGS if np.array_equal(np.abs(turn), np.eye(3))]


def random_boxes(count, seed, spread=1.0):
    rng = np.random.default_rng(seed)
    center, dims = spread * rng.normal(size=(count, 3)) + [0, 0, 5], np.exp(0.6 * rng.normal(size=(count, 3)))
    return Boxes(*map(torch.from_numpy, (center, dims, Rotation.random(count, rng).as_matrix())))


def least_angle(A, B, turns):
    """[N] the least angle between A @ turn and B."""
    A, B = np.asarray(A, float), np.asarray(B, float)
    return np.min([Rotation.from_matrix((A @ turn).swapaxes(-1, -2) @ B).magnitude() for turn in turns], 0)


def e_pose(boxes, truth, turns=FLIPS):
    """[N] per frame."""
    center, true_center = np.asarray(boxes.center, float), np.asarray(truth.center, float)
    relative = np.linalg.norm(center - true_center, axis=-1) / np.linalg.norm(true_center, axis=-1)
    return relative + least_angle(boxes.R, truth.R, turns)


def scipy_iou(a, b):
    """For one pair, from the intersection of twelve half-spaces."""
    planes = []
    for box in (a, b):
        center, dims, R = (np.asarray(part, float) for part in (box.center - a.center, box.dims, box.R))
        planes += [[*(side * R[:, k]), -side * R[:, k] @ center - dims[k] / 2] for k in range(3) for side in (1, -1)]
    planes = np.array(planes)
    deepest = linprog([0, 0, 0, -1], np.c_[planes[:, :3], np.ones(12)], -planes[:, 3], bounds=(None, None)).x
    if deepest[3] < 1e-9:
        return 0.0
    shared = ConvexHull(HalfspaceIntersection(planes, deepest[:3]).intersections, qhull_options="Q12").volume
    return shared / (float(a.dims.prod() + b.dims.prod()) - shared)
