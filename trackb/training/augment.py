"""Augmentation of a batch on its device. A video's objects change together, so they still share a camera."""

from dataclasses import replace

import torch
from torch import Tensor

from trackb.batching.batch import Batch
from trackb.config import AugmentConfig
from trackb.geometry.precision import Constant

DRAWS = 7  # uniform numbers for each cell of a batch: four for a scene, one for a frame, and two for a track
_MIRROR = Constant(torch.tensor([-1.0, 1, 1, 1, 1, 1, 1, -1, -1, -1, 1, 1]))  # x to -x, for the camera and the box


def augment(batch: Batch, draws: Tensor, config: AugmentConfig) -> Batch:
    """The batch changed by `draws` [B, T, DRAWS]. They are passed in so that a CUDA graph can be given the same."""
    if config == AugmentConfig():
        return batch
    mirror, reverse, yaw, lose_kalman = draws.flatten(0, 1)[batch.scene][..., :4].unbind(-1)
    lose_category, sparseness = draws.flatten(0, 1)[batch.track][..., 5:].unbind(-1)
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
    changes["measured"] = batch.measured & (draws[..., 4] >= 2 * sparseness * config.drop_keyframes)
    if batch.kalman_valid is not None:
        changes["kalman_valid"] = batch.kalman_valid & (lose_kalman >= config.drop_kalman)
    if batch.category is not None:
        changes["category"] = batch.category * (lose_category >= config.drop_category)
    return replace(batch, **changes)  # type: ignore[arg-type]
