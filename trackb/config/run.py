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
        symmetric: Whether renaming an object's axes leaves its pose the same. False for a spacecraft. Null asks
            the corpus, whose objects are symmetric unless its column `symmetric` says not.
        val_fraction: The share of videos held out when the corpus has no split of its own.
        split_seed: The seed of that split.
        batch_frames: Frames in one device's batch, padding included. Null picks it from the corpus's size.
        max_memory_gb: The cap on memory for decoded tracks. A larger corpus streams from Arrow in shards.
        skip_faulty: Leave faulty tracks out and count them, rather than stop before training.
    """

    path: str | None = None
    prior: Prior | None = None
    symmetric: bool | None = None
    val_fraction: float = 0.1
    split_seed: int = 0
    batch_frames: int | None = None
    max_memory_gb: float = 2.0
    skip_faulty: bool = False

    def __post_init__(self) -> None:
        require(0 < self.val_fraction < 1, "data.val_fraction", "between 0 and 1")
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
        warmup: The share of the run spent warming up.
        clip: The largest gradient norm.
    """

    lr: float = 2e-3
    muon_lr: float = 0.0
    weight_decay: float = 0.05
    anchor: float = 0.0
    warmup: float = 0.04
    clip: float = 1.0

    def __post_init__(self) -> None:
        require(self.lr > 0 and self.clip > 0, "optimizer.lr and --optimizer.clip", "positive")
        require(0 <= self.anchor < 1, "optimizer.anchor", "from 0 to below 1")
        require(0 < self.warmup < 1, "optimizer.warmup", "between 0 and 1")


@dataclass
class TrainerConfig:
    """How long and where to train. All of it may change when a run resumes.

    Args:
        max_epochs: Passes over the training videos.
        accelerator: Auto takes a CUDA GPU if there is one.
        devices: Processes on each node, one for each GPU.
        num_nodes: Nodes, under torchrun or srun.
        fast: Use bf16 in the network where the hardware has it, and CUDA graphs on a GPU. Null means true on a CPU
            and false on a GPU, where this path has not been run yet.
    """

    max_epochs: int = 30
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    devices: int = 1
    num_nodes: int = 1
    fast: bool | None = None

    def __post_init__(self) -> None:
        for name in ("max_epochs", "devices", "num_nodes"):
            require(getattr(self, name) > 0, f"trainer.{name}", "positive")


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
