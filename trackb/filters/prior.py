"""`rts` as a model's Kalman box. This is how camera poses help a model that never sees them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trackb.filters.baselines import Baseline, baseline, with_kalman
from trackb.geometry import labellings
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import norm
from trackb.tracks.tracks import Tracks
from trackb.tracks.viewpoint import Viewpoint

LOST_SHAKE = 0.3  # of the keyframes' own noise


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


def with_rts_prior_on(wanted: Tensor, tracks: Tracks, symmetric: bool) -> Tracks:
    """Likewise, self-tuned, for the `wanted` [N] tracks only. The others keep the Kalman box that they have, if any."""
    made, here = with_rts_prior(tracks.select(wanted.nonzero()[:, 0]), symmetric), wanted[tracks.track]
    assert made.kalman is not None and made.kalman_valid is not None
    valid = torch.zeros_like(here) if tracks.kalman_valid is None else tracks.kalman_valid
    kalman = (tracks.kalman or tracks.noisy).map(torch.clone)
    kalman.assign(here, made.kalman.to(kalman.center.dtype))
    return tracks.changed(kalman=kalman, kalman_valid=valid.masked_scatter(here, made.kalman_valid))


def keeping_shake(estimate: Boxes, tracks: Tracks, checked: Tensor, symmetric: bool) -> Boxes:
    """`estimate`, with the Kalman box's centers or rotations on those `checked` [N] tracks whose shake it has lost.

    A violent shake looks like noise to a model, while a Kalman box that was made from the camera's poses has it right.
    The two should differ by something smooth.
    """
    assert tracks.kalman is not None and tracks.kalman_valid is not None
    symmetries = labellings.ALL if symmetric else labellings.PLAIN
    keys = tracks.measured & tracks.kalman_valid & checked[tracks.track]
    before = tracks.neighbours(keys)[0].roll(1)
    steps, prior = keys & tracks.continues & keys[before] & (before < torch.arange(tracks.frames)), tracks.kalman

    def unsteadiness(boxes: Boxes) -> list[Tensor]:
        """[N] each: how far the boxes' difference from the prior usually moves, in the center and the rotation."""
        turn = boxes.labelled_like(prior.R, symmetries).R @ prior.R.mT
        differences = boxes.center - prior.center, turn.flatten(1)
        return [tracks.median(norm(x - x[before])[:, 0], steps) for x in differences]

    center, R = (
        (ours > LOST_SHAKE * noise)[tracks.track]
        for ours, noise in zip(unsteadiness(estimate), unsteadiness(tracks.noisy))
    )
    prior = prior.labelled_like(estimate.R, symmetries)
    return Boxes(
        prior.center.where(center[:, None], estimate.center), estimate.dims, prior.R.where(R[:, None, None], estimate.R)
    )
