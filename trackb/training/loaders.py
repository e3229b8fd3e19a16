"""The iterables that a Trainer draws from. They need no workers: a batch is a few gathers on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from trackb.batching.batch import Batch
from trackb.batching.layout import Layout, pack
from trackb.batching.packing import Packer
from trackb.tracks.tracks import Tracks
from trackb.training.schedule import batch_counts

if TYPE_CHECKING:
    from trackb.training.datamodule import TrackDataModule

SAMPLE_FRAMES = 200_000  # of a corpus that streams, from which the length of an epoch is judged
SHARD_FRAMES = {"cpu": 32_768, "cuda": 262_144}  # of held-out videos: a few of the batches that inference takes


class _Loader:
    """Asks the DataModule for the model, device and rank when it needs them, so it may be made before they exist."""

    def __init__(self, data: "TrackDataModule") -> None:
        self.data = data


class TrainingBatches(_Loader):
    """One rank's batches. They depend only on the seed, the epoch and the number of ranks, so a run resumes exactly.

    Videos are cut and packed afresh each epoch, but a Trainer needs epochs of one length on every rank. So an epoch
    may leave out a few batches, or take them twice.
    """

    def __init__(self, data: "TrackDataModule") -> None:
        super().__init__(data)
        self._passes = 0
        self._packed: tuple[Any, Packer, float] | None = None

    def _packer(self, tracks: Tracks) -> Packer:
        return Packer(self.data.model.prepare(replace(tracks, gt_valid=tracks.annotated)), self.data.device)

    def _layout(self, packer: Packer, *key: int) -> tuple[Layout, np.ndarray]:
        """Batches, and the order in which to take them."""
        rng = np.random.default_rng([self.data.seed, *key])
        layout = pack(packer.clock.tiled(self.data.model.config.window, rng), self.data.batch_frames, rng)
        return layout, rng.permutation(len(layout.shapes))

    def _sample(self) -> tuple[Packer, float]:
        """All the training tracks if they fit in memory, or else a few; and the batches that all of them make."""
        data, wanted = self.data, (self.data.model, self.data.device, self.data.batch_frames)
        if self._packed is None or self._packed[0] != wanted:
            rows = data.training_rows
            if not data.resident:
                rows = data.corpus.shards(rows, min(data.capacity, SAMPLE_FRAMES), np.random.default_rng(0))[0]
            packer = self._packer(data.read(rows))
            batches = len(self._layout(packer, 0)[1]) * data.frames / data.corpus.lengths[rows].sum()
            self._packed = wanted, packer, batches
        return self._packed[1:]

    def __len__(self) -> int:
        return int(np.ceil(self._sample()[1] / self.data.ranks))

    def __iter__(self) -> Iterator[Batch]:
        # Being a generator, this runs at the first batch, when a Trainer that resumes has found its place.
        if (trainer := self.data.trainer) is not None and trainer.training:
            yield from self.epoch(trainer.current_epoch, batch_counts(trainer).completed)
        else:
            self._passes += 1
            yield from self.epoch(self._passes - 1)

    def state_dict(self) -> dict[str, Any]:
        """Nothing, but it tells Lightning that these batches resume."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The place comes from the Trainer."""

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        """An epoch's batches, from the one at `start`."""
        data = self.data
        if data.resident:
            packer = self._sample()[0]
            layout, order = self._layout(packer, number)
            mine = np.resize(order, (len(self), data.ranks))[start:, data.rank]
            yield from (placed.batch for placed in packer.batches(layout, mine.tolist()))
            return
        shards = self._own_shards(number)
        frames = np.cumsum([0, *(data.corpus.lengths[rows].sum() for rows in shards)])
        bounds = np.rint(len(self) * frames / frames[-1]).astype(int)
        for place, (rows, first, stop) in enumerate(zip(shards, bounds, bounds[1:])):
            if stop > max(first, start):
                packer = self._packer(data.read(rows))
                layout, order = self._layout(packer, number, data.rank, place)
                mine = np.resize(order, stop - first)[max(0, start - first) :]
                yield from (placed.batch for placed in packer.batches(layout, mine.tolist()))
                del packer  # before the next shard is decoded

    def _own_shards(self, epoch: int) -> list[np.ndarray]:
        """The rows that this rank decodes in an epoch: its share of the videos, dealt afresh."""
        data, rng = self.data, np.random.default_rng([self.data.seed, epoch])
        shares = data.corpus.shards(data.training_rows, -(-data.frames // data.ranks), rng)
        return data.corpus.shards(shares[data.rank % len(shares)], data.capacity, rng)


@dataclass
class Shard:
    """Some whole videos. The module keeps what it derives from them in `cache`."""

    tracks: Tracks | None  # None where a rank has fewer shards than the others, which would wait for it
    cache: Any = None

    def to(self, *args: Any, **kwargs: Any) -> "Shard":
        """Tracks stay on the CPU, whatever Lightning asks; their batches are made on the device."""
        return self


class Shards(_Loader):
    """One rank's share of some videos. Each goes to exactly one rank, so no metric counts a frame twice."""

    def __init__(self, data: "TrackDataModule", rows: np.ndarray, keep: bool = False) -> None:
        super().__init__(data)
        self.rows, self.keep = rows, keep
        self._kept: dict[int, Shard] = {}
        self._kept_for: object = None

    @cached_property
    def _shards(self) -> list[np.ndarray]:
        data = self.data
        share = -(-int(data.corpus.lengths[self.rows].sum()) // data.ranks)
        frames = min(share, SHARD_FRAMES[data.device.type], data.capacity // 2)
        return data.corpus.shards(self.rows, max(1, frames))

    def __len__(self) -> int:
        return -(-len(self._shards) // self.data.ranks)

    def __iter__(self) -> Iterator[Shard]:
        data = self.data
        if self._kept_for != (wanted := (data.model, data.device)):
            self._kept, self._kept_for = {}, wanted
        for place in range(data.rank, len(self) * data.ranks, data.ranks):
            if place >= len(self._shards):
                yield Shard(None)
                continue
            shard = self._kept.get(place) or Shard(data.read(self._shards[place]) or None)
            if self.keep:
                self._kept[place] = shard
            yield shard
