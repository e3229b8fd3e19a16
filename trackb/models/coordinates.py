"""Boxes as three like vectors with no origin or unit, which one operation can fit or compare."""

import torch
from torch import Tensor

from trackb.geometry.columnwise import COLUMNS, dot, normalize
from trackb.geometry.pose import Pose
from trackb.models.timeline import Timeline

PARTS = 3  # center, dims and rotation
SENSOR_RANGE = 400  # in box sizes. An origin farther off than this is a map's, and no sensor's.


class Coordinates:
    """Each track's own coordinates: the center from its middle and in its usual size, and dims over their usual."""

    def __init__(self, pose: Pose, timeline: Timeline) -> None:
        self.middle, self._usual_dims = timeline.mean(torch.cat([pose.center, pose.log_dims])).split(3)
        self.log_size = self._usual_dims.sum(0, keepdim=True) / 3
        self.size = self.log_size.exp()
        self.zero, self._square_size = torch.zeros_like(self.size), self.size.square()

    def parts(self, pose: Pose) -> Tensor:
        """[PARTS, 4, N] the center and log dims, each padded with a zero, and the quaternion."""
        center, stretch = (pose.center - self.middle) / self.size, pose.log_dims - self._usual_dims
        return torch.cat([center, self.zero, stretch, self.zero, pose.q]).unflatten(0, (PARTS, 4))

    def pose(self, parts: Tensor) -> Pose:
        """The inverse of `parts`, which also takes averages of them."""
        center, _, stretch, _, q = parts.flatten(0, 1).split_with_sizes([3, 1, 3, 1, 4])
        return Pose(self.middle + center * self.size, self._usual_dims + stretch, normalize(q), COLUMNS)

    def polar(self, center: Tensor) -> tuple[Tensor, Tensor]:
        """The ray [3, N] and range [1, N] whose product is `center`. Both are smooth through the origin."""
        distance = (dot(center, center) + self._square_size).sqrt()
        return center / distance, distance

    def nearness(self, distance: Tensor) -> Tensor:
        """[1, N] one where the origin could well be a sensor, falling to zero at `SENSOR_RANGE`."""
        return (2 - distance / self.size * (2 / SENSOR_RANGE)).clamp(0, 1)
