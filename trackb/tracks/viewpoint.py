"""Where boxes were seen from: the origin of their frame, or somewhere on a map. E_pose divides by that range."""

from enum import Enum

import torch
from torch import Tensor

from trackb.tracks.tracks import Tracks

FAR = 50  # box diagonals from the origin; from there, a box is some ten pixels wide to an ordinary camera
VIEW_COSINE = 0.5  # a camera sees up to 60° from its z axis
FINEST_ERROR = 3e-4  # of the range; an estimator that does better on a far box was not standing at the origin
NEARER = 3  # times; a camera that is this much nearer than the origin is among the boxes
USUAL_RANGE = 5  # box diagonals: about that of cars on a road, and of objects on a table


def _mostly(mask: Tensor) -> bool:
    return bool(2 * mask.sum() > len(mask))


def _in_view(center: Tensor) -> bool:
    return _mostly(center[:, 2] > VIEW_COSINE * center.norm(dim=-1))


class Viewpoint(Enum):
    """Each value is a sentence for the user, on what the center's error is divided by."""

    ORIGIN = "Boxes are in the sensor's frame, so range is the distance from the origin."
    POSES = "Boxes are in a map frame, so range is measured from the camera's poses."
    UNKNOWN = (
        f"Boxes are in a map frame and the camera's place is unknown, so range is taken to be {USUAL_RANGE} times the "
        "true box's diagonal."
    )

    @staticmethod
    def of(tracks: Tracks) -> "Viewpoint":
        """Judged from checked tracks. Boxes are in the sensor's frame, as the schema has it, unless they cannot be."""
        known = tracks.measured
        center, diagonal = tracks.noisy.center[known].double(), tracks.noisy.dims[known].double().norm(dim=-1)
        distance = center.norm(dim=-1)
        far, in_view = _mostly(distance > FAR * diagonal), _in_view(center)
        if in_view and not far:
            return Viewpoint.ORIGIN
        if tracks.extrinsics is not None:
            poses = tracks.extrinsics[known].double()
            seen = torch.einsum("fji,fj->fi", poses[:, :3, :3], center - poses[:, :3, 3])
            if _mostly(NEARER * seen.norm(dim=-1) < distance) or (_in_view(seen) and not in_view):
                return Viewpoint.POSES
        if far and (not in_view or _too_exact(tracks)):
            return Viewpoint.UNKNOWN
        return Viewpoint.ORIGIN

    @property
    def in_map_frame(self) -> bool:
        """If so, the origin means nothing, and extrinsics must not be applied to the boxes."""
        return self is not Viewpoint.ORIGIN

    def ranges(self, tracks: Tracks) -> Tensor:
        """[F] float64 metres from the viewer to each true box. POSES needs the tracks' extrinsics."""
        assert tracks.gt is not None
        center = tracks.gt.center.double()
        if self is Viewpoint.ORIGIN:
            return center.norm(dim=-1)
        usual = USUAL_RANGE * tracks.gt.dims.double().norm(dim=-1)
        if self is Viewpoint.UNKNOWN:
            return usual
        assert tracks.extrinsics is not None
        camera = tracks.extrinsics[:, :3, 3].double()
        ranges = (center - camera).norm(dim=-1)
        has_poses = tracks.any(camera.any(-1))[tracks.track]  # a track that had none was given the identity
        return ranges.where(has_poses & (ranges > 0), usual)


def _too_exact(tracks: Tracks) -> bool:
    """Whether the estimates are closer to the truth than any made from the origin could be."""
    if tracks.gt is None or tracks.gt_valid is None:
        return False
    known = tracks.measured & tracks.gt_valid
    truth = tracks.gt.center[known]
    error = (tracks.noisy.center[known] - truth).norm(dim=-1)
    return _mostly((error > 0) & (error < FINEST_ERROR * truth.norm(dim=-1)))
