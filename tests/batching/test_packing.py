import numpy as np
import pytest
import torch

from tests.builders import clean_motion, tracks_of
from trackb.batching.layout import pack
from trackb.batching.packing import Packer
from trackb.batching.windows import Pieces
from trackb.tracks.tracks import Tracks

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
    pieces = packer.clock.tiled(64, rng) if training else packer.clock.overlapping(64, 8 * (1 + seed))
    layout = pack(pieces, 300, rng if training else None)
    assert not training or len(set(layout.shapes)) == 1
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


def test_many_short_tracks_leave_little_padding():
    lengths = np.random.default_rng(0).integers(30, 90, 3000)
    layout = pack(Pieces(lengths.cumsum() - lengths, lengths, np.arange(3000) // 6, 0 * lengths), 8192)
    assert lengths.sum() > 0.9 * sum(rows * length for rows, length in layout.shapes)
