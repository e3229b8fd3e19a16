"""The bidirectional transformer block that the models share."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from trackb.models.time_encoding import Rotary

MANY_ROWS = 512


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As torch's. Large products in inference go to oneDNN, because MKL runs at half speed on AMD's cores."""
    plain = x.is_cpu and x.dtype == torch.float32 and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    if plain and x.numel() >= MANY_ROWS * x.shape[-1] and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    """A layer that calls `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Block(nn.Module):
    """Pre-norm self-attention and an MLP."""

    def __init__(self, width: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)
        self.mlp = nn.Sequential(Linear(width, expansion * width), nn.GELU(), Linear(expansion * width, width))

    def forward(self, tokens: Tensor, bias: Tensor, rotary: Rotary | None = None) -> Tensor:
        """Mix tokens [B, T, width] under the `attention_bias` [B, 1, T, T]."""
        qkv = rearrange(self.qkv(self.attention_norm(tokens)), "b t (n h d) -> n b h t d", n=3, h=self.heads)
        if rotary is None:
            query, key, value = qkv.unbind()
        else:
            turning, value = qkv.split([2, 1])
            (query, key), value = rotary(turning).unbind(), value.squeeze(0)
        mixed = _attend(query, key, value, bias)
        tokens = tokens + self.out(rearrange(mixed, "b h t d -> b t (h d)"))
        return tokens + self.mlp(self.mlp_norm(tokens))


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    if query.is_cpu and query.requires_grad:  # at these sizes, the fused kernel's gradient is three times slower
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        return scores.add_(bias).softmax(-1) @ value
    return scaled_dot_product_attention(query, key, value, bias)


def attention_bias(allowed: Tensor) -> Tensor:
    """The additive form [B, 1, T, T] of a mask [B, T, T], made once so that each block need not."""
    return torch.where(allowed, 0.0, -torch.inf)[:, None]


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer that says nothing until it is trained."""
    layer = Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
