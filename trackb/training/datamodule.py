"""The LightningDataModule: memory-mapped Arrow rows in, padded box_repr batches out."""

import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule

from trackb.config import Config, ModelConfig, Prior
from trackb.config.reading import load_config
from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import video_digests
from trackb.corpus.splits import Split
from trackb.errors import InputError
from trackb.filters.baselines import tuning_sample
from trackb.filters.prior import tuned_prior, with_rts_prior
from trackb.models.base import TrackModel, build_model
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks
from trackb.tracks.viewpoint import Viewpoint
from trackb.training.census import Census
from trackb.training.loaders import Shards, TrainingBatches
from trackb.training.optimizer import AMPLE_FRAMES
from trackb.training.threads import spin_only_when_idle

BYTES_PER_FRAME = 2000  # the measured peak while a shard is decoded, checked and aligned, with a margin
# A CPU is as fast on small batches as on large ones, so it takes many steps. A GPU's step costs much the same up to
# tens of thousands of frames, so it takes few. A small corpus is done in seconds anyway, and its anchor pulls once a
# step, so there a GPU takes a CPU's batches.
BATCHES_PER_EPOCH = {"cpu": 100, "cuda": 14}
MIN_BATCH_FRAMES, MAX_BATCH_FRAMES = 1024, {"cpu": 4096, "cuda": 32_768}
OPEN_BIAS_VIDEOS = 100  # errors persist through a video, so with fewer an ungated bias overfits


class TrackDataModule(LightningDataModule):
    """A corpus, split by video.

    `settings` are those under `data:` in a config, such as `prior` and `batch_frames`, and their defaults are
    configs/both.yaml's. `setup` checks the whole corpus, so that a fault stops a job before it trains. A corpus within
    the memory cap is decoded once and stays on the device; a larger one streams in shards of whole videos.
    """

    def __init__(self, path: str | Path, **settings: Any) -> None:
        super().__init__()
        self.config = load_config(data=settings | {"path": os.fspath(path)}).data
        self.save_hyperparameters(asdict(self.config), logger=False)  # the module logs them, under `data`
        self._stated_prior = settings.get("prior")
        self.findings, self.census = Findings(), Census()
        self._scanned: dict[bytes, Tracks] = {}  # by their rows, until a loader takes them
        self._model: TrackModel | None = None
        self.seed = 0

    @classmethod
    def from_config(cls, config: Config) -> "TrackDataModule":
        """The data of a whole config."""
        return cls(**asdict(config.data))

    def setup(self, stage: str) -> None:
        """Check the videos that the stage will read. Each is checked once."""
        if stage == "fit":
            _ = self.training_rows
        if stage in ("fit", "validate"):
            _ = self.validation_rows

    def train_dataloader(self) -> TrainingBatches:
        """Batches of the training videos, after the model's `prepare`."""
        return TrainingBatches(self)

    def val_dataloader(self) -> Shards:
        """The validation videos."""
        return Shards(self, self.validation_rows, keep=self.resident)

    def test_dataloader(self) -> Shards:
        """The corpus's test videos or, if it has none, the validation videos."""
        return Shards(self, self.test_rows)

    def predict_dataloader(self) -> Shards:
        """Every video. These need no ground truth."""
        return Shards(self, np.arange(len(self.corpus)))

    # The corpus

    @cached_property
    def corpus(self) -> Corpus:
        """Opened on first use."""
        spin_only_when_idle()
        corpus = Corpus(str(self.config.path))
        if self.config.symmetric is not None:
            corpus.symmetric = self.config.symmetric
        return corpus

    @cached_property
    def split(self) -> Split:
        """The videos for each purpose, and a sentence on who chose them."""
        return self.corpus.split(self.config.val_fraction, self.config.split_seed)

    @cached_property
    def training_rows(self) -> np.ndarray:
        """The sound rows of the training videos."""
        return self._scan(self.split.training, "training")

    @cached_property
    def validation_rows(self) -> np.ndarray:
        """The sound rows of the validation videos."""
        return self._scan(self.split.validation, "validation")

    @cached_property
    def test_rows(self) -> np.ndarray:
        """The sound rows of the test videos, or else of the validation videos."""
        return self._scan(self.split.test, "test") if self.split.test else self.validation_rows

    @cached_property
    def frames(self) -> int:
        """Of the training videos."""
        return int(self.corpus.lengths[self.training_rows].sum())

    @property
    def capacity(self) -> int:
        """The frames that may be decoded at once."""
        return max(1, int(self.config.max_memory_gb * 2**30 / BYTES_PER_FRAME))

    @cached_property
    def resident(self) -> bool:
        """Whether the corpus is held in memory, rather than streamed."""
        return bool(self.corpus.lengths.sum() <= self.capacity)

    @cached_property
    def digests(self) -> set[int]:
        """By which weights will know the training videos."""
        return video_digests(self.corpus, self.training_rows)

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """By which a run knows its corpus and split again, wherever they have moved."""
        self.setup("fit")
        return {
            "corpus": self.corpus.identity,
            "checksum": str(self.findings.checksum),
            "validation_videos": self.split.validation,
        }

    def _groups(self, rts: bool) -> list[str]:
        """The columns to read, when rts is to make the Kalman box and when it is not."""
        return [group for group in ("gt", "extrinsics" if rts else "kalman") if self.corpus.has(group)]

    def _scan(self, videos: list[str], purpose: str) -> np.ndarray:
        corpus, kept, usable = self.corpus, [], False
        groups = list(dict.fromkeys(["gt", *self._groups(self.config.kalman == "rts")]))
        findings = Findings() if purpose == "test" else self.findings  # whose checksum is part of the fingerprint
        for shard in corpus.shards(corpus.rows_of(videos), self.capacity):
            tracks, sound = corpus.read_sound(shard, groups, findings, self.config.skip_faulty)
            kept.append(sound)
            usable |= bool((tracks.annotated if purpose == "training" else tracks.scored).any())
            if purpose == "training":
                self.census.add(tracks)
                if self.resident:
                    self._scanned[sound.tobytes()] = tracks
            del tracks  # before the next shard is decoded
        if not usable:
            raise InputError(
                f"{corpus.source}: the split by column video_id leaves no {purpose} frame with ground truth. "
                f"{self.split.origin} Give it at least two videos, and list some but not all in val_video_ids.json."
            )
        return np.sort(np.concatenate(kept))

    def read(self, rows: np.ndarray) -> Tracks:
        """These rows' tracks, with the Kalman box that the model expects."""
        settings, tracks = self.model.rts, self._scanned.pop(rows.tobytes(), None)
        if tracks is None or (settings is not None) != (self.config.kalman == "rts"):
            groups = self._groups(settings is not None)
            if settings is None and self.corpus.viewpoint is Viewpoint.POSES:
                groups.append("extrinsics")  # from which ranges are measured
            tracks, _ = self.corpus.read_sound(rows, groups, Findings(), self.config.skip_faulty)
        if settings is None or not len(tracks):
            return tracks
        return with_rts_prior(tracks, self.corpus.symmetric, settings)

    # The model, and where it runs

    def new_model(self, config: ModelConfig, prior: Prior | None = None) -> TrackModel:
        """An untrained model with this corpus's symmetry, categories and labels."""
        if prior is not None and self._stated_prior not in (None, prior):
            raise InputError(f"The module's prior is {prior} and the DataModule's is {self._stated_prior}. Give one.")
        _, prior = self.training_rows, prior or self.config.prior or "both"
        if config.labels == "auto":
            config = replace(config, labels=self.census.label_policy(prior))
        if config.open_bias == "auto":
            config = replace(config, open_bias=self.census.videos >= OPEN_BIAS_VIDEOS)
        model = build_model(config, prior, self.corpus.symmetric, self.census.vocabulary())
        model.rts = self.rts(prior)
        model.know_categories(self.census.usual_dims(model.vocabulary))
        return model

    def rts(self, prior: Prior) -> dict[str, Any] | None:
        """The settings of the rts that is to make a model's Kalman box, if one is."""
        return self._tuned_rts if self.config.kalman == "rts" and prior != "noisy" else None

    @cached_property
    def _tuned_rts(self) -> dict[str, Any]:
        return tuned_prior(tuning_sample(self.corpus, self.training_rows), self.corpus.symmetric)

    def require_inputs_of(self, model: TrackModel) -> None:
        """Raise if the model cannot learn from this corpus."""
        if model.symmetric and not self.corpus.symmetric:
            raise InputError(
                f"The objects of {self.corpus.source} have no symmetry, and the loaded model's have. Start a new "
                "model from its weights, with SmootherModule(init_from=CHECKPOINT)."
            )
        if model.prior != "noisy" and model.rts is None and not self.corpus.has("kalman"):
            raise InputError(
                f"{self.corpus.source}: column kalman_center is missing. Pass --data.kalman rts to make the Kalman box "
                '(in Python, kalman="rts"), or use the noisy prior.'
            )

    def attach(self, model: TrackModel, seed: int = 0) -> None:
        """Prepare batches for this model. `SmootherModule` calls this; a training loop of your own should too."""
        self._model, self.seed = model, seed

    @property
    def model(self) -> TrackModel:
        """The model whose `prepare` the batches go through: the default one, until another is attached."""
        if self._model is None:
            with torch.random.fork_rng([]):
                self._model = self.new_model(load_config().model)
        return self._model

    @property
    def device(self) -> torch.device:
        """Where batches are made."""
        return self.trainer.strategy.root_device if self.trainer else self.model.device

    @property
    def rank(self) -> int:
        """This process's number."""
        return self.trainer.global_rank if self.trainer else 0

    @property
    def ranks(self) -> int:
        """The number of processes."""
        return self.trainer.world_size if self.trainer else 1

    def _usual_batch_frames(self, device_type: str) -> int:
        share = self.frames // (self.ranks if device_type == "cuda" else 1)
        return min(max(share // BATCHES_PER_EPOCH[device_type], MIN_BATCH_FRAMES), MAX_BATCH_FRAMES[device_type])

    @property
    def batch_frames(self) -> int:
        """Frames in one device's batch."""
        like = self.device.type if self.frames >= AMPLE_FRAMES else "cpu"
        return self.config.batch_frames or self._usual_batch_frames(like)

    @property
    def lr_scale(self) -> float:
        """The configs' rates suit a CPU's batches. For larger ones chosen here they rise as the root, as Adam needs."""
        if self.config.batch_frames is not None:
            return 1.0
        return max(1.0, self.batch_frames / self._usual_batch_frames("cpu")) ** 0.5
