"""The typed settings of a training run. Every field is a YAML key and a dotted option."""

from trackb.config.model import AugmentConfig, LossConfig, ModelConfig, Prior
from trackb.config.run import Config, DataConfig, OptimizerConfig, TrainerConfig, WandbConfig

__all__ = [
    "AugmentConfig", "Config", "DataConfig", "LossConfig", "ModelConfig", "OptimizerConfig", "Prior", "TrainerConfig",
    "WandbConfig",
]  # fmt: skip
