"""The boxes that a range image suggests, from which the chain's jumps are proposed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trackb.simulation.range_sensor.likelihood import Rest, View, assess, diffuse, gains, rest_of
from trackb.simulation.range_sensor.site import EMPTY, Layout
from trackb.simulation.signals import Random

THROWS = 100  # boxes of each class, thrown at the points that nothing explains
CLIMBS, CLIMB_STEPS = 3, 50  # the best throws of each class, and how long they diffuse on each of two images
BLUR = 2.0  # the first image is taken to be this much noisier, so that a rough throw feels the surfaces
CLIMB_WEIGHT = 0.15  # of its likelihood, so that a climb can give up a pixel to win several
STANDS_OUT = 3.0  # deviations by which a point must be nearer than expected
WORTHWHILE = 12.0  # nats that a box must gain for the search to go on; an anomaly alone gives about 10
MOST_BOXES = 12  # that the search sets aside; the chain has no limit
QUARTER_TURN = np.array([0, 0, math.pi / 2])  # after which a squat box looks much the same
PASSES = 2  # a box that is set aside in a poor pose draws false ones around it, which keep out the right pose


class Candidates(NamedTuple):
    """n boxes, and the lower Cholesky factor [n, 3, 3] of each pose's information."""

    classes: np.ndarray
    poses: np.ndarray
    roots: np.ndarray


def _throw(random: Random, points: np.ndarray, dims: np.ndarray) -> np.ndarray:
    """[THROWS, 3] random poses at which a box has one of these points [n, 3] on a side that faces the sensor."""
    point, yaw = points[random.rng.integers(len(points), size=THROWS), ::2], random.rng.uniform(0, math.pi, THROWS)
    axes = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])  # [box axis, x or z, throw]
    half = dims[::2] / 2
    inside = half * random.rng.uniform(-1, 1, (THROWS, 2))  # put the point here, then push the box back off it
    sight = np.einsum("ijn,nj->ni", axes, point)
    push = ((half + inside * np.sign(sight)) / np.abs(sight)).min(1, keepdims=True)
    return np.column_stack([point * (1 + push) - np.einsum("ijn,ni->nj", axes, inside), yaw])


def _climb(random: Random, blurred: View, view: View, rest: Rest, kind: int, pose: np.ndarray) -> np.ndarray:
    for image, weight in ((blurred, CLIMB_WEIGHT), (view, 1.0)):
        path, path_gains = diffuse(random, image, rest, kind, pose, CLIMB_STEPS, weight)
        pose = path[path_gains.argmax()]
    return pose


def _search(random: Random, view: View, rest: Rest) -> Iterator[Candidates]:
    """A few boxes of each class that might join the rest, one at a time."""
    blurred = view._replace(deviation=BLUR * view.deviation, odds=view.odds / BLUR)
    points = (view.rays * view.ranges[:, None])[view.ranges < rest.ranges - STANDS_OUT * view.deviation]
    off_site = np.abs(points[:, ::2] - points[:, ::2].clip(*view.limits[:, :2])).max(1)
    for kind, dims in enumerate(view.dims):
        targets = points[(off_site < dims.max() / 2) & (points[:, 1] > view.height - dims[1])]
        if not len(targets):
            continue
        poses, classes = _throw(random, targets, dims), np.full(THROWS, kind)
        best = np.argsort(-gains(blurred, rest, classes, poses))[:CLIMBS]
        poses = np.array([_climb(random, blurred, view, rest, kind, pose) for pose in poses[best]])
        turned = poses[gains(view, rest, classes[best], poses).argmax()] + QUARTER_TURN
        for pose in (*poses, _climb(random, blurred, view, rest, kind, turned)):
            gain, root, _, _ = assess(view, rest, kind, pose)
            if gain > 0:
                yield Candidates(classes[:1], pose[None], root[None])


def find_candidates(random: Random, view: View) -> tuple[Candidates, Layout]:
    """Search, set the best box so far aside as explained, and search again. Also gives the boxes set aside."""
    view = view._replace(thermal_precision=0.0)  # the warmth of a box not yet found would be laid on its neighbours
    found = Candidates(*EMPTY, np.zeros((0, 3, 3)))
    for _ in range(PASSES):
        layout = EMPTY
        while len(layout.classes) < MOST_BOXES:
            rest = rest_of(view, layout)
            found = Candidates(*map(np.concatenate, zip(found, *_search(random, view, rest))))
            merit = gains(view, rest, found.classes, found.poses)
            if merit.max(initial=0) < WORTHWHILE:
                break
            layout = layout.plus(found.classes[merit.argmax()], found.poses[merit.argmax()])
    return found, layout
