"""What every filter does first and last: go to the world frame, align the labels, and come back."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes, invert_transform
from trackb.geometry.rotations import matrix_to_quaternion, normalize
from trackb.tracks import alignment
from trackb.tracks.tracks import Tracks
from trackb.tracks.viewpoint import Viewpoint


def steps(tracks: Tracks) -> Tensor:
    """[F] the time since the frame before, in the track's median steps; zero where a track begins."""
    elapsed = tracks.steady_ns.diff(prepend=tracks.steady_ns[:1]).where(tracks.continues, 0).double() / 1e9
    return elapsed / tracks.step_seconds[tracks.track]


@dataclass(frozen=True)
class Measurements:
    """Tracks' keyframes in float64, under one labelling, in the world frame where there are camera poses."""

    tracks: Tracks
    boxes: Boxes  # [F], interpolated between keyframes
    ray: Tensor  # [F, 3] the direction from the camera
    T_world_given: Tensor | None  # [F, 4, 4]; None if the boxes stay in the frame that they came in
    votes: Tensor | None  # [N, 24] for the labelling that restores the input's; None without symmetry

    @staticmethod
    def of(tracks: Tracks, symmetric: bool) -> "Measurements":
        """Take the measurements from checked tracks."""
        boxes, votes, T_world_given = tracks.noisy.to(torch.float64), None, None
        camera = torch.zeros_like(boxes.center)
        if tracks.extrinsics is not None:
            camera = tracks.extrinsics[:, :3, 3].double()
            if not Viewpoint.of(tracks).in_map_frame:
                T_world_given = tracks.extrinsics.double()
                boxes = boxes.transform(T_world_given)
        if symmetric:
            labelling = alignment.align(tracks, boxes, tracks.measured)
            boxes = boxes.relabel(labelling)
            votes = alignment.count_votes(tracks, labellings.INVERSE[labelling], tracks.measured)
        boxes = tracks.fill(boxes, tracks.measured)
        return Measurements(tracks, boxes, normalize(boxes.center - camera), T_world_given, votes)

    @property
    def in_world(self) -> bool:
        """Whether the camera's own motion is known to be out of the boxes."""
        return self.tracks.extrinsics is not None

    @cached_property
    def size(self) -> Tensor:
        """[F, 1] the cube root of each box's volume."""
        return self.boxes.dims.log().mean(-1, keepdim=True).exp()

    @cached_property
    def quaternion(self) -> Tensor:
        """[F, 4]."""
        return matrix_to_quaternion(self.boxes.R)

    @cached_property
    def keys(self) -> Tensor:
        """[F] the keyframes. A track with none is filtered like any other, from all its frames, and then discarded."""
        return self.tracks.measured | ~self.tracks.any(self.tracks.measured)[self.tracks.track]

    @cached_property
    def keyframes(self) -> "Measurements":
        """The same tracks with only their K keyframes."""
        keys = self.keys
        if self.tracks.measured.all():
            return self
        T_world_given = None if self.T_world_given is None else self.T_world_given[keys]
        columns = self.boxes[keys], self.ray[keys], T_world_given
        return Measurements(replace(self.tracks, measured=keys).where(keys), *columns, self.votes)

    def between(self, at_keyframes: Boxes) -> Boxes:
        """[F] boxes that are `at_keyframes` [K], and are interpolated between them as the input's are."""
        boxes = self.boxes.map(torch.clone)
        boxes.assign(self.keys, at_keyframes)
        return self.tracks.fill(boxes, self.keys)

    def to_camera(self, boxes: Boxes, upright: bool = False) -> Boxes:
        """Filtered boxes in the frame that they came in, named as most of the input was or else with y down.

        A track with no measurement gets NaN.
        """
        tracks = self.tracks
        if self.T_world_given is not None:
            boxes = boxes.transform(invert_transform(self.T_world_given))
        if self.votes is not None:
            names = alignment.upright(boxes.R, tracks.track, len(tracks)) if upright else alignment.elect(self.votes)
            boxes = boxes.relabel(names[tracks.track])
        return boxes.only(tracks.any(tracks.measured)[tracks.track]).to(tracks.noisy.center.dtype)
