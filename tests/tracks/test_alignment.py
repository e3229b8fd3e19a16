import numpy as np
import pytest
import torch

from tests.builders import boxes_of, clean_motion, tracks_of, with_noise
from trackb.geometry.labellings import nearest_labelling
from trackb.tracks import alignment


def scrambled(boxes, seed):
    return boxes.relabel(torch.from_numpy(np.random.default_rng(seed).integers(24, size=len(boxes))))


@pytest.mark.parametrize(("spin", "noise"), [(0, 0.1), (3, 0.05), (6, 0.02), (11, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_any_labels_become_one_even_on_a_fast_spin(seed, spin, noise):
    truth = clean_motion(80, spin=spin)
    tracks = tracks_of(with_noise(truth, seed, noise), clean_motion(1), clean_motion(2))
    results = []
    for attempt in range(2):
        boxes = scrambled(tracks.noisy, attempt)
        results.append(boxes.relabel(alignment.align(tracks, boxes, tracks.measured)))
    assert len(nearest_labelling(results[0].R[:80], boxes_of(truth).R).unique()) == 1
    torch.testing.assert_close(results[0].to_repr(), results[1].to_repr())
    assert results[0].R[:, 1, 1].min() > 0.5


def test_a_burst_of_outliers_does_not_rename_the_rest():
    truth = clean_motion(60, spin=0.1)
    noisy = with_noise(truth)
    noisy["R"][30:33] = with_noise(truth, 1, 1.0)["R"][30:33]
    tracks = tracks_of(noisy)
    aligned = tracks.noisy.relabel(alignment.align(tracks, tracks.noisy, tracks.measured))
    names = nearest_labelling(aligned.R, boxes_of(truth).R)
    assert len(torch.cat([names[:30], names[33:]]).unique()) == 1


def test_smooth_boxes_follow_their_guide():
    tracks = tracks_of(clean_motion(70, spin=1), clean_motion(9))
    boxes, known = scrambled(tracks.noisy, 0), torch.arange(79) % 7 != 0
    aligned = boxes.relabel(alignment.align_smooth(tracks, boxes, known, tracks.noisy, known))
    torch.testing.assert_close(aligned.R[known], tracks.noisy.R[known])


def changes_of_label(track):
    tracks = tracks_of(track)
    return int((alignment.align(tracks, tracks.noisy, tracks.measured).diff() != 0).sum())


@pytest.mark.parametrize("dims", [(1, 1, 1), (1, 0.5, 0.7)])
def test_labels_stand_on_a_fast_spin_and_across_a_blind_turn(dims):
    spin = with_noise(clean_motion(60, spin=10.5), level=0.02) | {"dims": np.tile(dims, (60, 1)) * 1.0}
    assert changes_of_label(spin) == 0
    turned = clean_motion(60, spin=0) | {"dims": spin["dims"]}
    turned["R"][30:] = turned["R"][30:] @ np.diag([-1.0, 1, -1])
    assert changes_of_label(turned) == 1  # from one frame to the next, that is a flip
    turned["timestamps_ns"][30:] += 5 * 10**9
    assert changes_of_label(turned) == 0
