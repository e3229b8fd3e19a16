"""Where the 3D view stands: which way is up, so that it is level, and where the camera is."""

import math

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import dot, normalize, rotate
from trackb.tracks.tracks import Tracks

AXES = {"y": (0.0, -1.0, 0.0), "z": (0.0, 0.0, 1.0)}  # as in a camera's frame, y points down
# In a camera's axes: most look somewhat downward, and this guess suits any pitch from 20° up to 70° down.
_USUAL_UP = torch.tensor([0, -math.cos(math.radians(25)), -math.sin(math.radians(25))], dtype=torch.float64)
MAX_ROLL = math.radians(15)  # a vertical that needs the camera to be rolled further is some leaning object's
MIN_AGREEMENT = 0.9  # the mean of the boxes' upright axes is shorter than this if they tumble or lean every way
SNAP = math.radians(3)  # a frame that is this near to level is taken to be level


def _nearest_axis(R: Tensor, direction: Tensor) -> Tensor:
    """[..., 3] the column of R [..., 3, 3], with either sign, that is nearest to a direction [..., 3]."""
    along = rotate(R.mT, direction)
    return rotate(R, along.sign() * (along.abs() == along.abs().amax(-1, keepdim=True)))


def up_in_world(boxes: Boxes, R_world_cam: Tensor) -> Tensor:
    """[3] up in a world frame, from F boxes in it and the camera's rotation [F, 3, 3] at each.

    A world frame is often the first camera's, tilted as that was. But objects mostly stand on a side, and cameras are
    seldom rolled.
    """
    R_world_cam, frame = R_world_cam.double(), torch.eye(3, dtype=torch.float64)
    guess = normalize(rotate(R_world_cam, _USUAL_UP).mean(0))
    up = _nearest_axis(boxes.R.double(), guess).nanmean(0)
    roll = dot(R_world_cam[..., 0], normalize(up)).abs().median().asin()
    if not (up.norm() > MIN_AGREEMENT and roll < MAX_ROLL):
        return normalize(_nearest_axis(frame, -R_world_cam[..., 1].mean(0)))
    up = normalize(up)
    return axis if dot(axis := _nearest_axis(frame, up), up) > math.cos(SNAP) else up


def up_of(tracks: Tracks, in_world: bool, estimate: Boxes) -> Tensor:
    """[3] up in the tracks' frame. The truth's boxes tell, and the `estimate` [F] where there is none."""
    if not in_world:
        return torch.tensor(AXES["y"])
    boxes = estimate
    if tracks.gt is not None and tracks.gt_valid is not None and tracks.gt_valid.any():
        boxes = tracks.gt.only(tracks.gt_valid)
    if tracks.extrinsics is not None:
        return up_in_world(boxes, tracks.extrinsics[:, :3, :3])
    _, along_y, along_z = boxes.R.abs().amax(-1).nanmean(0)  # how closely some axis of the boxes keeps to each
    return torch.tensor(AXES["y" if along_y > along_z else "z"])


def camera_places(tracks: Tracks, in_world: bool) -> Tensor:
    """[F, 3] the camera in the tracks' frame; NaN where that is unknown."""
    if in_world and tracks.extrinsics is not None:
        return tracks.extrinsics[:, :3, 3]
    return torch.full((tracks.frames, 3), torch.nan if in_world else 0.0)
