"""The objective: L1 on the center, L1 on log dims, and the flip-invariant geodesic angle. Nothing on acceleration."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trackb.batching.batch import Batch
from trackb.config import LossConfig
from trackb.geometry import labellings
from trackb.geometry.pose import Pose
from trackb.geometry.rotations import norm, quaternion_angle
from trackb.metrics import COVERAGE
from trackb.models.base import Prediction

TERMS = ("center", "dims", "angle", "labels", "bounds", "early")


def _box_errors(pose: Pose, gt: Pose, symmetries: int, per_range: bool) -> Tensor:
    """[B, T, 3] the center, dims and angle terms, against the closest of `symmetries` labellings of the truth."""
    with torch.no_grad():
        gt = gt.relabel(gt.nearest_labelling(pose, symmetries))
    center = (pose.center - gt.center).abs().sum(-1) / (gt.distance.squeeze(-1) if per_range else 3)
    dims = (pose.log_dims - gt.log_dims).abs().mean(-1)
    return torch.stack([center, dims, quaternion_angle(gt.turn_to(pose))], -1)


def loss_terms(prediction: Prediction, batch: Batch, config: LossConfig, symmetries: int) -> Tensor:
    """The weighted `TERMS` [6], each summed over the frames that have ground truth.

    `symmetries` is 1 for objects without symmetry, 4 for the flips, and 24 for a model that names its axes afterwards.
    """
    assert batch.gt is not None and batch.gt_valid is not None
    gt, pose = Pose.from_repr(batch.gt), prediction.pose

    def weighted(errors: Tensor) -> list[Tensor]:
        return [weight * error for weight, error in zip((config.center, config.dims, config.angle), errors.unbind(-1))]

    errors = _box_errors(pose, gt, symmetries, config.per_range)
    labels = bounds = early = torch.zeros_like(batch.seconds)
    for earlier in prediction.earlier:
        early = early + config.early * sum(weighted(_box_errors(earlier, gt, symmetries, config.per_range)))
    if prediction.order_logits is not None:
        order = pose.map(Tensor.detach).nearest_labelling(gt) // labellings.FLIPS
        labels = config.labels * cross_entropy(prediction.order_logits.mT, order, reduction="none")
    if prediction.log_bounds is not None:
        actual = torch.cat([norm(pose.center - gt.center) + 1e-5 * gt.distance, errors[..., 2:] + 1e-5], -1).detach()
        excess = actual.log() - prediction.log_bounds
        bounds = config.bounds * torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess).sum(-1)

    valid = emphasis = batch.gt_valid.float()
    if config.balance:
        same = batch.same_track * valid[:, None]
        typical = (same * errors.detach().sum(-1)[:, None]).sum(-1) / same.sum(-1).clamp_min(1)
        emphasis = valid * (4 * typical + 0.08) ** -config.balance
    boxes = [term * emphasis for term in weighted(errors)]
    return torch.stack([*boxes, labels * valid, bounds * valid, early * emphasis]).sum((1, 2))
