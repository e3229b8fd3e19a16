"""Fused AdamW, with orthogonalised (Muon) steps for the transformer's matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from trackb.config import OptimizerConfig

MOMENTUM = 0.9
AMPLE_FRAMES = 200_000


def orthogonalise(matrices: Tensor) -> Tensor:
    """Drive the singular values of [n, rows, columns] toward one, with Jordan et al.'s quintic Newton-Schulz steps."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.mT * (x.shape[-1] / x.shape[-2]) ** 0.5 if tall else x


class Optimizer(torch.optim.AdamW):
    """One optimiser for Lightning to step and save. `torch.optim.Muon` takes matrices one by one, in bf16."""

    def __init__(self, model: nn.Module, config: OptimizerConfig, corpus_frames: int) -> None:
        named = dict(model.named_parameters())
        inner = [name for name, p in named.items() if config.muon_lr > 0 and p.ndim == 2 and "blocks." in name]
        muon = [named.pop(name) for name in inner]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in named.values() if p.ndim >= 2], "peak": config.lr},
            {"params": [p for p in named.values() if p.ndim < 2], "peak": config.lr, "weight_decay": 0.0},
            {"params": muon, "peak": config.muon_lr},
        ]
        super().__init__(groups, config.lr, betas=(0.9, 0.98), weight_decay=config.weight_decay, fused=True)
        self.warmup, self.anchor = config.warmup, config.anchor * max(0, 1 - corpus_frames / AMPLE_FRAMES)
        self.weights, self.first_weights, self.pull = (
            list(model.parameters()),
            [p.detach().clone() for p in model.parameters()],
            0.0,
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"first_weights": self.first_weights if self.anchor else []}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for own, stored in zip(self.first_weights, state_dict["first_weights"]):
            own.copy_(stored)

    def set_progress(self, progress: float) -> None:
        """Set the learning rates for a share of the run. Having no state, this survives any change on resuming."""
        factor = min(progress / self.warmup, (1 - progress) / (1 - self.warmup))
        for group in self.param_groups:
            group["lr"] = group["peak"] * factor
        self.pull = self.anchor * factor

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure is not None else None
        group = self.param_groups[-1]
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for parameter in group["params"]:
            by_shape.setdefault(parameter.shape, []).append(parameter)
        with torch.no_grad():
            if self.pull:
                torch._foreach_lerp_(self.weights, self.first_weights, self.pull)  # type: ignore[arg-type]
            for parameters in by_shape.values():
                gradient, state = torch.stack([p.grad for p in parameters]), self.state[parameters[0]]  # type: ignore[misc]
                if not state:
                    state.update(momentum=torch.zeros_like(gradient), step=torch.zeros(()))
                update = orthogonalise(gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
                torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(parameters, update.contiguous().unbind(), alpha=-group["lr"])
        for parameter in group["params"]:
            parameter.grad = None  # so that AdamW passes over it
        super().step()
        return loss
