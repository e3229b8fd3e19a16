"""Boxes as three like vectors with no origin or unit, which one operation can fit or compare."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from trackb.geometry.pose import Pose
from trackb.geometry.rotations import dot, normalize
from trackb.models.timeline import Timeline

PARTS = 3  # center, dims and rotation
SENSOR_RANGE = 400  # in box sizes. An origin farther off than this is a map's, and no sensor's.


class Coordinates:
    """Each track's own coordinates: the center from its middle and in its usual size, and dims over their usual."""

    def __init__(self, pose: Pose, timeline: Timeline) -> None:
        means = timeline.mean(torch.cat([pose.center, pose.log_dims], -1))
        self.middle, self._usual_dims = means.split(3, -1)
        self.log_size = self._usual_dims.mean(-1, keepdim=True)
        self.size = self.log_size.exp()
        self._zero = torch.zeros_like(self.size)

    def parts(self, pose: Pose) -> Tensor:
        """[B, T, PARTS, 4] the center and log dims, each padded with a zero, and the quaternion."""
        center, stretch = (pose.center - self.middle) / self.size, pose.log_dims - self._usual_dims
        return torch.cat([center, self._zero, stretch, self._zero, pose.q], -1).unflatten(-1, (PARTS, 4))

    def pose(self, parts: Tensor) -> Pose:
        """The inverse of `parts`, which also takes averages of them."""
        center, stretch, q = parts.unbind(-2)
        log_dims = self._usual_dims + stretch[..., :3]
        return Pose(torch.addcmul(self.middle, center[..., :3], self.size), log_dims, normalize(q))

    def polar(self, center: Tensor) -> tuple[Tensor, Tensor]:
        """The ray [B, T, 3] and range [B, T, 1] whose product is `center`. Both are smooth through the origin."""
        distance = torch.addcmul(dot(center, center), self.size, self.size).sqrt()
        return center / distance, distance

    def nearness(self, distance: Tensor) -> Tensor:
        """[B, T, 1] one where the origin could well be a sensor, falling to zero at `SENSOR_RANGE`."""
        return (2 - distance / self.size * (2 / SENSOR_RANGE)).clamp(0, 1)


def padded(x: Tensor) -> Tensor:
    """[..., 4] from three channels or fewer."""
    return pad(x, (0, 4 - x.shape[-1]))
