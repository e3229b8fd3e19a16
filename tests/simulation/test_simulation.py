import pytest
import torch

from tests.builders import run
from trackb.commands.simulate import VIDEOS
from trackb.corpus.corpus import Corpus
from trackb.geometry.rotations import matrix_to_rotvec
from trackb.simulation import scenes
from trackb.simulation.corpora import simulate
from trackb.simulation.signals import Random


@pytest.mark.parametrize("kind", VIDEOS)
def test_a_seed_fixes_a_sound_corpus(kind, tmp_path):
    run("simulate", kind, "--out", tmp_path / "c", "--seed=3", "--videos=2")
    stored = Corpus(tmp_path / "c").read(groups=["gt", "kalman"])
    assert stored.scored.any() and Corpus(tmp_path / "c").symmetric == (kind != "tumbling")
    torch.testing.assert_close(stored.noisy.center, simulate(kind, 3, range(2)).noisy.center)
    assert not torch.equal(stored.gt.center[0], simulate(kind, 4, range(2)).gt.center[0])


@pytest.mark.parametrize("seed", range(6))
def test_tumbling_conserves_a_symmetric_tops_angular_momentum(seed):
    R = scenes.tumbling(Random(seed), 0.5 * torch.arange(2000).double()).boxes.R[0]
    rate, axis = matrix_to_rotvec(R[2:] @ R[:-2].mT), R[1:-1, :, 2]
    spin = (rate * axis).sum(-1, keepdim=True) * axis
    # Some ratio of inertias must make (rate - spin) + ratio × spin constant.
    steady, varying = rate - spin - (rate - spin).mean(0), spin - spin.mean(0)
    ratio = -(steady * varying).sum() / varying.square().sum()
    assert (steady + ratio * varying).abs().max() < 1e-3 * rate.norm(dim=-1).mean()
    assert 0.5 < rate.norm(dim=-1).mean().rad2deg() < 2.6
