"""The LightningDataModule: memory-mapped Arrow rows in, padded box_repr batches out."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from lightning import LightningDataModule

from trackb.batching.batch import Batch
from trackb.batching.packing import Packer, pack
from trackb.config import DataConfig
from trackb.corpus.corpus import ADVICE, Corpus
from trackb.errors import InputError
from trackb.geometry.labellings import FLIPS, nearest_labelling
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks

BYTES_PER_FRAME = 2000  # the measured peak while a shard is decoded, checked and aligned, with a margin
MIN_CATEGORY_TRACKS, MIN_CATEGORY_VIDEOS, MAX_CATEGORIES = 8, 3, 2048
HONEST, MOSTLY_HONEST = 0.9, 0.75
BATCHES_PER_EPOCH, BATCH_FRAMES = 100, (1024, 4096)


@dataclass(frozen=True)
class Step:
    """One rank's share of a training step."""

    batch: Batch
    frames: int  # on all ranks together
    progress: float  # the share of the epoch that is done, half way through this step


@dataclass
class HeldOut:
    """Some validation videos. The module keeps what it derives from them in `cache`."""

    tracks: Tracks | None  # None on a rank that has none
    cache: Any = None


class TrackDataModule(LightningDataModule):
    """Checks the whole corpus on construction, so that a fault stops a job before it trains.

    A corpus within the memory cap is decoded once and stays on the device. A larger one streams in shards of whole
    videos. Batches depend only on the seed, the epoch and the number of ranks.
    """

    def __init__(self, config: DataConfig, seed: int, window: int) -> None:
        super().__init__()
        assert config.path is not None
        self.config, self.seed, self.window = config, seed, window
        self.prepare: Callable[[Tracks], Tracks] = lambda tracks: tracks  # the model's once-a-track work
        self.corpus = corpus = Corpus(config.path)
        if config.symmetric is not None:
            corpus.symmetric = config.symmetric
        self.validation_videos = corpus.validation_videos(config.val_fraction, config.split_seed)
        self.groups = ["gt", *["kalman"] * (config.prior != "noisy" or corpus.has("kalman"))]
        self.capacity = max(1, int(config.max_memory_gb * 2**30 / BYTES_PER_FRAME))
        self.resident = corpus.lengths.sum() <= self.capacity
        self.findings, self._labels = Findings(), torch.zeros(3)
        self.training_rows, self._training = self._scan(corpus.training_rows(self.validation_videos), "training")
        self.validation_rows, self._validation = self._scan(corpus.rows_of(self.validation_videos), "validation")
        if config.skip_faulty:
            self.findings.oddities["faulty tracks, left out"] = len({fault.track for fault in self.findings.faults})
        self.frames = int(corpus.lengths[self.training_rows].sum())
        self._packer: Packer | None = None
        self._held_out: list[HeldOut] = []

    def _scan(self, rows: np.ndarray, purpose: str) -> tuple[np.ndarray, Tracks | None]:
        """The sound rows and, if the corpus is resident, their tracks."""
        kept, tracks, usable = [], None, False
        for shard in self.corpus.shards(rows, self.capacity):
            tracks = None  # free the last shard first
            tracks, sound = self.corpus.read_sound(shard, self.groups, self.findings)
            if not self.config.skip_faulty:
                self.findings.raise_faults(self.corpus.source, f"{ADVICE} --data.skip_faulty true leaves them out.")
            kept.append(sound)
            if purpose == "training":
                self._count_labels(tracks)
            usable |= bool((tracks.scored if purpose == "validation" else tracks.annotated).any())
        if not usable:
            raise InputError(
                f"{self.corpus.source}: the split by column video_id leaves no {purpose} frame with ground truth. "
                "Give it at least two videos, and list some but not all of them in val_video_ids.json."
            )
        return np.sort(np.concatenate(kept)), tracks if self.resident else None

    def _count_labels(self, tracks: Tracks) -> None:
        """Keyframes: in all, with the ground truth's axis order, and on tracks where that order is the commonest."""
        assert tracks.gt is not None
        boxes = tracks.kalman if self.config.prior == "kalman" and tracks.kalman is not None else tracks.noisy
        keys = tracks.measured & tracks.scored
        order = nearest_labelling(boxes.R[keys], tracks.gt.R[keys]) // FLIPS
        counts = torch.bincount(6 * tracks.track[keys] + order, minlength=6 * len(tracks)).view(-1, 6)
        self._labels += torch.stack([counts.sum(), counts[:, 0].sum(), counts[counts.argmax(-1) == 0].sum()])

    def label_policy(self) -> Literal["honest", "majority", "learned"]:
        """The least that these labels need. A learned order overfits a small corpus whose labels were right."""
        keyframes, right, mostly_right = self._labels.tolist()
        if right >= HONEST * keyframes:
            return "honest"
        return "majority" if mostly_right >= MOSTLY_HONEST * keyframes else "learned"

    def vocabulary(self) -> list[str]:
        """The categories that are common enough in the training videos for a model to learn from."""
        pairs = [(self.corpus.category[row], self.corpus.video_id[row]) for row in self.training_rows]
        videos = Counter(category for category, _ in set(pairs))
        common = Counter(category for category, _ in pairs if category).most_common(MAX_CATEGORIES)
        return sorted(name for name, n in common if n >= MIN_CATEGORY_TRACKS and videos[name] >= MIN_CATEGORY_VIDEOS)

    @property
    def batch_frames(self) -> int:
        """Frames in one device's batch."""
        return self.config.batch_frames or int(np.clip(self.frames // BATCHES_PER_EPOCH, *BATCH_FRAMES))

    def _pack(self, tracks: Tracks, device: torch.device) -> Packer:
        return Packer(self.prepare(replace(tracks, gt_valid=tracks.annotated)), device)

    def _packers(self, rng: np.random.Generator, device: torch.device) -> Iterator[Packer]:
        if self._training is not None:
            self._packer, self._training = self._pack(self._training, device), None
        if self._packer is not None:
            yield self._packer
            return
        for shard in self.corpus.shards(self.training_rows, self.capacity, rng):
            yield self._pack(self.corpus.read(shard, self.groups), device)

    def steps(self, epoch: int, device: torch.device, rank: int = 0, ranks: int = 1) -> Iterator[Step]:
        """One epoch. Every rank plans all of it and takes its own batches, so all take equally many."""
        rng, done = np.random.default_rng([self.seed, epoch]), 0.0
        for packer in self._packers(rng, device):
            layout = pack(packer.clock.tiled(self.window, rng), self.batch_frames, rng)
            order = rng.permutation(len(layout.shapes))
            order = np.resize(order, (-(-len(order) // ranks), ranks))
            frames = np.bincount(layout.batch, layout.pieces.length)[order].sum(1)
            share = layout.pieces.length.sum() / self.frames / len(order)
            for placed, count in zip(packer.batches(layout, order[:, rank].tolist()), frames.tolist()):
                yield Step(placed.batch, int(count), float(done + share / 2))
                done += share
            del packer

    def train_dataloader(self) -> "_Reiterable":
        """Whichever epoch the Trainer is in."""
        trainer = self.trainer
        assert trainer is not None
        place = trainer.strategy.root_device, trainer.global_rank, trainer.world_size
        epochs: Any = trainer.fit_loop.epoch_progress
        # On resuming, the first iterator is made while `current_epoch` is still one behind.
        return _Reiterable(lambda: self.steps(epochs.current.processed, *place))

    def val_dataloader(self) -> "_Reiterable":
        """This rank's validation videos, each on exactly one rank."""
        return _Reiterable(self._validation_shards)

    def _validation_shards(self) -> Iterator[HeldOut]:
        assert self.trainer is not None
        mine = set(self.validation_videos[self.trainer.global_rank :: self.trainer.world_size])
        chosen = np.flatnonzero([self.corpus.video_id[row] in mine for row in self.validation_rows])
        if not len(chosen):
            yield HeldOut(None)  # Lightning would skip an empty validation, and the other ranks would wait
        elif self._validation is not None:
            self._held_out = self._held_out or [HeldOut(self._validation.select(chosen.tolist()))]
            yield from self._held_out
        else:
            for shard in self.corpus.shards(self.validation_rows[chosen], max(1, self.capacity // 2)):
                yield HeldOut(self.corpus.read(shard, self.groups))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Batches are made on the device."""
        return batch


@dataclass(frozen=True)
class _Reiterable:
    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()
