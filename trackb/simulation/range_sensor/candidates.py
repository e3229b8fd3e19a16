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
# The search makes a pass for each of these, since the first may settle on a poor pose or on one box across two objects.
# In the wary pass, a point that nothing explains counts as if a surface stood so many deviations behind it. A box then
# gains less by meeting such a point than it loses by hiding one.
WARINESS = (math.inf, 2.0)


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


def _wary(view: View, rest: Rest, wariness: float) -> tuple[View, Rest]:
    return view, rest._replace(ranges=np.minimum(rest.ranges, view.ranges + wariness * view.deviation))


def _search(random: Random, view: View, rest: Rest, wariness: float) -> Iterator[Candidates]:
    """A few boxes of each class that might join the rest, one at a time."""
    sharp = _wary(view, rest, wariness)
    blurred = _wary(view._replace(deviation=BLUR * view.deviation, odds=view.odds / BLUR), rest, wariness)
    points = (view.rays * view.ranges[:, None])[view.ranges < rest.ranges - STANDS_OUT * view.deviation]
    off_site = np.abs(points[:, ::2] - points[:, ::2].clip(*view.limits[:, :2])).max(1)

    def climb(kind: int, pose: np.ndarray) -> np.ndarray:
        for image, weight in ((blurred, CLIMB_WEIGHT), (sharp, 1.0)):
            path, path_gains = diffuse(random, *image, kind, pose, CLIMB_STEPS, weight)
            pose = path[path_gains.argmax()]
        return pose

    for kind, dims in enumerate(view.dims):
        targets = points[(off_site < dims.max() / 2) & (points[:, 1] > view.height - dims[1])]
        if not len(targets):
            continue
        poses, classes = _throw(random, targets, dims), np.full(THROWS, kind)
        best = np.argsort(-gains(*blurred, classes, poses))[:CLIMBS]
        poses = np.array([climb(kind, pose) for pose in poses[best]])
        turned = poses[gains(*sharp, classes[best], poses).argmax()] + QUARTER_TURN
        for pose in (*poses, climb(kind, turned)):
            gain, root, _, _ = assess(view, rest, kind, pose)
            if gain > 0:
                yield Candidates(classes[:1], pose[None], root[None])


def find_candidates(random: Random, view: View) -> tuple[Candidates, Layout]:
    """Search, set the best box so far aside as explained, and search again. Also gives the best pass's boxes."""
    view = view._replace(thermal_precision=0.0)  # the warmth of a box not yet found would be laid on its neighbours
    found, passes = Candidates(*EMPTY, np.zeros((0, 3, 3))), []
    for wariness in WARINESS:
        layout, total = EMPTY, 0.0
        while len(layout.classes) < MOST_BOXES:
            rest = rest_of(view, layout)
            found = Candidates(*map(np.concatenate, zip(found, *_search(random, view, rest, wariness))))
            surplus = gains(view, rest, found.classes, found.poses) - WORTHWHILE
            if not (surplus > 0).any():
                break
            merit = gains(*_wary(view, rest, wariness), found.classes, found.poses)
            best = np.where(surplus > 0, merit, -math.inf).argmax()
            layout, total = layout.plus(found.classes[best], found.poses[best]), total + surplus[best]
        passes.append((total, layout))
    return found, max(passes, key=lambda done: done[0])[1]
