"""What the pictures show of each box at each frame. The page and the saved figures both draw these numbers."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.iou import box_iou
from trackb.geometry.rotations import matrix_to_rotvec
from trackb.tracks import alignment
from trackb.tracks.tracks import Estimate, Tracks

HOLE_STEPS = 3  # no line is drawn across a gap in time of more than this many usual steps
UNTICKED = ("one_euro", "ukf")  # left out of a track's pictures until the reader asks, or they would hide the rest
PANELS = {
    "error": {"distance": "center error (m)", "angle": "angle error (°)", "IoU": "IoU"},
    "center": {axis: f"center {axis} (m)" for axis in "xyz"},
    "turn": {f"turn_{axis}": f"turned about {axis} (°)" for axis in "xyz"},
    "sides": {f"side_{axis}": f"side {axis} (m)" for axis in "xyz"},
}


@dataclass(frozen=True)
class Curves:
    """Per-frame values [F] of some tracks.

    Attributes:
        tracks: Whose frames they are.
        guide: The source that errors are measured from: the truth, or without one the first model.
        sources: For the truth and each method, the quantities of `PANELS`, the box's rotation vector (`rotvec_x` and
            so on) and any bounds (`distance_bound`, `angle_bound`). NaN where the source has no box.
    """

    tracks: Tracks
    guide: str
    sources: dict[str, dict[str, Tensor]]

    @property
    def after_hole(self) -> Tensor:
        """[F] the frames that no line reaches from the one before."""
        seconds = self.tracks.seconds
        return seconds - seconds.roll(1) > HOLE_STEPS * self.tracks.step_seconds[self.tracks.track]

    @property
    def unscored(self) -> Tensor:
        """[F] the frames that the report's means leave out. Without ground truth there are no means."""
        return ~self.tracks.scored if self.guide == "truth" else torch.zeros_like(self.tracks.measured)


def _by_axis(prefix: str, vectors: Tensor) -> dict[str, Tensor]:
    return {prefix + axis: values for axis, values in zip("xyz", vectors.T)}


def _steady_labels(tracks: Tracks, noisy: Boxes) -> Boxes:
    """The input under one labelling along each track, as the smoothers read it. It owes nothing to the truth."""
    keyframes = noisy.relabel(alignment.align(tracks, noisy, tracks.measured))
    return noisy.labelled_like(tracks.fill(keyframes, tracks.measured).R)


def _labelled_once(tracks: Tracks, boxes: Boxes, guide: Boxes) -> Boxes:
    """Each track under the one labelling that is nearest to the guide's over all its frames.

    A labelling for each frame would jump by 90° wherever the error passes 45°.
    """
    agreement = tracks.sum((guide.R.mT @ boxes.R).nan_to_num(0))
    return boxes.relabel(labellings.nearest_labelling(agreement, torch.eye(3).to(agreement))[tracks.track])


def _turned(tracks: Tracks, R: Tensor) -> Tensor:
    """[F, 3] the sum of the rotation vectors of a track's steps so far. Unlike Euler angles, it never wraps."""
    total = matrix_to_rotvec(R @ R.roll(1, 0).mT).nan_to_num(0).cumsum(0)
    return total - total[tracks.starts[tracks.track]]


def trace(
    tracks: Tracks, estimates: Mapping[str, Estimate], symmetric: bool, ious: Mapping[str, Tensor] | None = None
) -> Curves:
    """The curves of the tracks' truth, if any, and of `estimates`, one of which is `model`.

    `ious` has each estimate's IoU with the truth, if that is known already.
    """
    shown = {name: estimate.boxes.to(torch.float64) for name, estimate in estimates.items()}
    present = {"noisy": tracks.any(tracks.measured)[tracks.track]}
    if tracks.kalman_valid is not None:
        present["kalman"] = tracks.kalman_valid
    guide_name, guide = "model", shown["model"]
    if tracks.gt is not None and tracks.gt_valid is not None and tracks.gt_valid.any():
        truth, has_truth = tracks.gt.to(torch.float64), tracks.any(tracks.gt_valid)[tracks.track]
        guide_name, guide = "truth", tracks.fill(truth, tracks.gt_valid).where(has_truth, guide)
        shown, present = {"truth": truth} | shown, present | {"truth": tracks.gt_valid}
    if symmetric:
        shown["noisy"] = _steady_labels(tracks, shown["noisy"])
    guide_turned, sources = _turned(tracks, guide.R), {}
    for name, boxes in shown.items():
        if name in present:
            boxes = boxes.only(present[name])
        if symmetric and name != guide_name:
            boxes = _labelled_once(tracks, boxes, guide)
        off_guide = matrix_to_rotvec(boxes.R @ guide.R.mT)
        sources[name] = values = (
            _by_axis("", boxes.center)
            | _by_axis("side_", boxes.dims)
            | _by_axis("rotvec_", matrix_to_rotvec(boxes.R))
            | _by_axis("turn_", (guide_turned + off_guide).rad2deg())
        )
        if name != guide_name:
            distance = (boxes.center - guide.center).norm(dim=-1)
            iou = ious[name] if ious and guide_name == "truth" else box_iou(boxes, guide)
            errors = {"distance": distance, "angle": off_guide.norm(dim=-1).rad2deg(), "IoU": iou}
            known = distance.isfinite() & present.get("truth", True)
            values |= {key: error.where(known, torch.nan) for key, error in errors.items()}
    for name, estimate in estimates.items():
        if estimate.center_bound is not None and estimate.angle_bound is not None:
            sources[name] |= {"distance_bound": estimate.center_bound, "angle_bound": estimate.angle_bound.rad2deg()}
    return Curves(tracks, guide_name, sources)
