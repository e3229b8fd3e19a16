from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, tracks_of
from trackb.batching.layout import pack
from trackb.batching.packing import Packer
from trackb.config import AugmentConfig
from trackb.geometry.boxes import Boxes
from trackb.training.augment import DRAWS, augment


def packed(truth, noisy):
    packer = Packer(replace(truth, noisy=noisy, gt=truth.noisy, gt_valid=truth.measured), torch.device("cpu"))
    rng = np.random.default_rng(0)
    return next(packer.batches(pack(packer.clock.tiled(64, rng), 1024, rng))).batch


def batch_with_errors(turns):
    """One video, whose tracks are each off by a rotation vector."""
    truth = tracks_of(*(clean_motion(20) for _ in turns))
    errors = torch.tensor(Rotation.from_rotvec(turns).as_matrix())[truth.track]
    return packed(truth, replace(truth.noisy, R=truth.noisy.R @ errors))


def turn_errors(batch):
    first = batch.mask & (batch.seconds == 0)
    noisy, gt = (Rotation.from_matrix(Boxes.from_repr(x[first]).R) for x in (batch.noisy, batch.gt))
    return (gt.inv() * noisy).as_rotvec()[batch.track[first].argsort()]


def test_flipped_errors_in_rotation_keep_their_mean_and_their_distance_from_it():
    turns = np.random.default_rng(0).normal([0.05, 0, -0.03], 0.03, (12, 3))
    batch = batch_with_errors(turns)
    flipped = augment(batch, torch.zeros(*batch.track.shape, DRAWS), AugmentConfig(flip_turns=0.5))
    np.testing.assert_allclose(turn_errors(flipped), 2 * turns.mean(0) - turn_errors(batch), atol=0.01)
    torch.testing.assert_close(flipped.gt, batch.gt)
    torch.testing.assert_close(flipped.noisy[..., :6], batch.noisy[..., :6])


def test_a_few_tracks_keep_their_own_errors():
    batch = batch_with_errors(np.array([[0.3, 0, 0], [0, 0, 0]]))
    flipped = augment(batch, torch.zeros(*batch.track.shape, DRAWS), AugmentConfig(flip_turns=0.5))
    torch.testing.assert_close(flipped.noisy, batch.noisy)


def test_a_video_takes_the_scale_error_of_another():
    truth = replace(tracks_of(*(clean_motion(20) for _ in range(6))), video_id=[*"aaabbb"])
    gt, factor = truth.noisy, torch.tensor([1.2, 0.9])[truth.video[truth.track], None]
    batch = packed(truth, Boxes(factor * gt.center, factor * gt.dims, gt.R))
    draws = torch.zeros(*batch.track.shape, DRAWS)  # each video's partner is that of the first cell
    swapped = augment(batch, draws, AugmentConfig(swap_scale=0.5))
    noisy, true = (Boxes.from_repr(x[batch.mask]) for x in (swapped.noisy, swapped.gt))
    first = (batch.noisy - batch.gt)[0, 0, 3].exp()
    torch.testing.assert_close((noisy.center, noisy.dims), (first * true.center, first * true.dims))
