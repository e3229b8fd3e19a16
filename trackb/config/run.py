"""Settings of a training run: its data, optimiser, Trainer and logging."""

from dataclasses import dataclass, field
from typing import Literal

from trackb.config.checks import require
from trackb.config.model import AugmentConfig, LossConfig, ModelConfig, Prior


@dataclass
class DataConfig:
    """The corpus, and how it is cut into batches.

    Args:
        path: A saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id.
        prior: The boxes that the model reads. It has no default: each config states it.
        kalman: Where the Kalman box comes from: the corpus's kalman_* columns, or rts, tuned on the training videos
            and run in the world frame where there are camera poses. The weights then remember to run that rts.
        symmetric: Whether renaming an object's axes leaves its pose the same. False for a spacecraft. Null asks
            the corpus, whose objects are symmetric unless its column `symmetric` says not.
        val_fraction: The share of videos held out when the corpus has no split of its own. Null means 0.1.
        split_seed: The seed of that split.
        batch_frames: Frames in one device's batch, padding included. Null picks it for the device and the corpus,
            and raises the learning rates to suit a GPU's large batches.
        max_memory_gb: The cap on memory for decoded tracks. A larger corpus streams from Arrow in shards.
        skip_faulty: Leave faulty tracks out and count them, rather than stop before training.
    """

    path: str | None = None
    prior: Prior | None = None
    kalman: Literal["columns", "rts"] = "columns"
    symmetric: bool | None = None
    val_fraction: float | None = None
    split_seed: int = 0
    batch_frames: int | None = None
    max_memory_gb: float = 2.0
    skip_faulty: bool = False

    def __post_init__(self) -> None:
        require(self.val_fraction is None or 0 < self.val_fraction < 1, "data.val_fraction", "between 0 and 1")
        require(self.batch_frames is None or self.batch_frames > 0, "data.batch_frames", "positive")
        require(self.max_memory_gb > 0, "data.max_memory_gb", "positive")


@dataclass
class OptimizerConfig:
    """The optimiser, with a linear warm-up and a linear decay to zero.

    Args:
        lr: AdamW's peak learning rate.
        muon_lr: If positive, the transformer's matrices take orthogonalised (Muon) steps at this rate instead.
        weight_decay: Decoupled decay of matrices.
        anchor: The share of the way back to the first weights that a step at the peak rate takes. It keeps a small
            corpus from overfitting given weights, and fades to nothing as the corpus reaches 200,000 frames.
        anchor_videos: If positive, the anchor also fades with more training videos than this, as the inverse square.
        average: If positive, the run ends on the mean of its weights over this last share of its steps. The share
            grows toward the whole run on a corpus small enough for the anchor.
        warmup: The share of the run spent warming up, up to 500 steps.
        clip: The largest gradient norm, unless the Trainer is given a gradient_clip_val.
    """

    lr: float = 2e-3
    muon_lr: float = 0.0
    weight_decay: float = 0.05
    anchor: float = 0.0
    anchor_videos: int = 0
    average: float = 0.0
    warmup: float = 0.04
    clip: float = 1.0

    def __post_init__(self) -> None:
        require(self.lr > 0 and self.clip > 0, "optimizer.lr and --optimizer.clip", "positive")
        require(0 <= self.anchor < 1, "optimizer.anchor", "from 0 to below 1")
        require(0 <= self.average <= 1, "optimizer.average", "from 0 to 1")
        require(0 < self.warmup < 1, "optimizer.warmup", "between 0 and 1")


@dataclass
class TrainerConfig:
    """How long and where to train. But for the last three, these are the arguments of Lightning's Trainer.

    Args:
        max_epochs: Passes over the training videos.
        max_steps: Stop after this many optimiser steps, if that comes sooner; -1 for no limit.
        accelerator: Auto takes a CUDA GPU if there is one.
        devices: Processes on each node, or a list of GPUs; auto takes every GPU. Under srun or torchrun, the launcher
            decides.
        num_nodes: Nodes. Under srun or torchrun, the launcher decides.
        strategy: Auto is DDP on several devices.
        precision: Of the network; geometry is always float32. Null is bf16-mixed where that is fast.
        accumulate_grad_batches: Batches in one optimiser step.
        gradient_clip_val: Replaces --optimizer.clip; 0 for no clipping.
        limit_train_batches: The batches of each epoch: a number, or a share such as 0.5.
        val_check_interval: Validate after this many batches, or this share of an epoch.
        check_val_every_n_epoch: Validate only in every so many epochs, and at the end.
        log_every_n_steps: Steps between the points of a curve.
        fast_dev_run: Try one batch, or this many, of training and of validation, and write nothing.
        fast: Use CUDA graphs on a GPU, and bf16 where the hardware has it. Null means true.
        compile: Fuse the training step with torch.compile. It takes minutes and a C++ compiler, and pays in long runs.
        save_every_seconds: Save last.ckpt this often within an epoch.
    """

    max_epochs: int = 30
    max_steps: int = -1
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    devices: int | list[int] | Literal["auto"] = 1
    num_nodes: int = 1
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false"] = "auto"
    precision: Literal["32-true", 32, "bf16-mixed", "16-mixed"] | None = None
    accumulate_grad_batches: int = 1
    gradient_clip_val: float | None = None
    limit_train_batches: int | float | None = None
    val_check_interval: int | float | None = None
    check_val_every_n_epoch: int = 1
    log_every_n_steps: int = 10
    fast_dev_run: bool | int = False
    fast: bool | None = None
    compile: bool = False
    save_every_seconds: float = 300.0

    def __post_init__(self) -> None:
        counts = ("max_epochs", "num_nodes", "accumulate_grad_batches", "check_val_every_n_epoch", "log_every_n_steps")
        for name in counts:
            require(getattr(self, name) > 0, f"trainer.{name}", "positive")
        for name in ("limit_train_batches", "val_check_interval"):
            value = getattr(self, name)
            sound = value is None or (value > 0 and (isinstance(value, int) or value <= 1))
            require(sound, f"trainer.{name}", "a positive whole number, or a share up to 1.0")
        require(self.max_steps > 0 or self.max_steps == -1, "trainer.max_steps", "positive, or -1")
        require(not isinstance(self.devices, int) or self.devices > 0, "trainer.devices", "positive, or auto")


@dataclass
class WandbConfig:
    """Weights & Biases. Nothing leaves the machine unless a project is named.

    Args:
        project: The project to log to.
        entity: The team or user that owns it.
        name: The run's name; the run folder's by default.
        offline: Write the run under the run folder, to be synced later.
        artifacts: Also log the best checkpoint and its report.
    """

    project: str | None = None
    entity: str | None = None
    name: str | None = None
    offline: bool = False
    artifacts: bool = False


@dataclass
class Config:
    """A training run.

    Args:
        run_dir: Where the run is kept. By default, a folder under checkpoints/ named after the config and corpus.
        seed: The seed of the first weights, the batches and the augmentation.
        init_from: A checkpoint, or `shipped`, to take the first weights from. Unlike resuming, it starts at epoch 0.
    """

    run_dir: str | None = None
    seed: int = 0
    init_from: str | None = None
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        require(self.seed >= 0, "seed", "zero or more")
