"""A patch of ground that a range sensor and a thermal camera watch: what may stand there, and the images it gives."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.simulation.range_sensor.sensor import RangeSensor
from trackb.simulation.scenes import TRAFFIC
from trackb.simulation.signals import Random, vector

SENSOR = RangeSensor(rows=32, columns=96, anomalies=0.02)
CLASSES = list(TRAFFIC)
DIMS = np.array(list(TRAFFIC.values()))

# A thermal state is three Gaussian coefficients, in kelvins above the ground. The figures are plausible, not measured.
#                       ends roof sides: the faces across a box's x, y and z
THERMAL_BASIS = np.array([[1.0, 1.0, 1.0],  # the whole body
                          [1.0, 0.0, 0.0],  # engine and exhaust
                          [0.0, 1.0, 0.0]])  # sun  # fmt: skip
THERMAL_MEANS = {"car": (3, 2, 1), "van": (3, 2, 1), "truck": (2, 3, 1), "walker": (9, 0, 0), "bicycle": (5, 0, 0)}
THERMAL_SPREAD = np.array([1.0, 1.5, 1.0])
MEAN_WARMTH = np.array([THERMAL_MEANS[name] for name in CLASSES]) @ THERMAL_BASIS  # [classes, faces]
WARMTH_MODES = THERMAL_SPREAD[:, None] * THERMAL_BASIS  # [coefficients, faces], for coefficients of unit variance


class Layout(NamedTuple):
    """What stands on the ground: classes [n], as places in `CLASSES`, and poses [n, 3]."""

    classes: np.ndarray
    poses: np.ndarray

    def plus(self, kind: int, pose: np.ndarray) -> "Layout":
        """With one more box, last."""
        return Layout(np.append(self.classes, kind), np.concatenate([self.poses, pose[None]]))

    def take(self, box: int) -> tuple[int, np.ndarray, "Layout"]:
        """One box's class and pose, and the others."""
        others = np.arange(len(self.classes)) != box
        return self.classes[box], self.poses[box], Layout(self.classes[others], self.poses[others])


EMPTY = Layout(np.zeros(0, np.int64), np.zeros((0, 3)))


class Images(NamedTuple):
    """[pixels] each, along the same rays: metres, and kelvins above the ground. The thermal image may be missing."""

    ranges: np.ndarray
    thermal: np.ndarray | None


@dataclass(frozen=True)
class Site:
    """The prior: a Poisson number of boxes, of any class and pose alike, given that none overlap."""

    sensor: RangeSensor = SENSOR
    across: tuple[float, float] = (-8.0, 8.0)  # the limits of a center's x, in metres
    along: tuple[float, float] = (22.0, 38.0)  # and of its z
    mean_count: float = 2.0
    thermal_noise: float = 2.0  # kelvins in a pixel, the ground's clutter included

    @cached_property
    def rays(self) -> Tensor:
        """[pixels, 3], centred on the middle of the patch."""
        return self.sensor.rays(vector(sum(self.across) / 2, self.sensor.height, sum(self.along) / 2))

    @cached_property
    def limits(self) -> np.ndarray:
        """[2, 3] the least and greatest pose. A half turn leaves a box as it was."""
        return np.array([self.across, self.along, (0, math.pi)]).T.copy()

    @cached_property
    def box_density(self) -> float:
        """The prior's density of one box's class and pose."""
        return 1 / (len(CLASSES) * float(np.prod(self.limits[1] - self.limits[0])))

    def draw_box(self, random: Random) -> tuple[int, np.ndarray]:
        """One class and pose from the prior."""
        return int(random.rng.integers(len(CLASSES))), random.rng.uniform(*self.limits)

    def boxes(self, layout: Layout) -> list[Boxes]:
        """A layout's boxes, at the catalogue's sizes."""
        return [self.sensor.place(torch.tensor(pose), torch.tensor(DIMS[kind])) for kind, pose in zip(*layout)]

    def photograph(self, random: Random, boxes: list[Boxes], warmth: np.ndarray) -> Images:
        """Noisy images of boxes whose faces have this `warmth` [n, faces]."""
        clean = self.sensor.render(self.rays, *boxes)
        thermal = self.thermal_noise * random.normal(len(clean))
        for box, faces in zip(boxes, torch.tensor(warmth)):
            outward, face = ((self.rays * clean[:, None] - box.center) @ box.R / (box.dims / 2)).abs().max(-1)
            thermal += faces[face] * (outward < 1 + 1e-9)
        return Images(self.sensor.measure(random, clean).numpy(), thermal.numpy())


def draw_warmth(random: Random, classes: np.ndarray) -> np.ndarray:
    """[n, faces] from the prior on thermal states."""
    return MEAN_WARMTH[classes] + random.rng.standard_normal((len(classes), len(WARMTH_MODES))) @ WARMTH_MODES
