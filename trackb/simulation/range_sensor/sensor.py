"""A range sensor above a ground plane, and the Cramér-Rao bound on a box's pose (after Dixon and Lanterman, 2006).

The sensor is level at the origin, so the ground is the plane y = height. A pose is (x, z, yaw) on that ground.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import normalize, rotvec_to_matrix
from trackb.simulation.signals import Random, vector

_UNSEEN = 1e-9  # information below this share of the largest is taken for none


@dataclass(frozen=True)
class RangeSensor:
    """A pixel is the true range plus noise of resolution / √CNR or, now and then, an anomaly anywhere in range."""

    rows: int = 24
    columns: int = 48
    pitch: float = 0.008  # radians between pixels
    height: float = 4.0  # metres above the ground
    resolution: float = 1.5  # metres
    cnr_db: float = 20.0  # carrier to noise at 30 m in clear air
    extinction: float = 1e-3  # a metre
    anomalies: float = 0.0  # the probability of one
    max_range: float = 300.0

    def rays(self, toward: Tensor) -> Tensor:
        """[..., pixels, 3] the unit rays of an image centred on the points `toward` [..., 3], row by row."""
        down, right = (self.pitch * (torch.arange(n).double() - (n - 1) / 2) for n in (self.rows, self.columns))
        forward = normalize(toward)[..., None, :]
        side = normalize(torch.linalg.cross(vector(0, 1, 0).expand_as(forward), forward))
        offsets = torch.cartesian_prod(down, right)
        return normalize(forward + offsets[:, :1] * torch.linalg.cross(forward, side) + offsets[:, 1:] * side)

    def cnr(self, ranges: Tensor) -> Tensor:
        """The carrier to noise, as a ratio. It falls with the square of range and with extinction both ways."""
        return 10 ** (self.cnr_db / 10) * (30 / ranges) ** 2 * torch.exp(-2 * self.extinction * ranges)

    def deviation(self, ranges: Tensor) -> Tensor:
        """The noise at these ranges."""
        return self.resolution / self.cnr(ranges).sqrt()

    def place(self, pose: Tensor, dims: Tensor) -> Boxes:
        """Boxes of size `dims` [3] standing on the ground at poses [..., 3]."""
        x, z, yaw = pose.unbind(-1)
        center = torch.stack([x, torch.full_like(x, self.height - float(dims[1]) / 2), z], -1)
        return Boxes(center, dims.expand_as(center), rotvec_to_matrix(yaw[..., None] * vector(0, 1, 0)))

    def render(self, rays: Tensor, *boxes: Boxes) -> Tensor:
        """[..., pixels] the clean range to whatever each ray meets first: a box [...], the ground, or nothing."""
        ranges = (self.height / rays[..., 1].clamp_min(1e-9)).clamp_max(self.max_range)
        for box in boxes:
            direction, middle = rays @ box.R, box.center[..., None, :] @ box.R
            direction = direction.where(direction.abs() > 1e-12, 1e-12)
            half = box.dims[..., None, :] / 2 * direction.sign()
            enters, leaves = ((middle - half) / direction).amax(-1), ((middle + half) / direction).amin(-1)
            ranges = enters.where((enters > 0) & (enters < leaves) & (enters < ranges), ranges)
        return ranges

    def measure(self, random: Random, clean: Tensor) -> Tensor:
        """A noisy range image."""
        noisy = clean + self.deviation(clean) * random.normal(*clean.shape)
        return noisy.where(~random.flags(self.anomalies, *clean.shape), random.uniform(0, self.max_range, *clean.shape))

    def point_cloud(self, rays: Tensor, ranges: Tensor) -> Tensor:
        """[points, 3] the returns of one image."""
        return (rays * ranges[..., None])[(ranges > 0) & (ranges < self.max_range)]

    def linearise(self, rays: Tensor, pose: Tensor, dims: Tensor, *others: Boxes) -> tuple[Tensor, Tensor]:
        """The clean image of a box among `others`, and its exact derivatives [..., pixels, 3] by the box's pose."""

        def image(step: Tensor) -> tuple[Tensor, Tensor]:
            clean = self.render(rays, self.place(pose + step, dims), *others)
            return clean, clean

        jacobian, clean = torch.func.jacfwd(image, has_aux=True)(pose.new_zeros(3))
        return clean, jacobian

    def information(self, pose: Tensor, dims: Tensor, *others: Boxes, rays: Tensor | None = None) -> Tensor:
        """[..., 3, 3] the Fisher information of poses [..., 3], with no anomalies. By default, centred on the box."""
        rays = self.rays(self.place(pose, dims).center) if rays is None else rays
        clean, jacobian = self.linearise(rays, pose, dims, *others)
        whitened = jacobian / self.deviation(clean)[..., None]
        return whitened.mT @ whitened

    def fit(self, rays: Tensor, image: Tensor, start: Tensor, dims: Tensor, *others: Boxes) -> Tensor:
        """The maximum-likelihood pose near `start`, by Gauss-Newton, weighing each pixel by its chance of truth."""
        pose, floor = start, max(self.anomalies, 1e-6) / self.max_range
        for inflation in (8, 4, 2, 1, 1, 1):  # a wide start keeps true pixels from being taken for anomalies
            clean, jacobian = self.linearise(rays, pose, dims, *others)
            deviation = inflation * self.deviation(clean)
            density = torch.exp(-(((image - clean) / deviation) ** 2) / 2) / (math.sqrt(2 * math.pi) * deviation)
            weighted = jacobian.mT * (density / (density + floor) / deviation**2)[..., None, :]
            pose = pose + (torch.linalg.pinv(weighted @ jacobian) @ weighted @ (image - clean)[..., None])[..., 0]
        return pose


def cramer_rao(information: Tensor) -> tuple[Tensor, Tensor]:
    """The least deviations [..., n] of parameters estimated jointly, and one at a time with the others known.

    A parameter that has a part in a direction which the view does not constrain is unbounded: infinity.
    """
    strengths, directions = torch.linalg.eigh(information)
    threshold = _UNSEEN * strengths[..., -1:]
    seen = (strengths > threshold)[..., None, :]
    joint = (directions.square() / strengths[..., None, :]).where(seen, 0).sum(-1).sqrt()
    joint = joint.where(directions.square().where(~seen, 0).sum(-1) < 1e-9, math.inf)
    alone = information.diagonal(dim1=-2, dim2=-1)
    return joint, alone.rsqrt().where(alone > threshold, math.inf)
