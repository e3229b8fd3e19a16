"""Give a track one labelling from end to end, however each of its frames happened to name its axes."""

import math

import numpy as np
import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.columnwise import (
    COLUMNS,
    matrix_to_quaternion,
    norm,
    quaternion_inverse,
    quaternion_product,
    quaternion_to_rotvec,
    rotvec_to_quaternion,
    to_columns,
)
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import rotvec_to_matrix
from trackb.tracks.tracks import Tracks

MAX_STEP = 0.2  # the most that one keyframe moves the reference, in radians or log dims
EVIDENCE = 1.0  # radians that other labels must save on one step; for a cube, that is a turn of 74°
LEAST_PACE = 0.03  # radians a step at which even a still box might turn while it is not seen
UNSTEADY_DIMS, MOST_DIMS_WEIGHT = 0.15, 10  # log dims that move this much a frame count once; steadier ones, more
NEIGHBOURS = 7  # keyframes that vote on the spin and on where to start
# A box standing upright before a camera that looks a little downward, as most do; y counts ten times.
_UPRIGHT = rotvec_to_matrix(torch.tensor([math.radians(20), 0, 0])) * torch.tensor([1, 10, 1])
# [4, 16] takes a quaternion a to the matrix whose rows are a times 1, i, j and k.
_TIMES = Constant(quaternion_product(torch.eye(4)[:, :, None], torch.eye(4)).mT.flatten(1))
_LIKENESS = Constant(1e-7 * labellings.MATRICES.value.flatten(1) @ labellings.MATRICES.value.flatten(1).T)


def align(tracks: Tracks, boxes: Boxes, known: Tensor, flips_only: bool = False, trusting: bool = True) -> Tensor:
    """[F] labellings that make the `known` boxes agree along each track, with y down and x to the right.

    If `trusting`, a track that shows no sign of `renaming` keeps its own labels, but for one turn of them all. Any
    other gets the labels under which it moves least. Frames that are not `known` get labelling 0.
    """
    labelling = torch.zeros(tracks.frames, dtype=torch.long)
    doubted = known & renaming(tracks, boxes, known)[tracks.track] if trusting else known
    keys = known.nonzero()[:, 0]
    keyframes = boxes.take(keys)
    if doubted.any():
        labelling[doubted] = _steadiest(tracks, boxes, doubted.nonzero()[:, 0], flips_only)
        keyframes = keyframes.relabel(labelling[keys])
    standing = upright(keyframes.R.float(), tracks.track[keys], len(tracks))
    return labellings.COMPOSE[labelling, standing[tracks.track]] * known


def renaming(tracks: Tracks, boxes: Boxes, known: Tensor) -> Tensor:
    """[N] whether, on each track, some step between `known` boxes is far shorter under other labels.

    A step proves nothing if it spans a gap in which the box, at its usual pace, could have turned that far.
    """
    keys = known.nonzero()[:, 0]
    keyframes, within = boxes.take(keys), tracks.track[keys].diff() == 0
    if _calm(keyframes.R.numpy(), keyframes.dims.numpy(), within.numpy()):
        return torch.zeros(len(tracks), dtype=torch.bool)
    track = tracks.track[keys[1:]]
    steps = torch.bincount(track[within], minlength=len(tracks))

    def usual(values: Tensor) -> Tensor:
        return (values.new_zeros(len(tracks)).index_add_(0, track, values.where(within, 0)) / steps)[track]

    q, log_dims = _columns(keyframes)
    turn = quaternion_product(quaternion_inverse(q[:, 1:]), q[:, :-1])
    weight = dims_weight(usual(_unsteadiness(log_dims)[1:]))
    cost = labellings.mismatch(turn, log_dims[:, 1:], log_dims[:, :-1], weight, COLUMNS)
    least, elapsed = cost.amin(0), tracks.seconds[keys].diff()
    gap = elapsed / usual(elapsed.log()).exp()  # in usual steps
    blind = (gap > 1.5) & (gap * (usual(least) + LEAST_PACE) > math.pi / 4)
    return torch.bincount(track[within & (cost[0] - least > EVIDENCE) & ~blind], minlength=len(tracks)) > 0


def _calm(R: np.ndarray, dims: np.ndarray, within: np.ndarray) -> bool:
    """Whether no step `within` a track is long enough for other labels to save `EVIDENCE` on it. This is quick."""
    cosine = (np.einsum("nij,nij->n", R[:-1], R[1:]) - 1) / 2
    stretch = np.abs(np.log(dims[1:] / dims[:-1])).sum(-1) / 3
    # Other labels turn at least a quarter, less the step's own angle.
    saving = 2 * np.arccos(np.minimum(np.maximum(cosine, -1), 1)) - np.pi / 2 + MOST_DIMS_WEIGHT * stretch
    return bool((saving[within] < EVIDENCE).all())


def _columns(boxes: Boxes) -> tuple[Tensor, Tensor]:
    """The quaternions [4, K] and log dims [3, K], in float32."""
    R = to_columns(boxes.R.flatten(1).float()).unflatten(0, (3, 3))
    return matrix_to_quaternion(R), to_columns(boxes.dims).log().float()


def _unsteadiness(log_dims: Tensor) -> Tensor:
    """[K] how far the log dims [3, K], taken in order of size, have moved since the column before."""
    shortest, longest = log_dims.amin(0), log_dims.amax(0)
    shape = torch.stack([shortest, log_dims.sum(0) - shortest - longest, longest])
    return (shape - shape.roll(1, 1)).abs().mean(0)


def _steadiest(tracks: Tracks, boxes: Boxes, keys: Tensor, flips_only: bool) -> Tensor:
    """For the boxes at the frames `keys`, the labellings found by a walk outward from each track's calmest."""
    track = tracks.track[keys]
    counts = torch.bincount(track, minlength=len(tracks))
    first = counts.cumsum(0) - counts
    q, log_dims = _columns(boxes.take(keys))
    if flips_only:
        log_dims = torch.arange(3.0)[:, None].expand_as(log_dims)  # so steady and unlike that no walk will swap them
    turn, weight, roughness = _steps(q, log_dims, tracks.seconds[keys], first[track], (first + counts - 1)[track])
    calmest_first = np.lexsort((roughness.numpy().round(2), track.numpy()))
    first, counts = first[counts > 0], counts[counts > 0]
    return _walk(turn, log_dims, weight, calmest_first[first.numpy()], first, counts)


def upright(R: Tensor, track: Tensor, count: int) -> Tensor:
    """For each of `count` tracks, the labelling that turns its aligned rotations most nearly y down and x right."""
    opens = track.diff(prepend=track[:1] - 1) != 0  # the first frame breaks the tie for one that turns whole circles
    total = R.new_zeros(count, 3, 3).index_add_(0, track, R * (1 + 0.3 * opens)[:, None, None])
    return labellings.nearest_labelling(total, _UPRIGHT.to(R))


def dims_weight(unsteadiness: Tensor) -> Tensor:
    """How much dims count against the angle, given how far log dims move between frames.

    Where sizes are steady, they tell a quarter turn from a change of labels.
    """
    return UNSTEADY_DIMS / unsteadiness.clamp(UNSTEADY_DIMS / MOST_DIMS_WEIGHT, UNSTEADY_DIMS)


def _steps(q: Tensor, log_dims: Tensor, seconds: Tensor, first: Tensor, last: Tensor) -> tuple[Tensor, ...]:
    """For each keyframe: the turn from the previous one's axes [4, K], the weight of dims, and the local roughness.

    The turn leaves out a steady spin, or a reference would fall 45° behind a fast one and rename its axes.
    """
    index = torch.arange(len(seconds))
    previous = torch.maximum(index - 1, first)
    near = (index + torch.arange(NEIGHBOURS)[:, None] - NEIGHBOURS // 2).maximum(first + 1).minimum(last).flatten()

    def nearby(x: Tensor) -> Tensor:
        return x.index_select(-1, near).unflatten(-1, (NEIGHBOURS, -1))

    def median(x: Tensor) -> Tensor:
        return torch.from_numpy(np.partition(x.numpy(), NEIGHBOURS // 2, -2)[..., NEIGHBOURS // 2, :].copy())

    inverse, q_before = quaternion_inverse(q), q.index_select(1, previous)
    elapsed = (seconds - seconds[previous]).float()
    weight = dims_weight(nearby(_unsteadiness(log_dims) * (index > first)).mean(0))
    turn = quaternion_product(inverse, q_before)
    # The step's own angle is what is being measured, so here the dims have most of the say.
    cost, best = labellings.mismatch(turn, log_dims, log_dims.index_select(1, previous), 2 * weight, COLUMNS).min(0)
    renamed = quaternion_product(q, labellings.look_up(labellings.QUATERNIONS.like(q), best, COLUMNS))
    step = quaternion_to_rotvec(quaternion_product(renamed, quaternion_inverse(q_before)))
    rates = nearby(step / elapsed.clamp_min(1e-9))
    rate = median(rates)
    scatter = median(norm((rates - rate[:, None]).transpose(0, 1))[:, 0])
    steadiness = (1 - (1.5 * scatter / norm(rate)) ** 4).clamp_min(0)
    spin = rate * steadiness * torch.minimum(elapsed, 3 * nearby(elapsed).amin(0))
    carried = quaternion_product(rotvec_to_quaternion(spin), q_before)
    return quaternion_product(inverse, carried), weight, nearby(cost).mean(0)


def _walk(turn: Tensor, log_dims: Tensor, weights: Tensor, anchor: np.ndarray, first: Tensor, counts: Tensor) -> Tensor:
    """Walk outward from each anchor, giving each keyframe the labelling closest to a running reference.

    All walks advance together, in NumPy because the arrays of one step can be tiny. The cost is that of
    `labellings.mismatch`.
    """
    spans = np.concatenate([(first + counts - 1).numpy() - anchor, anchor - first.numpy()])
    lanes = np.argsort(-spans, kind="stable")
    start, direction = np.tile(anchor, 2)[lanes], np.where(lanes < len(anchor), 1, -1)
    active = np.searchsorted(-spans[lanes], -np.arange(spans.max()))
    ends = active.cumsum()
    lane = np.arange(active.sum()) - np.repeat(ends - active, active)
    visited = torch.from_numpy(start[lane] + direction[lane] * np.repeat(np.arange(1, len(active) + 1), active))
    backward = torch.from_numpy(direction[lane] < 0)
    turn = turn.index_select(1, visited + backward)
    turn = torch.where(backward, quaternion_inverse(turn), turn)
    carries = (turn.T @ _TIMES.like(turn)).view(-1, 4, 4).numpy()
    log_dims = log_dims.T.contiguous()
    shapes = labellings.in_each_order(log_dims.index_select(0, visited)).numpy()

    weight, group = weights[visited, None].numpy(), labellings.QUATERNIONS.like(log_dims).numpy()
    signed, order = np.stack([-group, group], 1), np.arange(labellings.ALL) // labellings.FLIPS
    averaging = np.repeat(order == np.arange(6)[:, None], 3, 0).astype(np.float32) / 6
    reference, reference_dims = np.tile(group[0], (len(start), 1)), log_dims.numpy()[start]
    chosen, rows = np.zeros(len(lane), np.int64), np.arange(len(start))
    for count, end in zip(active.tolist(), ends.tolist()):
        here, row = slice(end - count, end), rows[:count]
        reference = np.einsum("ni,nij->nj", reference[:count], carries[here])
        cosine = reference @ group.T
        half_angle = np.arccos(np.minimum(np.abs(cosine), 1))
        apart = shapes[here] - reference_dims[:count, None]
        chosen[here] = best = (half_angle + (np.abs(apart).reshape(count, 18) * weight[here]) @ averaging).argmin(1)
        gain = MAX_STEP / 2 / np.maximum(half_angle[row, best], MAX_STEP)
        reference += gain[:, None] * (signed[best, (cosine[row, best] > 0).view(np.int8)] - reference)
        reference /= np.sqrt(np.einsum("ni,ni->n", reference, reference))[:, None]
        reference_dims[:count] += np.minimum(np.maximum(apart[row, order[best]] / 2, -MAX_STEP), MAX_STEP)
    return torch.zeros(len(log_dims), dtype=torch.long).index_put_((visited,), torch.from_numpy(chosen))


def align_smooth(
    tracks: Tracks, boxes: Boxes, known: Tensor, guide: Boxes, guided: Tensor, trusting: bool = True
) -> Tensor:
    """[F] labellings for boxes that are smooth already: continuous along a track, and mostly like `guide`'s."""
    previous = torch.where(tracks.continues, tracks.neighbours(known)[0].roll(1), torch.arange(tracks.frames))
    labelling = labellings.nearest_labelling(boxes.R, boxes.R.index_select(0, previous)).where(known, 0)
    if trusting and labelling.any():
        doubted = known & tracks.any(labelling != 0)[tracks.track]
        labelling = labelling.where(renaming(tracks, boxes, doubted)[tracks.track], 0)
    if labelling.any():
        position, stride = torch.arange(tracks.frames) - tracks.starts[tracks.track], 1
        while stride < tracks.lengths.max():  # a running product of the changes, by doubling
            labelling = labellings.COMPOSE[labelling, labelling.roll(stride).where(position >= stride, 0)]
            stride *= 2
        boxes = boxes.relabel(labelling)
    wanted = count_votes(tracks, labellings.nearest_labelling(boxes.R, guide.R), known & guided).argmax(-1)
    return labellings.COMPOSE[labelling, wanted[tracks.track]]


def count_votes(tracks: Tracks, labelling: Tensor, voters: Tensor) -> Tensor:
    """[N, 24] the share of each track's voting frames that have each labelling."""
    cells = (tracks.track * labellings.ALL + labelling)[voters]
    votes = torch.bincount(cells, minlength=len(tracks) * labellings.ALL).view(-1, labellings.ALL)
    return votes / votes.sum(-1, keepdim=True).clamp_min(1)


def elect(votes: Tensor, order: Tensor | None = None) -> Tensor:
    """[N] the labelling that most frames had, out of those with a given axis order (by default the commonest)."""
    if order is None:
        order = votes.unflatten(-1, (-1, labellings.FLIPS)).sum(-1).argmax(-1)
    support = votes + votes @ _LIKENESS.like(votes)  # an order that no frame had takes the nearest heading
    headings = support.view(-1, labellings.FLIPS).argmax(-1).view(-1, labellings.AXIS_ORDERS)
    return labellings.FLIPS * order + headings.gather(1, order[:, None])[:, 0]
