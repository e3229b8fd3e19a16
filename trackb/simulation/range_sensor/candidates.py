"""The boxes that a range image suggests, from which the chain's jumps are proposed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trackb.simulation.range_sensor.likelihood import Rest, View, allowed, assess, diffuse, fit_of, gains, rest_of
from trackb.simulation.range_sensor.site import EMPTY, Layout
from trackb.simulation.signals import Random

THROWS = 100  # boxes of each class, thrown at the points that nothing explains
CLIMBS, CLIMB_STEPS = 3, 50  # the best throws of each class, and how long they diffuse on each of two images
BLUR = 2.0  # the first image is taken to be this much noisier, so that a rough throw feels the surfaces
CLIMB_WEIGHT = 0.15  # of its likelihood, so that a climb can give up a pixel to win several
POLISH_BLURS = (8.0, 3.0, 1.0)  # a long side at a grazing angle is metres off in range for a few degrees of yaw
STANDS_OUT = 3.0  # deviations by which a point must be nearer than expected
WORTHWHILE = 12.0  # nats that a box must gain for the search to go on; an anomaly alone gives about 10
MOST_BOXES = 12  # that the search sets aside; the chain has no limit
# The search makes a pass for each of these, since the first may settle on a poor pose or on one box across two objects.
# In the wary pass, a point that nothing explains counts as if a surface stood so many deviations behind it. A box then
# gains less by meeting such a point than it loses by hiding one.
WARINESS = (math.inf, 2.0)
ELBOW_ROOM = 0.5  # metres, or two pixels. Boxes that stand closer are searched for again, together
RESTARTS, SECTOR = 8, math.pi / 4  # each starts from the best candidate of one class and one such sector of yaw
RIVAL_SHARE = 0.25  # of the best gain. From less, a restart would pave a large box with small ones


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


def _softened(view: View, rest: Rest, wariness: float, blur: float = 1.0) -> tuple[View, Rest]:
    view = view._replace(deviation=blur * view.deviation, odds=view.odds / blur)
    return view, rest._replace(ranges=np.minimum(rest.ranges, view.ranges + wariness * view.deviation))


def _climb(random: Random, image: tuple[View, Rest], kind: int, pose: np.ndarray, weight: float = 1.0) -> np.ndarray:
    path, path_gains = diffuse(random, *image, kind, pose, CLIMB_STEPS, weight)
    return path[path_gains.argmax()]


def _polish(random: Random, view: View, rest: Rest, wariness: float, kind: int, pose: np.ndarray) -> np.ndarray:
    """Climb ever sharper images, and again for as long as that gains a nat."""
    images = [_softened(view, rest, wariness, blur) for blur in POLISH_BLURS]
    while True:
        start = pose
        for image in images:
            pose = _climb(random, image, kind, pose)
        if assess(*images[-1], kind, pose)[0] < assess(*images[-1], kind, start)[0] + 1:
            return start


def _search(random: Random, view: View, rest: Rest, wariness: float) -> Iterator[Candidates]:
    """A few boxes of each class that might join the rest, one at a time."""
    sharp, blurred = _softened(view, rest, wariness), _softened(view, rest, wariness, BLUR)
    points = (view.rays * view.ranges[:, None])[view.ranges < rest.ranges - STANDS_OUT * view.deviation]
    off_site = np.abs(points[:, ::2] - points[:, ::2].clip(*view.limits[:, :2])).max(1)
    for kind, dims in enumerate(view.dims):
        targets = points[(off_site < dims.max() / 2) & (points[:, 1] > view.height - dims[1])]
        if not len(targets):
            continue
        poses, classes = _throw(random, targets, dims), np.full(THROWS, kind)
        best = np.argsort(-gains(*blurred, classes, poses))[:CLIMBS]
        poses = np.array([_climb(random, blurred, kind, pose, CLIMB_WEIGHT) for pose in poses[best]])
        poses = np.array([_climb(random, sharp, kind, pose) for pose in poses])
        merit = gains(*sharp, classes[best], poses)
        if merit.max() > WORTHWHILE:  # set aside short of its peak, it would be hemmed in by boxes that fill the gaps
            poses[merit.argmax()] = _polish(random, view, rest, wariness, kind, poses[merit.argmax()])
        for pose in poses:
            gain, root, _, _ = assess(view, rest, kind, pose)
            if gain > 0:
                yield Candidates(classes[:1], pose[None], root[None])


def _grow(random: Random, view: View, found: Candidates, layout: Layout, wariness: float) -> tuple[Candidates, Layout]:
    """Search, set the best box so far aside as explained, and search again."""
    view = view._replace(thermal_precision=0.0)  # the warmth of a box not yet found would be laid on its neighbours
    while len(layout.classes) < MOST_BOXES:
        rest = rest_of(view, layout)
        found = Candidates(*map(np.concatenate, zip(found, *_search(random, view, rest, wariness))))
        worthwhile = gains(view, rest, found.classes, found.poses) > WORTHWHILE
        if not worthwhile.any():
            break
        merit = gains(*_softened(view, rest, wariness), found.classes, found.poses)
        best = np.where(worthwhile, merit, -math.inf).argmax()
        layout = layout.plus(found.classes[best], found.poses[best])
    return found, layout


def _restarts(view: View, found: Candidates, layout: Layout) -> Iterator[Layout]:
    """Boxes that touch can hold each other in wrong poses. Clear each huddle, and start it from rival boxes."""
    boxes = [Layout(layout.classes[[k]], layout.poses[[k]]) for k in range(len(layout.classes))]
    roomy = view.dims + ELBOW_ROOM
    for apart in {tuple(allowed(roomy, view.limits, *other, *box) for other in boxes) for box in zip(*layout)}:
        if apart.count(False) > 1:
            others = Layout(*(column[list(apart)] for column in layout))
            merit = gains(view, rest_of(view, others), found.classes, found.poses)
            rivals = {(found.classes[k], found.poses[k, 2] % math.pi // SECTOR): k for k in merit.argsort()}
            for k in sorted(rivals.values(), key=lambda k: -merit[k])[:RESTARTS]:
                if merit[k] > RIVAL_SHARE * merit.max():
                    yield others.plus(found.classes[k], found.poses[k])


def find_candidates(random: Random, view: View) -> tuple[Candidates, Layout]:
    """The candidates of all the search's passes, and the boxes that the best pass set aside."""
    found = Candidates(*EMPTY, np.zeros((0, 3, 3)))
    layouts: list[Layout] = []

    def best() -> Layout:
        return max(layouts, key=lambda layout: fit_of(view, layout) - WORTHWHILE * len(layout.classes))

    for wariness in WARINESS:
        found, layout = _grow(random, view, found, EMPTY, wariness)
        layouts.append(layout)
    for start in _restarts(view, found, best()):
        found, layout = _grow(random, view, found, start, math.inf)
        layouts.append(layout)
    return found, best()
