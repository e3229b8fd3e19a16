"""The LightningModule."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from trackb.batching.batch import Batch
from trackb.config import Config
from trackb.geometry import labellings
from trackb.geometry.precision import full_precision
from trackb.metrics import POSE_METRICS, AccelerationError, Calibration, Comparison
from trackb.models.base import Prediction, TrackModel
from trackb.models.checkpoint import describe
from trackb.models.inference import Inference
from trackb.tracks.tracks import Estimate, Tracks
from trackb.training.augment import DRAWS, augment
from trackb.training.datamodule import HeldOut, Step
from trackb.training.graphs import GraphedLoss
from trackb.training.loss import TERMS, loss_terms
from trackb.training.optimizer import Optimizer

METHODS = ("model", "kalman", "noisy")
METRICS = (*POSE_METRICS, AccelerationError)
# cuDNN's attention takes a second to plan each batch shape.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()


class SmootherModule(LightningModule):
    """Trains a `TrackModel`, and validates it beside the Kalman and noisy boxes.

    `history` has a row for each finished epoch. It travels in the checkpoint, so it holds each epoch exactly once.
    """

    def __init__(self, model: TrackModel, config: Config, corpus_frames: int) -> None:
        super().__init__()
        self.model, self.config, self.corpus_frames = model, config, corpus_frames
        self.symmetries = (
            (labellings.ALL if model.label_free else labellings.FLIPS) if model.symmetric else labellings.PLAIN
        )
        self.metrics = nn.ModuleDict({method: nn.ModuleList(kind() for kind in METRICS) for method in METHODS})
        self.calibration = Calibration()
        self.history: list[dict[str, float]] = []
        self.example: tuple[Tracks, Estimate] | None = None  # the latest validation tracks, for plots
        self.graphed: GraphedLoss | None = None
        self._baselines: dict[str, float] = {}

    def objective(self, model: Callable[[Batch], Prediction], batch: Batch, draws: Tensor) -> Tensor:
        """The loss terms of an augmented batch, summed over its frames."""
        with full_precision(draws.device), sdpa_kernel(_ATTENTION):
            batch = augment(batch, draws, self.config.augment)
            return loss_terms(model(batch), batch, self.config.loss, self.symmetries)

    def configure_optimizers(self) -> Optimizer:
        self.optimizer = Optimizer(self.model, self.config.optimizer, self.corpus_frames)
        return self.optimizer

    def on_train_start(self) -> None:
        fast = self.device.type == "cpu" if self.config.trainer.fast is None else self.config.trainer.fast
        self.model.bf16 = fast and has_bf16(self.device)
        self.graphed = GraphedLoss(self.model, self.objective) if fast and self.device.type == "cuda" else None

    def on_train_epoch_start(self) -> None:
        seed = np.random.SeedSequence([self.config.seed, self.current_epoch, self.global_rank]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        self.sums, self.frames, self.started = torch.zeros(len(TERMS), device=self.device), 0, time.perf_counter()

    def training_step(self, step: Step) -> Tensor:
        self.optimizer.set_progress((self.current_epoch + step.progress) / self.config.trainer.max_epochs)
        draws = torch.rand(*step.batch.track.shape, DRAWS, device=self.device)
        if self.graphed is not None:
            loss, terms = self.graphed(step.batch, draws)
        else:
            terms = self.objective(self.model, step.batch, draws)
            loss = terms.sum()
        self.sums += terms.detach()
        self.frames += step.frames
        return loss * (self.trainer.world_size / step.frames)  # DDP averages over ranks

    def validation_step(self, held_out: HeldOut) -> None:
        tracks = held_out.tracks
        if tracks is None:
            return
        if held_out.cache is None:
            assert tracks.gt is not None
            truth = [x.to(self.device) for x in (tracks.gt, tracks.scored, tracks.follows)]
            held_out.cache = Inference(self.model, tracks), truth
        inference, (gt, scored, follows) = held_out.cache
        estimates = {"model": inference.run(calibrated=False)}
        if not self._baselines:
            boxes = {"kalman": tracks.kalman, "noisy": tracks.noisy}
            estimates |= {name: Estimate(x.to(self.device)) for name, x in boxes.items() if x is not None}
        for method, estimate in estimates.items():
            comparison = Comparison(estimate, gt, scored, follows, self.model.symmetric)
            self.calibration.update(comparison)
            for metric in self.metrics[method].children():
                metric.update(comparison)  # type: ignore[operator]
        self.example = tracks, estimates["model"]

    def _collect(self, method: str) -> dict[str, float]:
        metrics: list[Any] = list(self.metrics[method].children())
        values = torch.stack([metric.compute() for metric in metrics]).tolist()
        for metric in metrics:
            metric.reset()
        return {f"{metric.key}/{method}": value for metric, value in zip(metrics, values)}

    def on_validation_epoch_end(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The ``compute`` method")  # a rank may have no validation rows
            if not self._baselines:
                kalman = self._collect("kalman")
                self._baselines = (kalman if np.isfinite(kalman["E_pose/kalman"]) else {}) | self._collect("noisy")
            scores = self._collect("model") | self._baselines
            self.model.log_calibration.copy_(self.calibration.compute())
            self.calibration.reset()
        terms = (self.trainer.strategy.reduce(self.sums, reduce_op="sum") / self.frames).tolist()
        self.history.append(
            {"epoch": self.current_epoch, "step": self.global_step, "loss": sum(terms)}
            | {f"loss/{name}": value for name, value in zip(TERMS, terms)}
            | {"lr": self.optimizer.param_groups[0]["lr"]}
            | {"frames_per_second": self.frames / (time.perf_counter() - self.started)}
            | scores
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(describe(self.model), history=self.history)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
