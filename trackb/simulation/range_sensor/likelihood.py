"""What one box adds to the log likelihood of a pair of images, given the other boxes, and Langevin's diffusion on it.

These loops visit only the pixels that the box covers. They share a file because numba's cache follows no imports.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from trackb.simulation.range_sensor.site import DIMS, MEAN_WARMTH, WARMTH_MODES, Images, Layout, Site
from trackb.simulation.signals import Random

ENDS, ROOF, SIDES = range(3)
FACES = 3
LEAST_ANOMALIES = 1e-3  # assumed of any sensor, so that no single pixel can veto a box
NEGLIGIBLE = 7.0  # deviations, past which a pixel is surely an anomaly
# Of x, z and yaw: the length of a step where no surface constrains it. About a pixel, since outlines then do.
LOOSEST = (0.3, 0.3, 0.25)
SHORTEST_STEP, LONGEST_STEP = 0.2, 1.8  # in deviations. √2 is a Gauss-Newton step; outlines often leave less room
# Every other step ignores the surfaces. A face seen edge-on makes the others too short to move an outline by a pixel.
BLIND_MOVES = 5  # taken in turn
ABOUT_REAR, ABOUT_MIDDLE, ABOUT_FRONT, SLIDE, QUARTER_TURN = range(BLIND_MOVES)
BLIND_STEP = 0.08  # metres and radians, or box lengths for a slide

compiled = njit(cache=True, error_model="numpy")


class View(NamedTuple):
    """A pair of images, and all that is known before looking at them."""

    rays: np.ndarray  # [pixels, 3]
    row_spans: np.ndarray  # [rows, 2] the least and greatest y / z of each row's rays
    column_spans: np.ndarray  # [columns, 2] likewise x / z
    height: float
    limits: np.ndarray  # [2, 3] of a pose
    ground: np.ndarray  # [pixels] the range with nothing there
    ranges: np.ndarray  # [pixels] as measured
    deviation: np.ndarray  # [pixels] taken at the measured range, which is within a percent of any range that fits
    odds: np.ndarray  # [pixels] the density of a perfect return over that of an anomaly
    thermal: np.ndarray  # [pixels]
    thermal_precision: float  # zero if there is no such image
    dims: np.ndarray  # [classes, 3]
    mean_warmth: np.ndarray  # [classes, faces]
    warmth_modes: np.ndarray  # [coefficients, faces]


class Rest(NamedTuple):
    """The other n boxes, as the sensor would see them."""

    classes: np.ndarray
    poses: np.ndarray
    ranges: np.ndarray  # [pixels]
    faces: np.ndarray  # [pixels] FACES × box + face. The ground counts as box n + 1, after the box to come
    counts: np.ndarray  # [FACES × (n + 2)] of each face's pixels
    sums: np.ndarray  # and of their warmth


def view_of(site: Site, images: Images) -> View:
    """What the compiled functions need of a site and its images."""
    sensor, anomalies = site.sensor, max(site.sensor.anomalies, LEAST_ANOMALIES)
    deviation = sensor.deviation(torch.tensor(images.ranges).clamp_min(1)).numpy()
    x, y, z = site.rays.numpy().T.reshape(3, sensor.rows, sensor.columns)
    return View(
        rays=site.rays.numpy(),
        row_spans=np.stack([(y / z).min(1), (y / z).max(1)], -1),
        column_spans=np.stack([(x / z).min(0), (x / z).max(0)], -1),
        height=float(sensor.height),
        limits=site.limits,
        ground=sensor.render(site.rays).numpy(),
        ranges=images.ranges,
        deviation=deviation,
        odds=(1 - anomalies) / (math.sqrt(2 * math.pi) * deviation) / (anomalies / sensor.max_range),
        thermal=np.zeros_like(images.ranges) if images.thermal is None else images.thermal,
        thermal_precision=0.0 if images.thermal is None else 1 / site.thermal_noise**2,
        dims=DIMS,
        mean_warmth=MEAN_WARMTH,
        warmth_modes=WARMTH_MODES,
    )


def rest_of(view: View, layout: Layout) -> Rest:
    """Render a layout, to which a box may then be added."""
    slots = FACES * (len(layout.classes) + 2)
    ranges, faces = view.ground.copy(), np.full(len(view.ground), slots - 1)
    for box, (kind, pose) in enumerate(zip(*layout)):
        pixels, ranges_there, faces_there, _ = trace(view, ranges, kind, pose)
        ranges[pixels], faces[pixels] = ranges_there, FACES * box + faces_there
    return Rest(*layout, ranges, faces, np.bincount(faces, minlength=slots), np.bincount(faces, view.thermal, slots))


def fit_of(view: View, layout: Layout) -> float:
    """A layout's log likelihood over that of bare ground."""
    if not len(layout.classes):
        return 0.0
    kind, pose, others = layout.take(0)
    return assess(view, rest_of(view, others), kind, pose)[0] + fit_of(view, others)


@compiled
def trace(view: View, behind: np.ndarray, kind: int, pose: np.ndarray) -> tuple[np.ndarray, ...]:
    """The n pixels where a box is nearer than `behind`; their ranges and faces; the ranges' derivatives [n, 3]."""
    x, z, cos, sin = pose[0], pose[1], math.cos(pose[2]), math.sin(pose[2])
    length, height, width = view.dims[kind, 0] / 2, view.dims[kind, 1], view.dims[kind, 2] / 2
    along, across, roof = x * cos - z * sin, x * sin + z * cos, view.height - height  # in the box's own axes
    wide, deep = abs(cos) * length + abs(sin) * width, abs(sin) * length + abs(cos) * width
    near, far = max(z - deep, 1e-6), z + deep
    left, right = min((x - wide) / near, (x - wide) / far), max((x + wide) / near, (x + wide) / far)

    pixels, faces = np.empty(len(behind), np.int64), np.empty(len(behind), np.int64)
    ranges, slopes = np.empty(len(behind)), np.empty((len(behind), 3))
    rays, row_spans, column_spans, n = view.rays, view.row_spans, view.column_spans, 0
    for row in range(len(row_spans)):
        if row_spans[row, 1] < min(roof / near, roof / far) or row_spans[row, 0] > view.height / near:
            continue
        for column in range(len(column_spans)):
            if column_spans[column, 1] < left or column_spans[column, 0] > right:
                continue
            pixel = row * len(column_spans) + column
            ray_along = rays[pixel, 0] * cos - rays[pixel, 2] * sin
            ray_across = rays[pixel, 0] * sin + rays[pixel, 2] * cos
            # The ray enters and leaves the slab between each pair of faces. The ground closes the box from below.
            to_ends, to_sides, to_roof = along / ray_along, across / ray_across, roof / rays[pixel, 1]
            half_ends, half_sides = length / abs(ray_along), width / abs(ray_across)
            enters = max(to_ends - half_ends, to_sides - half_sides, to_roof if rays[pixel, 1] > 0 else -math.inf)
            leaves = min(to_ends + half_ends, to_sides + half_sides, to_roof if rays[pixel, 1] < 0 else math.inf)
            if not 0 < enters < min(leaves, behind[pixel]):
                continue
            if enters == to_ends - half_ends:
                face, slope = ENDS, (cos / ray_along, -sin / ray_along, (enters * ray_across - across) / ray_along)
            elif enters == to_sides - half_sides:
                face, slope = SIDES, (sin / ray_across, cos / ray_across, (along - enters * ray_along) / ray_across)
            else:
                face, slope = ROOF, (0.0, 0.0, 0.0)
            pixels[n], ranges[n], faces[n] = pixel, enters, face
            slopes[n, 0], slopes[n, 1], slopes[n, 2] = slope
            n += 1
    return pixels[:n], ranges[:n], faces[:n], slopes[:n]


@compiled
def _reaches(dims: np.ndarray, pose: np.ndarray, other_dims: np.ndarray, other_pose: np.ndarray) -> bool:
    """Whether the other box overlaps this one along both of this one's axes."""
    x, z, cos, sin = other_pose[0] - pose[0], other_pose[1] - pose[1], math.cos(pose[2]), math.sin(pose[2])
    parallel, square = abs(math.cos(other_pose[2] - pose[2])), abs(math.sin(other_pose[2] - pose[2]))
    lengthwise = 2 * abs(x * cos - z * sin) < dims[0] + parallel * other_dims[0] + square * other_dims[2]
    return lengthwise and 2 * abs(x * sin + z * cos) < dims[2] + square * other_dims[0] + parallel * other_dims[2]


@compiled
def allowed(
    dims: np.ndarray, limits: np.ndarray, classes: np.ndarray, poses: np.ndarray, kind: int, pose: np.ndarray
) -> bool:
    """Whether a box stands within the limits and clear of these others."""
    for box in range(len(classes)):
        other = dims[classes[box]]
        if _reaches(dims[kind], pose, other, poses[box]) and _reaches(other, poses[box], dims[kind], pose):
            return False
    return limits[0, 0] <= pose[0] <= limits[1, 0] and limits[0, 1] <= pose[1] <= limits[1, 1]


@compiled
def _whiten(matrix: np.ndarray, vector: np.ndarray) -> float:
    """Turn a lower triangle into its Cholesky factor L and `vector` into L⁻¹ vector, in place. Gives log det L."""
    determinant = 1.0
    for i in range(len(vector)):
        for j in range(i + 1):
            for k in range(j):
                matrix[i, j] -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] /= matrix[j, j]
                vector[i] -= matrix[i, j] * vector[j]
        matrix[i, i] = math.sqrt(matrix[i, i])
        vector[i] /= matrix[i, i]
        determinant *= matrix[i, i]
    return math.log(determinant)


@compiled
def _thermal_evidence(view: View, kind: int, counts: np.ndarray, sums: np.ndarray) -> float:
    """The log likelihood of a box's thermal pixels over that of bare ground, with its thermal state integrated out."""
    modes, evidence = view.warmth_modes, 0.0
    precision, pull = np.zeros((len(modes), len(modes))), np.zeros(len(modes))  # of the state's posterior
    for i in range(len(modes)):
        precision[i, i] = 1.0
    for face in range(FACES):
        mean, weight = view.mean_warmth[kind, face], view.thermal_precision * counts[face]
        total = view.thermal_precision * sums[face]
        evidence += mean * (total - weight * mean / 2)
        for i in range(len(modes)):
            pull[i] += modes[i, face] * (total - weight * mean)
            for j in range(i + 1):
                precision[i, j] += weight * modes[i, face] * modes[j, face]
    evidence -= _whiten(precision, pull)
    for whitened in pull:
        evidence += whitened * whitened / 2
    return evidence


@compiled
def _odds(error: float, odds: float) -> float:
    """That a pixel is a true return, if it is `error` deviations off."""
    return odds * math.exp(-error * error / 2) if abs(error) < NEGLIGIBLE else 0.0


@compiled
def assess(view: View, rest: Rest, kind: int, pose: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, float]:
    """A box's gain in log likelihood, or -inf if it cannot stand there, and the local shape of that gain.

    The shape is that of the box's surfaces: L [3, 3], the lower Cholesky factor of their Fisher information;
    the gradient [3], times L⁻¹; and log det L.
    """
    information, gradient, gain = np.zeros((3, 3)), np.zeros(3), 0.0
    if not allowed(view.dims, view.limits, rest.classes, rest.poses, kind, pose):
        return -math.inf, information, gradient, 0.0
    for i in range(3):
        information[i, i] = 1 / (LOOSEST[i] * LOOSEST[i])
    pixels, ranges, faces, slopes = trace(view, rest.ranges, kind, pose)
    counts, sums, own = rest.counts.copy(), rest.sums.copy(), len(rest.classes)
    for n, pixel in enumerate(pixels):
        sharpness = 1 / view.deviation[pixel]
        error = (view.ranges[pixel] - ranges[n]) * sharpness
        odds = _odds(error, view.odds[pixel])
        gain += math.log(
            (1 + odds) / (1 + _odds((view.ranges[pixel] - rest.ranges[pixel]) * sharpness, view.odds[pixel]))
        )
        weight = odds / (1 + odds) * sharpness
        for i in range(3):
            gradient[i] += weight * error * slopes[n, i]
            for j in range(i + 1):
                information[i, j] += weight * sharpness * slopes[n, i] * slopes[n, j]
        for face, change in ((rest.faces[pixel], -1), (FACES * own + faces[n], 1)):
            counts[face] += change
            sums[face] += change * view.thermal[pixel]
    if view.thermal_precision:
        gain += _thermal_evidence(view, kind, counts[FACES * own :], sums[FACES * own :])
        for box in range(own):  # they lose the pixels that it hides
            gain += _thermal_evidence(view, rest.classes[box], counts[FACES * box :], sums[FACES * box :])
            gain -= _thermal_evidence(view, rest.classes[box], rest.counts[FACES * box :], rest.sums[FACES * box :])
    return gain, information, gradient, _whiten(information, gradient)


@compiled
def gains(view: View, rest: Rest, classes: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """[n] the gain of each of these boxes, were it the only one added."""
    result = np.empty(len(classes))
    for box in range(len(classes)):
        result[box] = assess(view, rest, classes[box], poses[box])[0]
    return result


@compiled
def _blind_move(which: int, dims: np.ndarray, yaw: float, scale: float, kick: np.ndarray) -> tuple[float, float, float]:
    """A change of pose that is as likely as its reverse."""
    if which == SLIDE:  # along the sides, which stay in their planes
        along, across, turn = scale * dims[0] * kick[0], 0.0, 0.0
    elif which == QUARTER_TURN:  # often a face or a corner stays where it was, so that a squat box looks much the same
        excess = (dims[0] - dims[2]) / 2
        along, across, turn = excess * math.tanh(2 * kick[0]), excess * math.tanh(2 * kick[1]), math.pi / 2
    else:
        pivot, turn = (which - ABOUT_MIDDLE) * dims[0] / 2, scale * kick[2]
        along, across = scale * kick[0] + pivot * (1 - math.cos(turn)), scale * kick[1] + pivot * math.sin(turn)
    return along * math.cos(yaw) + across * math.sin(yaw), across * math.cos(yaw) - along * math.sin(yaw), turn


@compiled
def _langevin(
    view: View,
    rest: Rest,
    kind: int,
    pose: np.ndarray,
    weight: float,
    sizes: np.ndarray,
    kicks: np.ndarray,
    luck: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    path, path_gains = np.empty((len(sizes), 3)), np.empty(len(sizes))
    gain, root, slope, log_det = assess(view, rest, kind, pose)
    for step, size in enumerate(sizes):
        blind, move, moved = step % 2 == 0, np.empty(3), np.empty(3)
        if blind:
            which, scale = step // 2 % BLIND_MOVES, BLIND_STEP * size * size
            move[0], move[1], move[2] = _blind_move(which, view.dims[kind], pose[2], scale, kicks[step])
        else:
            for i in range(2, -1, -1):  # solves rootᵀ move = drift + kick
                move[i] = size * (size / 2 * slope[i] + kicks[step, i])
                for j in range(i + 1, 3):
                    move[i] -= root[j, i] * move[j]
                move[i] /= root[i, i]
        for i in range(3):
            moved[i] = pose[i] + move[i]
        new_gain, new_root, new_slope, new_log_det = assess(view, rest, kind, moved)
        log_ratio = weight * (new_gain - gain)
        if not blind:
            log_ratio += new_log_det - log_det
            for i in range(3):
                kick_back = -size / 2 * new_slope[i]  # the kick that would undo the move
                for j in range(i, 3):
                    kick_back -= new_root[j, i] * move[j] / size
                log_ratio += (kicks[step, i] * kicks[step, i] - kick_back * kick_back) / 2
        if new_gain > -math.inf and luck[step] < math.exp(log_ratio):
            pose, gain, root, slope, log_det = moved, new_gain, new_root, new_slope, new_log_det
        path[step, 0], path[step, 1], path[step, 2], path_gains[step] = pose[0], pose[1], pose[2], gain
    return path, path_gains


def diffuse(
    random: Random, view: View, rest: Rest, kind: int, pose: np.ndarray, steps: int, weight: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The poses [steps, 3] and gains [steps] of a box that diffuses among the rest.

    A step is Langevin's, in the metric of the Fisher information, or else blind. Metropolis-Hastings accepts it, so
    the path samples the prior times the likelihood to the power `weight`, outlines and all.
    """
    rng = random.rng
    sizes = np.exp(rng.uniform(math.log(SHORTEST_STEP), math.log(LONGEST_STEP), steps))
    return _langevin(view, rest, kind, pose, weight, sizes, rng.standard_normal((steps, 3)), rng.random(steps))
