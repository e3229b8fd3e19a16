from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.builders import clean_motion, config_for, tracks_of
from trackb.batching.packing import Packer, pack
from trackb.tracks.tracks import Tracks
from trackb.training.datamodule import TrackDataModule

CPU = torch.device("cpu")


def random_tracks(seed):
    rng = np.random.default_rng(seed)

    def track():
        return clean_motion(int(rng.integers(1, 150)), start_ns=10**18 + int(rng.integers(80)) * 10**8)

    return Tracks.cat([tracks_of(*(track() for _ in range(rng.integers(1, 6))), video=str(n)) for n in range(7)])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("training", [True, False])
def test_batches_hold_every_frame_with_its_time_and_scene(seed, training):
    tracks, rng = random_tracks(seed), np.random.default_rng(seed)
    packer, seen = Packer(tracks, CPU), torch.zeros(tracks.frames)
    layout = pack(packer.clock.tiled(64, rng), 300, rng) if training else pack(packer.clock.overlapping(64), 300)
    for placed in packer.batches(layout):
        batch, frame = placed.batch.map(lambda x, mask=placed.batch.mask: x[mask]), placed.frame[placed.batch.mask]
        seen += frame.bincount(minlength=tracks.frames)
        assert not placed.batch.measured[~placed.batch.mask].any()
        assert max(batch.slot.max(), batch.track.max(), batch.scene.max()) < placed.frame.numel()
        torch.testing.assert_close(batch.noisy, tracks.noisy[frame].to_repr().float())
        stamps, video = tracks.timestamps_ns[frame], tracks.video[tracks.track[frame]]
        same_scene = batch.scene[:, None] == batch.scene
        assert (video[:, None] == video)[same_scene].all()
        assert torch.equal(batch.slot[:, None] == batch.slot, same_scene & (stamps[:, None] == stamps))
        for track in batch.track.unique():
            mine = batch.track == track
            np.testing.assert_allclose(batch.seconds[mine], (stamps[mine] - stamps[mine][0]) / 1e9, atol=1e-5)
    assert seen.min() == 1 and seen.max() == (1 if training else 2)


@pytest.mark.parametrize("memory", [2.0, 0.002])
def test_ranks_share_an_epoch_equally_whether_or_not_it_streams(corpus, memory):
    config = replace(config_for("both", corpus).data, batch_frames=256, max_memory_gb=memory)
    data = TrackDataModule(config, 0, 256)
    assert data.resident == (memory == 2.0)
    alone = list(data.steps(3, CPU))
    assert sum(int(step.batch.mask.sum()) for step in alone) == data.frames
    assert all(torch.equal(a.batch.noisy, b.batch.noisy) for a, b in zip(alone, data.steps(3, CPU), strict=True))
    assert [step.frames for step in alone] != [step.frames for step in data.steps(4, CPU)]
    for shares in zip(*(data.steps(3, CPU, rank, 3) for rank in range(3)), strict=True):
        assert sum(int(step.batch.mask.sum()) for step in shares) == shares[0].frames
        assert 0 < shares[0].progress < 1
