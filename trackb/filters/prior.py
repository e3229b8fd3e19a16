"""`rts` as a model's Kalman box. This is how camera poses help a model that never sees them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trackb.filters.baselines import Baseline, baseline, with_kalman
from trackb.tracks.tracks import Tracks
from trackb.tracks.viewpoint import Viewpoint


def posed(tracks: Tracks) -> Tensor:
    """[N] the tracks whose camera has poses, and moves."""
    if tracks.extrinsics is None:
        return torch.zeros(len(tracks), dtype=torch.bool)
    return tracks.any((tracks.extrinsics != tracks.extrinsics[tracks.starts][tracks.track]).flatten(1).any(1))


def tuned_prior(training: Tracks | None, symmetric: bool) -> dict[str, Any]:
    """What a checkpoint stores of an rts that is tuned on these tracks."""
    in_world = training is not None and bool(posed(training).any()) and not Viewpoint.of(training).in_map_frame
    return {"settings": baseline("rts", training, symmetric).describe()["settings"], "in_world": in_world}


def with_rts_prior(tracks: Tracks, symmetric: bool, tuned: dict[str, Any] | None = None) -> Tracks:
    """The tracks with rts as their Kalman box: as `tuned`, or else tuned on each track itself.

    Settings that were tuned in the world frame would smooth a camera's motion away, so they need its poses.
    """
    if tuned is None or (tuned["in_world"] and tracks.extrinsics is None):
        return with_kalman(tracks, baseline("rts", None, symmetric)(tracks).boxes)
    boxes = Baseline.restore("rts", tuned["settings"], symmetric)(tracks).boxes
    if tuned["in_world"] and not (moving := posed(tracks)).all():
        rest = (~moving).nonzero()[:, 0]
        unposed = replace(tracks.select(rest), extrinsics=None)
        boxes.assign(tracks.frames_of(rest), baseline("rts", None, symmetric)(unposed).boxes)
    return with_kalman(tracks, boxes)
