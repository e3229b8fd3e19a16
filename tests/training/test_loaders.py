"""What the DataModule hands out, alone and on several ranks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import trackb
from tests.training.small import small_data

STREAMING = 0.001  # gigabytes


def on_rank(corpus, rank, ranks, device="cpu", **settings):
    data = small_data(corpus, **settings)
    strategy = SimpleNamespace(root_device=torch.device(device))
    data.trainer = SimpleNamespace(global_rank=rank, world_size=ranks, strategy=strategy)
    return data


def frames_in(batches):
    return [tuple(box) for batch in batches for box in batch.gt[batch.mask].tolist()]


def test_a_batch_needs_no_trainer_and_suits_the_default_module(corpus):
    data = trackb.TrackDataModule(corpus)
    data.setup("fit")
    loader = data.train_dataloader()
    batch = next(iter(loader))
    assert batch.noisy.shape == (*batch.mask.shape, 12) and batch.mask.ndim == 2
    assert frames_in([batch]) != frames_in([next(iter(loader))])  # another epoch
    data.attach((module := trackb.SmootherModule()).model)
    assert module(next(iter(loader))).pose.center.isfinite().all()


@pytest.mark.parametrize("memory", [2.0, STREAMING])
def test_ranks_take_equally_many_batches_which_cover_the_training_videos(corpus, memory):
    shares = [on_rank(corpus, rank, 2, max_memory_gb=memory) for rank in range(2)]
    assert shares[0].resident == (memory == 2.0)
    loaders = [data.train_dataloader() for data in shares]
    epochs = [list(loader.epoch(3)) for loader in loaders]
    assert len(epochs[0]) == len(epochs[1]) == len(loaders[0]) == len(loaders[1])
    everything = {tuple(box) for box in shares[0].read(shares[0].training_rows).gt.to_repr().float().tolist()}
    taken = set(frames_in(epochs[0] + epochs[1]))
    assert len(taken) > 0.8 * len(everything)
    assert frames_in(loaders[1].epoch(3, start=2)) == frames_in(epochs[1][2:])
    assert frames_in(loaders[1].epoch(4)) != frames_in(epochs[1])


def test_a_rank_that_streams_decodes_only_its_own_videos(corpus, monkeypatch):
    decoded = []
    for rank in range(3):
        data = on_rank(corpus, rank, 3, max_memory_gb=STREAMING)
        loader, read = data.train_dataloader(), data.read
        assert len(loader) > 1
        monkeypatch.setattr(data, "read", lambda rows, read=read: decoded.append(rows) or read(rows))
        list(loader.epoch(0))
    assert np.array_equal(np.sort(np.concatenate(decoded)), data.training_rows)


def test_each_validation_video_goes_to_one_rank(corpus):
    shares = [on_rank(corpus, rank, 3) for rank in range(3)]
    shards = [list(data.val_dataloader()) for data in shares]
    assert [len(own) for own in shards] == [1, 1, 1]
    videos = [video for (shard,) in shards if shard.tracks for video in set(shard.tracks.video_id)]
    assert sorted(videos) == shares[0].split.validation


@pytest.mark.parametrize(
    ("device", "frames", "batch", "scale"),
    [
        ("cpu", 10**7, 4096, 1),
        ("cuda", 10**7, 32768, 8**0.5),
        ("cuda", 280_000, 20_000, (100 / 14) ** 0.5),
        ("cuda", 150_000, 1500, 1),
    ],
)
def test_the_batch_and_the_rate_suit_the_device_and_the_corpus(corpus, device, frames, batch, scale):
    data = on_rank(corpus, 0, 1, device, batch_frames=None)
    data.frames = frames
    assert (data.batch_frames, data.lr_scale) == (batch, pytest.approx(scale))
    assert on_rank(corpus, 0, 1, device, batch_frames=32768).lr_scale == 1
