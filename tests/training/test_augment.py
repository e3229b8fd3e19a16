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


def batch_with_errors(turns):
    """One video, whose tracks are each off by a rotation vector."""
    truth = tracks_of(*(clean_motion(20) for _ in turns))
    gt = truth.noisy
    noisy = Boxes(gt.center, gt.dims, gt.R @ torch.tensor(Rotation.from_rotvec(turns).as_matrix())[truth.track])
    packer, rng = (
        Packer(replace(truth, noisy=noisy, gt=gt, gt_valid=truth.measured), torch.device("cpu")),
        np.random.default_rng(0),
    )
    return next(packer.batches(pack(packer.clock.tiled(64, rng), 1024, rng))).batch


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
