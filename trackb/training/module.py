"""The LightningModule."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from trackb.batching.batch import Batch
from trackb.config import Config, Prior
from trackb.config.reading import load_config
from trackb.corpus.digests import seen_videos
from trackb.errors import InputError
from trackb.geometry import labellings
from trackb.geometry.precision import full_precision
from trackb.models import banded
from trackb.models.base import Prediction, TrackModel, build_model
from trackb.models.checkpoint import architecture, describe, initialise, read_checkpoint, restore_model, upgraded
from trackb.models.inference import predict
from trackb.provenance import earlier_digests
from trackb.training.augment import DRAWS, augment
from trackb.training.datamodule import TrackDataModule
from trackb.training.graphs import GraphedLoss, Recorder
from trackb.training.loaders import Shard
from trackb.training.loss import TERMS, loss_terms
from trackb.training.optimizer import Optimizer
from trackb.training.schedule import Schedule
from trackb.training.scores import MONITOR, Scores
from trackb.wording import quoted

SETTINGS = ("seed", "init_from", "model", "loss", "augment", "optimizer")  # the parts of a config that are the module's
# cuDNN's attention takes a second to plan each batch shape.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()


def _augmented_loss(
    model: Callable[[Batch], Prediction], batch: Batch, draws: Tensor, config: Config, symmetries: int
) -> Tensor:
    batch = augment(batch, draws, config.augment)
    return loss_terms(model(batch), batch, config.loss, symmetries)


class SmootherModule(LightningModule):
    """Trains a `TrackModel` on a `TrackDataModule`, and scores it beside the Kalman and noisy boxes.

    Args:
        prior: The boxes that the model reads. By default, the DataModule's.
        fast: Use CUDA graphs on a GPU, and bf16 where the hardware has it.
        bf16: Whether the network trains in bf16, whatever `fast` says. Geometry is always float32.
        compiled: Fuse the training step with `torch.compile`, which takes minutes and a C++ compiler.
        settings: `seed`, `init_from`, and dictionaries for `model`, `loss`, `augment` and `optimizer`, as in a config.
            Their defaults are configs/both.yaml's, and the seed's is that of `seed_everything`.

    A new module's model takes its prior, symmetry and categories from the first corpus that it meets. `history` has a
    row for each validation during training; it travels in the checkpoint, so it holds each exactly once.
    """

    def __init__(
        self,
        prior: Prior | None = None,
        fast: bool = True,
        bf16: bool | None = None,
        compiled: bool = False,
        **settings: Any,
    ):
        super().__init__()
        if unknown := sorted(set(settings) - set(SETTINGS)):
            raise InputError(f"SmootherModule takes {SETTINGS}, not {unknown}. Data settings go to TrackDataModule.")
        settings = {key: os.fspath(value) if isinstance(value, Path) else value for key, value in settings.items()}
        if "PL_GLOBAL_SEED" in os.environ:
            settings.setdefault("seed", int(os.environ["PL_GLOBAL_SEED"]))
        if settings.get("init_from") not in (None, "shipped") and isinstance(given := settings.get("model", {}), dict):
            settings["model"] = architecture(read_checkpoint(settings["init_from"])) | given
        self.prior, self.fast, self.bf16, self.compiled = prior, fast, bf16, compiled
        self._adopt(load_config(**settings))

        usual = "noisy" if self.config.model.name == "reference" else self.config.data.prior or "both"
        self.model = self._started(lambda: build_model(self.config.model, prior or usual))
        self.scores = Scores()
        self.history: list[dict[str, float]] = []
        self.starting_scores: dict[str, float] = {}  # from a sanity check on all the validation videos
        self.run: dict[str, Any] = {}  # the corpus and split of the latest training
        self._adapted = False
        self._graphed: GraphedLoss | None = None
        self._sums = torch.zeros(len(TERMS) + 1).double()  # each loss term and the frames, since the last row

    def _adopt(self, config: Config) -> None:
        self.config, settings = config, asdict(config)
        own = {"prior": self.prior, "fast": self.fast, "bf16": self.bf16}
        self.save_hyperparameters(own | {key: settings[key] for key in SETTINGS})

    @classmethod
    def from_config(cls, config: Config) -> "SmootherModule":
        """The module of a whole config."""
        settings = {key: getattr(config, key) for key in SETTINGS}
        bf16 = False if config.trainer.precision in ("32-true", 32) else None
        return cls(config.data.prior, config.trainer.fast is not False, bf16, config.trainer.compile, **settings)

    def forward(self, batch: Batch) -> Prediction:
        """The model's boxes for each cell of a batch."""
        with full_precision(batch.noisy.device):
            return self.model(batch)

    def objective(self, model: Callable[[Batch], Prediction], batch: Batch, draws: Tensor) -> Tensor:
        """The loss terms of an augmented batch, summed over its frames."""
        symmetries = labellings.ALL if self.model.label_free else labellings.FLIPS
        symmetries = symmetries if self.model.symmetric else labellings.PLAIN
        terms = torch.compile(_augmented_loss, dynamic=False) if self.compiled else _augmented_loss
        with full_precision(draws.device), sdpa_kernel(_ATTENTION), banded.in_bulk():
            return terms(model, batch, draws, self.config, symmetries)

    # Meeting the data

    def _started(self, build: Callable[[], TrackModel]) -> TrackModel:
        """A model with its first weights."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.config.seed)
            model = build()
        if self.config.init_from:
            initialise(model, self.config.init_from)
        return model

    def adapt(self, data: TrackDataModule) -> None:
        """Rebuild a new module's model for a corpus, keeping whatever has been done to its weights meanwhile."""
        if self._adapted:
            return
        model = self._started(lambda: data.new_model(self.config.model, self.prior))
        if self.config.init_from not in (None, "shipped"):
            model.trained_on |= earlier_digests(read_checkpoint(self.config.init_from), data.corpus)[0]
        before = dict(self.model.named_parameters())
        for name, parameter in model.named_parameters():
            if name in before:
                parameter.requires_grad_(before[name].requires_grad)
                if parameter.shape == before[name].shape:
                    parameter.data.copy_(before[name])
        self.model, self._adapted = model.to(self.device), True

    @property
    def data(self) -> TrackDataModule:
        """The Trainer's data, whether it was given the DataModule or its loaders."""
        loop = self.trainer._active_loop or self.trainer.fit_loop
        source = loop._data_source.instance
        data = source if isinstance(source, TrackDataModule) else getattr(source, "data", None)
        if not isinstance(data, TrackDataModule):
            raise InputError("Give the Trainer a TrackDataModule: it aligns each track's labels for the model.")
        return data

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type not in ("cpu", "cuda"):
            raise InputError('Scoring needs float64, which only CPUs and CUDA GPUs have. Pass accelerator="cpu".')
        if self.trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
            raise InputError(
                f'Geometry must stay in float32. Pass precision="bf16-mixed", not {self.trainer.precision}.'
            )

    def configure_model(self) -> None:
        if self._trainer is None:
            return
        data = self.data
        data.trainer = self.trainer
        if self.trainer.state.fn != "predict":
            self.adapt(data)
        elif not self._adapted:  # a corpus to smooth need have no training videos
            self.model.symmetric = data.corpus.symmetric
        if self.trainer.state.fn == "fit":
            self.model.train().rts = data.rts(self.model.prior) or self.model.rts
        data.attach(self.model, self.config.seed)

    def _say_what_is_scored(self, rows: np.ndarray) -> None:
        if not self.trainer.is_global_zero:
            return
        data = self.data
        print(data.split.origin)
        if data.corpus.viewpoint.in_map_frame:
            print(data.corpus.viewpoint.value, "E_pose, by which the best epoch is chosen, divides by that range.")
        fitting = self.trainer.state.fn == "fit"
        copies = seen_videos(data.corpus, data.digests, rows) if fitting else []
        if copies:
            print(f"Held out, but with a training video's ground truth, so the scores are too kind: {quoted(copies)}.")
        if seen := [video for video in seen_videos(data.corpus, self.model.trained_on, rows) if video not in copies]:
            whose = "The starting weights" if fitting else "These weights"
            print(
                f"{whose} were trained on {len(seen):,} of the videos that they are scored on, such as {seen[0]!r}, so "
                "the scores are too kind."
            )

    # Training

    def configure_optimizers(self) -> Any:
        data = self.data
        optimizer = Optimizer(self.model, self.config.optimizer, data.frames, data.lr_scale, data.census.videos)
        if self.trainer.gradient_clip_val is not None:
            optimizer.clip = None
        schedule = Schedule(optimizer, self.trainer, self.config.optimizer.warmup)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step", "name": "lr"}}

    def _set_rates(self) -> None:
        """For the coming step. A Trainer does so only after a step, which leaves the first one of a job to us."""
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Schedule):
                config.scheduler.step()
        self._rate = float(self.trainer.optimizers[0].param_groups[0]["lr"])

    def on_fit_start(self) -> None:
        data, trainer = self.data, self.trainer
        data.require_inputs_of(self.model)
        self._say_what_is_scored(data.validation_rows)
        self.run = data.fingerprint
        for logger in trainer.loggers:
            logger.log_hyperparams({"data": dict(data.hparams)})
        by_default = trainer.precision == "bf16-mixed" or (self.fast and has_bf16(self.device))
        self.model.bf16 = by_default if self.bf16 is None else self.bf16

    def recorder(self) -> Recorder | None:
        """What captures CUDA graphs, if the Trainer's settings allow them."""
        trainer = self.trainer
        whole_weights = isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy)
        allowed = whole_weights and trainer.precision != "16-mixed" and not torch.is_anomaly_enabled()
        return Recorder() if self.fast and self.device.type == "cuda" and allowed else None

    def on_train_start(self) -> None:
        self.model.trained_on |= self.data.digests
        if (recorder := self.recorder()) is not None:
            self._graphed = GraphedLoss(self.model, self.objective, recorder)
            for optimizer in self.trainer.optimizers:
                if isinstance(optimizer, Optimizer):  # a subclass may have brought its own
                    optimizer.recorder = self.recorder()
        self._set_rates()
        self._sums = self._sums.to(self.device)
        self._timed = time.perf_counter(), self._sums[-1].item()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Make the step depend on its place in the run alone, so that a run resumes exactly from any step."""
        self._set_rates()
        place = [self.config.seed, self.current_epoch, batch_idx, self.global_rank]
        generator = torch.default_generator
        if self.device.type == "cuda":
            generator = torch.cuda.default_generators[self.device.index]
        generator.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        draws = torch.rand(*batch.track.shape, DRAWS, device=self.device)
        if self._graphed is not None:
            loss, terms = self._graphed(batch, draws)
        else:
            terms = self.objective(self.model, batch, draws)
            loss = terms.sum()
        sums = self.trainer.strategy.reduce(torch.cat([terms.detach(), batch.mask.sum()[None]]), reduce_op="sum")
        self._sums += sums
        terms, frames = sums[:-1], sums[-1]
        self.log("loss", terms.sum() / frames, prog_bar=self.device.type == "cpu", batch_size=1)  # a bar stalls a GPU
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and (self.global_step + 1) % every == 0:
            self.log_dict({f"loss/{name}": term for name, term in zip(TERMS, terms / frames)}, batch_size=1)
        return loss * (self.trainer.world_size / frames)  # DDP averages over ranks

    def loss_is_finite(self) -> bool:
        """Since the last validation, on all ranks. Asking waits for the device."""
        return math.isfinite(self._sums.sum().item())

    def teardown(self, stage: str) -> None:
        self._graphed = None  # the weights leave the device

    # Validation, test and prediction, on whole tracks

    def validation_step(self, shard: Shard, batch_idx: int) -> None:
        with full_precision(self.device), banded.in_bulk():
            self.scores.update(self.model, shard, self.data.corpus.viewpoint)

    test_step = validation_step

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "validate":
            self._say_what_is_scored(self.data.validation_rows)

    def on_validation_epoch_end(self) -> None:
        (scores, calibration), trainer = self.scores.collect(), self.trainer
        if trainer.sanity_checking:
            if math.isinf(trainer.num_sanity_val_steps):
                self.starting_scores = scores
                self.model.log_calibration.copy_(calibration)
        elif trainer.state.fn == "fit":
            self.model.log_calibration.copy_(calibration)
            self.history.append(self._training_row() | scores)
            scores["frames_per_second"] = self.history[-1]["frames_per_second"]
        for key, value in scores.items():
            self.log(key, value, prog_bar=key == MONITOR, sync_dist=True)

    def _training_row(self) -> dict[str, float]:
        """Of the steps since the last row."""
        (*terms, frames), (began, frames_before) = self._sums.tolist(), self._timed
        self._sums, self._timed = torch.zeros_like(self._sums), (time.perf_counter(), 0.0)
        losses = {f"loss/{name}": term / max(frames, 1) for name, term in zip(TERMS, terms)}
        return (
            {"epoch": self.current_epoch, "step": self.global_step, "loss": sum(losses.values())}
            | losses
            | {"lr": self._rate}
            | {"frames_per_second": (frames - frames_before) / (time.perf_counter() - began)}
        )

    @property
    def best_row(self) -> dict[str, float]:
        """Of `history` and `starting_scores`, that with the lowest E_pose; empty before there is one."""
        return min(filter(None, [self.starting_scores, *self.history]), key=lambda row: row[MONITOR], default={})

    def on_test_start(self) -> None:
        self._say_what_is_scored(self.data.test_rows)
        if not self.data.split.test:
            self.print("The corpus has no test videos, so the validation videos are scored.")

    def on_test_epoch_end(self) -> None:
        self.log_dict({f"test/{key}": value for key, value in self.scores.collect()[0].items()}, sync_dist=True)

    def predict_step(self, shard: Shard, batch_idx: int) -> list[dict[str, Any]]:
        """For each track its ids, and tensors that are named as in `trackb.Smoothed`."""
        if (tracks := shard.tracks) is None:
            return []
        with full_precision(self.device):
            estimate = predict(self.model, tracks)
        columns = {"timestamps_ns": tracks.timestamps_ns, **vars(estimate.boxes)}
        if estimate.center_bound is not None and estimate.angle_bound is not None:
            columns |= {"center_uncertainty": estimate.center_bound, "rotation_uncertainty": estimate.angle_bound}
        parts = zip(*(column.split(tracks.lengths.tolist()) for column in columns.values()))
        return [
            {"video_id": video, "object_id": name} | dict(zip(columns, part))
            for video, name, part in zip(tracks.video_id, tracks.object_id, parts)
        ]

    # Checkpoints

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """With the model's recipe attached: after `ddp_spawn`, these weights go to a module that has met no data."""
        state = super().state_dict(*args, **kwargs)
        getattr(state, "_metadata", {})["recipe"] = describe(self.model)
        return state

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if recipe := getattr(state_dict, "_metadata", {}).get("recipe"):
            if not self._adapted:
                self.model, self._adapted = restore_model(recipe | {"state_dict": state_dict}).to(self.device), True
            self.model.train(self.training).trained_on |= set(recipe["trained_on"].tolist())
        return super().load_state_dict(state_dict, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        getattr(checkpoint["state_dict"], "_metadata", {}).pop("recipe", None)
        checkpoint.update(describe(self.model), history=self.history, starting_scores=self.starting_scores)
        checkpoint.update(loss_sums=self._sums, run=checkpoint.get("run", {}) | self.run)
        # The weights are here, and the file that they started from may be gone.
        checkpoint["hyper_parameters"].update(init_from=None, prior=self.model.prior)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["format_version"] == 1 and self._trainer is None:  # which has no hyperparameters
            stored = {key: checkpoint["run"]["config"][key] for key in SETTINGS}
            self._adopt(load_config(None, **stored))
        self.model = restore_model(upgraded(checkpoint)).train(self.training).to(self.device)
        self.history, self.starting_scores = checkpoint["history"], checkpoint.get("starting_scores", {})
        self.run = {key: value for key, value in checkpoint["run"].items() if key not in ("config", "id")}
        self._sums, self._adapted = checkpoint.get("loss_sums", torch.zeros_like(self._sums)), True
        if self._trainer is not None:
            self.configure_model()
