"""The dataset card's recipe: a transformer reads a prior's box_repr and adds a residual that starts at zero.

It is also the shortest example of a model.
"""

from collections.abc import Sequence

import torch
from torch import nn

from trackb.batching.batch import Batch
from trackb.config import ModelConfig, Prior
from trackb.errors import InputError
from trackb.geometry.pose import Pose
from trackb.models.base import Prediction, TrackModel
from trackb.models.blocks import Block, attention_bias, zero_linear
from trackb.models.time_encoding import Phases, sinusoidal


class Model(TrackModel):
    """12 numbers in and 12 out, a token for each frame."""

    def __init__(self, config: ModelConfig, prior: Prior, symmetric: bool = True, vocabulary: Sequence[str] = ()):
        if prior == "both":
            raise InputError("The reference model reads one prior. Set --data.prior to noisy or kalman.")
        super().__init__(config, prior, symmetric)
        width = config.width
        self.embed = nn.Sequential(nn.Linear(12, width), nn.GELU(), nn.Linear(width, width))
        self.filled, self.measured = (nn.Parameter(0.02 * torch.randn(width)) for _ in range(2))
        self.phases = Phases(width // 2, shortest=0.05, longest=60)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(width, config.heads, expansion=4) for _ in range(config.layers))
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), zero_linear(width, 12))

    def forward(self, batch: Batch) -> Prediction:
        time, bias = sinusoidal(self.phases(batch.seconds)), attention_bias(batch.same_track)
        kind = torch.where(batch.measured[..., None], self.measured, self.filled)
        with self.network_precision():
            tokens = self.norm(self.embed(batch.noisy) + kind + time)
            for block in self.blocks:
                tokens = block(tokens, bias)
            residual = self.head(tokens)
        return Prediction(Pose.from_repr(batch.noisy + residual.float()))
