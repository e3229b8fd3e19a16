"""What a video's objects tell one another, with no camera pose: they share its motion, gravity and often its walls."""

from collections.abc import Callable
from itertools import combinations_with_replacement, permutations
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from trackb.batching.batch import STRIDE, Batch
from trackb.geometry.columnwise import (
    quaternion_inverse,
    quaternion_product,
    quaternion_to_matrix,
    rotate_back,
    rotvec_to_quaternion,
)
from trackb.geometry.precision import Constant
from trackb.models.blocks import Linear, zero_linear
from trackb.models.groups import channels, width
from trackb.models.timeline import Timeline, group_sums

# The distinct entries of v ⊗ v and of v ⊗ v ⊗ v ⊗ v, each as a product of two earlier ones; and how often each occurs.
_PAIRS, _QUADRUPLES = (list(combinations_with_replacement(range(3), power)) for power in (2, 4))
_SQUARES = Constant(torch.tensor(_PAIRS).T.contiguous())
_FOURTHS = Constant(torch.tensor([[_PAIRS.index(x[half : half + 2]) for x in _QUADRUPLES] for half in (0, 2)]))
_OCCURRENCES = Constant(torch.tensor([[float(len(set(permutations(x))))] for x in _QUADRUPLES]))


class SceneSums:
    """Sums over the objects that one video shows at one frame. Cells are columns, as in `Timeline`."""

    def __init__(self, batch: Batch) -> None:
        assert batch.slot is not None
        self._slot = batch.slot.where(batch.mask, batch.slot.numel()).flatten()  # padding has a slot to itself
        real = batch.mask.float().reshape(1, -1)
        self.count = self.sum(real).clamp_min(1)
        # For `token_means`: the first frame of every token, then the second, and so on.
        self._slot_by_phase, real, count = (x.view(-1, STRIDE).T.contiguous() for x in (self._slot, real, self.count))
        self._share = real / (real.sum(0).clamp_min(1) * count)

    def sum(self, x: Tensor) -> Tensor:
        """For x [C, N], the sum over each frame's objects."""
        return group_sums(x, self._slot, x.shape[1] + 1)

    def token_means(self, tokens: Tensor) -> Tensor:
        """For tokens [N / STRIDE, C], the mean over each one's frames of the mean token of the frame's objects."""
        frames = torch.cat([tokens.T.contiguous()] * STRIDE, 1)
        sums = group_sums(frames, self._slot_by_phase.flatten(), frames.shape[1] + 1)
        return (sums.unflatten(1, (STRIDE, -1)) * self._share).sum(1).T.contiguous()

    def drift(self, q: Tensor, trust: Tensor, timeline: Timeline) -> Tensor:
        """[3, N] how far each box has turned, about its own axes, beyond what the scene as a whole has.

        For a still object that is error, up to a constant. `trust` [1, N] weighs each box's vote.
        """
        adjacent = (self._slot == timeline.before(self._slot[None]) + 1).float()
        step = 2 * quaternion_product(q, quaternion_inverse(timeline.before(q)))[1:]
        trust = trust * adjacent + 1e-9
        steps, votes = self.sum(torch.cat([step * trust, trust])).split_with_sizes([3, 1])
        return timeline.running_sum(rotate_back(quaternion_to_matrix(q), (step - steps / votes) * adjacent))

    def agreement(self, R: Tensor, trust: Tensor) -> Tensor:
        """[6, N] for each axis of each box, the mean cos 4θ and then sin 4θ of the turn θ onto the scene's boxes.

        Quarter turns rename a box's axes, hence 4θ. With i and j the two other axes and v = e_i + √-1 e_j, (a · v)⁴
        gives both for another box's axis a. The scene is summed as the tensor Σ a ⊗ a ⊗ a ⊗ a, so the cost is linear
        in the number of objects. `trust` [3, N] weighs each axis: a round object knows only where up is.
        """
        axes, real, imaginary = R, R.roll(-1, 1), R.roll(-2, 1)  # [coordinate, axis, N]
        for first, second in (_SQUARES.like(R), _FOURTHS.like(R)):
            (a, b), (c, d) = ((real.index_select(0, i), imaginary.index_select(0, i)) for i in (first, second))
            real, imaginary = torch.addcmul(a * c, b, d, value=-1), torch.addcmul(a * d, b, c)
            axes = axes.index_select(0, first) * axes.index_select(0, second)
        own = torch.cat([(axes * trust).sum(1) * (_OCCURRENCES.like(R) / 2), trust.mean(0, keepdim=True)])
        scene, votes = self.sum(own).split_with_sizes([len(_QUADRUPLES), 1])
        return torch.cat([(scene[:, None] * part).sum(0) for part in (real, imaginary)]) / votes.clamp_min(1e-9)


@channels
class SceneCues(NamedTuple):
    """What the scene said of the last estimate, about each of its axes, and how many objects it has."""

    drift: Annotated[Tensor, 3]
    snap: Annotated[Tensor, 3]
    agreement: Annotated[Tensor, 6]
    log_objects: Annotated[Tensor, 1]


class Steadying:
    """Turns estimates toward what their scene says. A lone track, for which `scene` is None, is left as it is."""

    def __init__(self, scene: SceneSums | None, timeline: Timeline) -> None:
        self.scene, self.timeline = scene, timeline
        self.cues = timeline.time.new_zeros(width(SceneCues), timeline.time.shape[1])
        if scene is not None:
            self.cues = torch.cat([self.cues[:-1], scene.count.log()])

    def alone(self, axes_trust: Tensor) -> None:
        """Note the cues of a scene of one. About each axis it agrees with itself, as far as it trusts the other two."""
        trust, zeros = axes_trust.detach().expand(3, -1), torch.zeros_like(self.cues[:3])
        agreement = torch.cat([3 - 3 * trust / trust.sum(0), zeros])
        self.cues = torch.cat(SceneCues(zeros, zeros, agreement, zeros[:1]))

    def __call__(
        self, q: Tensor, motion_trust: Tensor, axes_trust: Tensor, gate: Tensor, smooth: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """q without the drift that `smooth` takes away, as far as `gate` [3, N] allows, and the further turn
        [3, N] that would square it to the other boxes. The trusts weigh each box's say in the two.
        """
        scene, timeline = self.scene, self.timeline
        assert scene is not None
        drift = scene.drift(q.detach(), motion_trust, timeline)
        drift = drift - timeline.mean(drift)
        excess = smooth(drift) - drift
        q = quaternion_product(q, rotvec_to_quaternion(gate * excess))
        agreement = scene.agreement(quaternion_to_matrix(q.detach()), axes_trust)
        cos, sin = timeline.mean(agreement).split(3)
        snap = torch.atan2(sin, cos + 0.02) / 4  # one angle a track, so it cannot wrap between frames
        with torch.no_grad():
            self.cues = torch.cat(SceneCues(5 * excess, 5 * snap, 2 * agreement, scene.count.log())).clamp(-5, 5)
        return q, snap


class SceneContext(nn.Module):
    """Adds to each token a projection of the mean token of its video's objects over the same frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.send = nn.Sequential(nn.LayerNorm(width), Linear(width, width // 3))
        self.receive = zero_linear(width // 3, width)

    def forward(self, tokens: Tensor, scene: SceneSums | None) -> Tensor:
        """A lone track hears itself."""
        message = self.send(tokens)
        if scene is not None:
            message = scene.token_means(message.flatten(0, 1).float()).view_as(message)
        return tokens + self.receive(message)
