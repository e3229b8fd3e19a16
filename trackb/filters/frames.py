"""What every filter does first and last: go to the world frame, align the labels, and come back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes, invert_transform
from trackb.geometry.rotations import norm, normalize
from trackb.tracks import alignment
from trackb.tracks.tracks import Tracks


@dataclass(frozen=True)
class Measurements:
    """Tracks' keyframes in float64, under one labelling, in the world frame where there are camera poses."""

    tracks: Tracks
    boxes: Boxes  # [F], interpolated between keyframes
    ray: Tensor  # [F, 3] the direction from the camera
    distance: Tensor  # [F, 1] from the camera
    votes: Tensor | None  # [N, 24] for the labelling that restores the input's; None without symmetry

    @staticmethod
    def of(tracks: Tracks, symmetric: bool) -> "Measurements":
        """Take the measurements from checked tracks."""
        boxes, votes = tracks.noisy.to(torch.float64), None
        camera = torch.zeros_like(boxes.center)
        if tracks.extrinsics is not None:
            boxes, camera = boxes.transform(tracks.extrinsics.double()), tracks.extrinsics[:, :3, 3].double()
        if symmetric:
            labelling = alignment.align(tracks, boxes, tracks.measured)
            boxes = boxes.relabel(labelling)
            votes = alignment.count_votes(tracks, labellings.INVERSE[labelling], tracks.measured)
        boxes = tracks.fill(boxes, tracks.measured)
        return Measurements(tracks, boxes, normalize(boxes.center - camera), norm(boxes.center - camera), votes)

    def to_camera(self, boxes: Boxes, upright: bool = False) -> Boxes:
        """Filtered boxes in the camera frame, named as most of the input was or else with y down.

        A track with no measurement gets NaN.
        """
        tracks = self.tracks
        if tracks.extrinsics is not None:
            boxes = boxes.transform(invert_transform(tracks.extrinsics.double()))
        if self.votes is not None:
            names = alignment.upright(boxes.R, tracks.track, len(tracks)) if upright else alignment.elect(self.votes)
            boxes = boxes.relabel(names[tracks.track])
        return boxes.only(tracks.any(tracks.measured)[tracks.track]).to(tracks.noisy.center.dtype)
