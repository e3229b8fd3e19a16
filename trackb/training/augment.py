"""Augmentation of a batch on its device. A video's objects change together, so they still share a camera."""

from dataclasses import replace

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.config import AugmentConfig
from trackb.geometry.columnwise import (
    COLUMNS,
    dot,
    quaternion_to_matrix,
    rotate_back,
    rotvec_to_quaternion,
    to_columns,
    to_rows,
)
from trackb.geometry.pose import Pose
from trackb.geometry.precision import Constant
from trackb.geometry.rotations import norm
from trackb.models.timeline import Timeline

_FOR_SCENE, _FOR_FRAME, _FOR_TRACK, _FOR_SWAP, _FOR_FLIP = slice(0, 4), 4, slice(5, 7), slice(7, 9), slice(9, 12)
DRAWS = _FOR_FLIP.stop  # uniform numbers for each cell of a batch
CROWD = 3  # objects, from which what they have in common is the video's error and not their own
MANY_TRACKS = 8  # in a batch, from which their mean error is the estimator's
LOST = 0.5  # radians; a keyframe that is farther off counts less in its track's mean error
_MIRROR = Constant(torch.tensor([-1.0, 1, 1, 1, 1, 1, 1, -1, -1, -1, 1, 1]))  # x to -x, for the camera and the box


def augment(batch: Batch, draws: Tensor, config: AugmentConfig) -> Batch:
    """The batch changed by `draws` [B, T, DRAWS]. They are passed in so that a CUDA graph can be given the same."""
    if config == AugmentConfig():
        return batch
    by_scene, by_track = draws.flatten(0, 1)[batch.scene], draws.flatten(0, 1)[batch.track]
    if config.swap_scale:
        batch = _with_scale_errors_swapped(batch, by_scene[..., _FOR_SWAP], config.swap_scale)
    if config.flip_turns:
        batch = _with_turn_errors_flipped(batch, to_columns(by_track[..., _FOR_FLIP]) < config.flip_turns)
    mirror, reverse, yaw, lose_kalman = by_scene[..., _FOR_SCENE].unbind(-1)
    lose_category, sparseness = by_track[..., _FOR_TRACK].unbind(-1)
    signs = _MIRROR.like(draws).where(mirror[..., None] < config.mirror, 1)
    angle = (yaw[..., None] - 0.5) * (config.yaw * 12**0.5)
    cos, sin = angle.cos(), angle.sin()

    def moved(box_repr: Tensor | None) -> Tensor | None:
        if box_repr is None:
            return None
        x, y, z, log_dims, top, middle = (box_repr * signs).split([1, 1, 1, 3, 3, 3], -1)
        top = cos * top + sin * torch.linalg.cross(top, middle)
        return torch.cat([cos * x + sin * z, y, cos * z - sin * x, log_dims, top, middle], -1)

    direction = torch.where(reverse < config.reverse, -1.0, 1.0)
    changes = {name: moved(getattr(batch, name)) for name in ("noisy", "kalman", "gt")}
    changes |= {"seconds": batch.seconds * direction, "step": batch.step * direction}
    changes["measured"] = batch.measured & (draws[..., _FOR_FRAME] >= 2 * sparseness * config.drop_keyframes)
    if batch.kalman_valid is not None:
        changes["kalman_valid"] = batch.kalman_valid & (lose_kalman >= config.drop_kalman)
    if batch.category is not None:
        changes["category"] = batch.category * (lose_category >= config.drop_category)
    return replace(batch, **changes)  # type: ignore[arg-type]


def _with_scale_errors_swapped(batch: Batch, draws: Tensor, chance: float) -> Batch:
    """Some videos with another's mean error in range and size, so that a model cannot learn each one's by heart."""
    assert batch.gt is not None and batch.gt_valid is not None
    ranges = [(norm(x[..., :3]) + 1e-6).log() for x in (batch.noisy, batch.gt)]
    errors = torch.cat([ranges[0] - ranges[1], (batch.noisy - batch.gt)[..., 3:6].mean(-1, keepdim=True)], -1)
    known, opens = (x[..., None].float() for x in (batch.measured & batch.gt_valid, batch.mask & (batch.seconds == 0)))
    counted = torch.cat([errors * known, known, opens], -1).flatten(0, 1)
    sums = torch.zeros_like(counted).index_add(0, batch.scene.flatten(), counted)[batch.scene]
    total, keyframes, objects = sums.split([2, 1, 1], -1)
    own, crowded = total / keyframes.clamp_min(1), (objects >= CROWD) & (keyframes > 0)

    wanted, partner = draws[..., :1] < chance, (draws[..., 1] * (batch.scene.numel() - 1)).long()
    change = (own.flatten(0, 1)[partner] - own) * (wanted & crowded & crowded.flatten(0, 1)[partner])

    def rescaled(box_repr: Tensor) -> Tensor:
        center, log_dims, rot6d = box_repr.split([3, 3, 6], -1)
        return torch.cat([center * change[..., :1].exp(), log_dims + change[..., 1:], rot6d], -1)

    return replace(batch, noisy=rescaled(batch.noisy), kalman=None if batch.kalman is None else rescaled(batch.kalman))


def _with_turn_errors_flipped(batch: Batch, flip: Tensor) -> Batch:
    """Each track's mean error in rotation, about the axes that `flip` [3, N] marks, reflected in that of all tracks.

    Its size stays, and so does the estimator's own bias, but a model cannot learn its sign by heart.
    """
    assert batch.gt is not None and batch.gt_valid is not None
    timeline, (seen, gt) = Timeline(batch), (Pose.from_repr(to_columns(x), COLUMNS) for x in (batch.noisy, batch.gt))
    turn = gt.relabel(gt.nearest_labelling(seen)).turn_to(seen)
    error, known = 2 * turn[1:] * turn[:1].sign(), timeline.measured * batch.gt_valid.reshape(1, -1)
    weight = known / (1 + dot(error, error) / LOST**2)
    own = timeline.mean(error * weight) / timeline.mean(weight).clamp_min(1e-6)
    usual = (own * known).sum(1, keepdim=True) / known.sum().clamp_min(1)
    enough = (batch.mask & (batch.seconds == 0)).sum() >= MANY_TRACKS
    change = quaternion_to_matrix(rotvec_to_quaternion(2 * (usual - own) * (flip & enough)))

    def turned(box_repr: Tensor) -> Tensor:
        rows = rotate_back(change, to_columns(box_repr[..., 6:]).unflatten(0, (2, 3)))
        return torch.cat([box_repr[..., :6], to_rows(rows.flatten(0, 1), timeline.shape)], -1)

    return replace(batch, noisy=turned(batch.noisy), kalman=None if batch.kalman is None else turned(batch.kalman))
