"""Move a trajectory from its own frame into its ground truth's."""

from dataclasses import replace

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes, rigid_transform
from trackb.tracks.tracks import Tracks


def _rigid_fit(estimate: Boxes, truth: Boxes) -> Tensor:
    """[4, 4] the least-squares fit of the centers (Umeyama, 1991, without scale)."""
    ours, theirs = (boxes.center - boxes.center.mean(0) for boxes in (estimate, truth))
    covariance = theirs.T @ ours
    # A straight path leaves the turn about itself free, and the orientations then settle it.
    U, _, Vt = torch.linalg.svd(covariance + 1e-6 * (covariance.norm() + 1e-9) * (truth.R @ estimate.R.mT).mean(0))
    R = U @ torch.diag(torch.tensor([1, 1, torch.linalg.det(U @ Vt)], dtype=U.dtype)) @ Vt
    return rigid_transform(R, truth.center.mean(0) - R @ estimate.center.mean(0))


def aligned(tracks: Tracks) -> Tracks:
    """The tracks with each video's estimates moved, as one rigid body, onto its truth."""
    assert tracks.gt is not None and tracks.gt_valid is not None
    noisy, video = tracks.noisy.map(torch.clone), tracks.video[tracks.track]
    for number in video.unique():
        frames = video == number
        if (both := frames & tracks.measured & tracks.gt_valid).any():
            noisy.assign(frames, noisy[frames].transform(_rigid_fit(noisy[both], tracks.gt[both])))
    return replace(tracks, noisy=noisy)
