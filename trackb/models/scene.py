"""What a video's objects tell one another, with no camera pose: they share its motion, gravity and often its walls."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from trackb.batching.batch import STRIDE, Batch
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import quaternion_inverse, quaternion_product, quaternion_to_matrix, rotvec_to_quaternion
from trackb.models.blocks import zero_linear
from trackb.models.groups import channels, width
from trackb.models.timeline import Timeline, per_frame

# The six distinct entries of a symmetric 3 × 3 matrix, and how often each occurs.
_ROW, _COLUMN = Constant(torch.tensor([0, 1, 2, 0, 0, 1])), Constant(torch.tensor([0, 1, 2, 1, 2, 2]))
_SCALE = Constant(torch.tensor([1.0, 1, 1, 2, 2, 2]).sqrt()[:, None, None])


class SceneSums:
    """Sums over the objects that one video shows at one frame."""

    def __init__(self, batch: Batch) -> None:
        assert batch.slot is not None
        self._slot, self._real = batch.slot.flatten(), batch.mask[..., None].float()
        self._slots = batch.slot[..., None]
        self.count = self.sum(self._real).clamp_min(1)

    def sum(self, x: Tensor) -> Tensor:
        """For x [B, T, C], the sum over each frame's objects."""
        flat = (x * self._real).flatten(0, 1)
        sums = torch.zeros_like(flat).scatter_add(0, self._slot[:, None].expand_as(flat), flat)
        return sums.index_select(0, self._slot).view(x.shape)

    def drift(self, q: Tensor, R: Tensor, trust: Tensor, timeline: Timeline) -> Tensor:
        """[B, T, 3] how far each box has turned, about its own axes, beyond what the scene as a whole has.

        For a still object that is error, up to a constant. `trust` [B, T, 1] weighs each box's vote.
        """
        adjacent = self._slots == timeline.before(self._slots) + 1
        step = 2 * quaternion_product(q, quaternion_inverse(timeline.before(q)))[..., 1:]
        trust = trust * adjacent + 1e-9
        sums = self.sum(torch.cat([step * trust, trust], -1))
        excess = (step - sums[..., :3] / sums[..., 3:].clamp_min(1e-9)) * adjacent
        return (R * excess[..., None]).sum(-2).cumsum(1)

    def agreement(self, R: Tensor, trust: Tensor) -> Tensor:
        """[B, T, 6] for each axis of each box, the mean cos 4θ and then sin 4θ of the turn θ onto the scene's boxes.

        Quarter turns rename a box's axes, hence 4θ. The scene is summed as the tensor Σ a ⊗ a ⊗ a ⊗ a over all its
        boxes' axes a, so the cost is linear in the number of objects.
        """
        axes = R.flatten(0, 1).permute(1, 2, 0).contiguous()  # [coordinate, axis, frame]: frames last is fastest
        row, column = axes[_ROW.like(R)] * _SCALE.like(R), axes[_COLUMN.like(R)]
        squares = row * column
        quartic = (squares[:, None] * squares).sum(2).flatten(0, 1).T.unflatten(0, R.shape[:2])
        total = self.sum(torch.cat([quartic * trust, trust], -1))
        mean = (total[..., :-1] / total[..., -1:].clamp_min(1e-9)).flatten(0, 1).T.contiguous().unflatten(0, (6, 6))
        # With i and j the two other axes, v = e_i + √-1 e_j has v ⊗ v = real + √-1 imaginary.
        real = squares.roll(-1, 1) - squares.roll(-2, 1)
        imaginary = row.roll(-1, 1) * column.roll(-2, 1) + row.roll(-2, 1) * column.roll(-1, 1)
        of_real, of_imaginary = (mean[:, :, None] * real).sum(1), (mean[:, :, None] * imaginary).sum(1)
        cos, sin = (real * of_real - imaginary * of_imaginary).sum(0), 2 * (real * of_imaginary).sum(0)
        return (torch.cat([cos, sin]).T / 2).unflatten(0, R.shape[:2])


@channels
class SceneCues(NamedTuple):
    """What the scene said of the last estimate, about each of its axes, and how many objects it has."""

    drift: Annotated[Tensor, 3]
    snap: Annotated[Tensor, 3]
    agreement: Annotated[Tensor, 6]
    log_objects: Annotated[Tensor, 1]


_ALONE = Constant(
    torch.cat(SceneCues(torch.zeros(3), torch.zeros(3), torch.tensor([2.0, 2, 2, 0, 0, 0]), torch.zeros(1)))
)


class Steadying:
    """Turns estimates toward what their scene says. A lone track, for which `scene` is None, is left as it is."""

    def __init__(self, scene: SceneSums | None, timeline: Timeline) -> None:
        self.scene, self.timeline = scene, timeline
        self.cues = timeline.time.new_zeros(*timeline.time.shape[:2], width(SceneCues))
        if scene is not None:
            self.cues = torch.cat([self.cues[..., :-1], scene.count.log()], -1)

    def alone(self) -> None:
        """Note the cues of a scene of one, which agrees with itself."""
        self.cues = _ALONE.like(self.cues).expand_as(self.cues)

    def __call__(
        self, q: Tensor, motion_trust: Tensor, axes_trust: Tensor, gate: Tensor, smooth: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """q without the drift that `smooth` takes away, as far as `gate` [B, T, 3] allows, and the further turn
        [B, T, 3] that would square it to the other boxes. The trusts [B, T, 1] weigh each box's say in the two.
        """
        scene, timeline, plain = self.scene, self.timeline, q.detach()
        assert scene is not None
        drift = scene.drift(plain, quaternion_to_matrix(plain), motion_trust, timeline)
        drift = drift - timeline.mean(drift)
        excess = smooth(drift) - drift
        q = quaternion_product(q, rotvec_to_quaternion(gate * excess))
        agreement = scene.agreement(quaternion_to_matrix(q.detach()), axes_trust)
        cos, sin = timeline.mean(agreement).chunk(2, -1)
        snap = torch.atan2(sin, cos + 0.02) / 4  # one angle a track, so it cannot wrap between frames
        self.cues = (
            torch.cat(SceneCues(5 * excess, 5 * snap, 2 * agreement, scene.count.log()), -1).detach().clamp(-5, 5)
        )
        return q, snap


class SceneContext(nn.Module):
    """Adds to each token a projection of the mean token of its video's objects over the same frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.send = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width // 3))
        self.receive = zero_linear(width // 3, width)

    def forward(self, tokens: Tensor, scene: SceneSums | None, share: Tensor) -> Tensor:
        """`share` [B, T / STRIDE, STRIDE, 1] is each frame's part in its token. A lone track hears itself."""
        message = self.send(tokens)
        if scene is not None:
            heard = scene.sum(per_frame(message)).unflatten(1, (-1, STRIDE))
            message = (heard * (share / scene.count.view_as(share))).sum(2)
        return tokens + self.receive(message)
