"""Fused AdamW, with orthogonalised (Muon) steps for the transformer's matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from trackb.config import OptimizerConfig
from trackb.models.base import TrackModel
from trackb.training.averaging import WeightMean
from trackb.training.graphs import Recorder

BETAS, EPSILON, MOMENTUM = (0.9, 0.98), 1e-8, 0.9
AMPLE_FRAMES = 200_000  # from which a corpus needs no anchor


def orthogonalise(matrices: Tensor) -> Tensor:
    """Drive the singular values of [n, rows, columns] toward one, with Jordan et al.'s quintic Newton-Schulz steps."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.mT * (x.shape[-1] / x.shape[-2]) ** 0.5 if tall else x


class Optimizer(torch.optim.Optimizer):
    """Clips, draws the weights toward their first values, and steps, without ever waiting for the device.

    Lightning will not clip for torch's fused AdamW under mixed precision, and `torch.optim.Muon` takes matrices one by
    one, and in bf16 even where that is slow. Given a `recorder`, the update is replayed as a graph, which reads rates
    and gradients from fixed tensors.
    """

    def __init__(
        self, model: TrackModel, config: OptimizerConfig, corpus_frames: int, lr_scale: float = 1.0, videos: int = 1
    ) -> None:
        named = dict(model.named_parameters())
        inner = [name for name, p in named.items() if config.muon_lr > 0 and p.ndim == 2 and "blocks." in name]
        muon = [named.pop(name) for name in inner]
        groups: list[dict[str, Any]] = [
            {"name": "matrices", "params": [p for p in named.values() if p.ndim >= 2], "lr": config.lr},
            {"name": "vectors", "params": [p for p in named.values() if p.ndim < 2], "lr": config.lr},
            {"name": "muon", "params": muon, "lr": config.muon_lr},
        ]
        for group in groups:
            group["peak"] = group["lr"] = group["lr"] * lr_scale
            group["weight_decay"] = 0.0 if group["name"] == "vectors" else config.weight_decay
        super().__init__(groups, {"fused": True})  # by which torch loads step counts onto the device
        self.model = model
        self.clip: float | None = config.clip
        scarcity = max(0, 1 - corpus_frames / AMPLE_FRAMES)
        if 0 < config.anchor_videos < videos:  # errors persist through a video, so it is videos that count
            scarcity *= (config.anchor_videos / videos) ** 2
        self.anchor = config.anchor * scarcity
        self.mean = WeightMean(model.parameters(), config.average and config.average + (1 - config.average) * scarcity)
        self.progress = 0.0  # the share of the run that the coming step completes; the schedule sets it
        anchored = [p for name, p in model.named_parameters() if self.anchor and not name.startswith("shapes.")]
        self.first_weights: dict[Tensor, Tensor] = {p: p.detach().clone() for p in anchored}
        self.recorder: Recorder | None = None
        self._rates = torch.zeros(len(groups) + 1, device=next(model.parameters()).device).unbind()  # and the pull
        self._gradients: dict[Tensor, Tensor] = {}
        self._replay: Callable[[], None] | None = None

    def state_dict(self) -> dict[str, Any]:
        own = {"first_weights": list(self.first_weights.values()), "mean": self.mean.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Format 1's groups have no names.
        named = [own | stored for own, stored in zip(self.param_groups, state_dict["param_groups"])]
        super().load_state_dict(state_dict | {"param_groups": named})
        for own, stored in zip(self.first_weights.values(), state_dict["first_weights"]):
            own.copy_(stored)
        if "mean" in state_dict:
            self.mean.load_state_dict(state_dict["mean"])
        self._replay = None  # it holds the old state's tensors

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure is not None else None
        groups = self.param_groups
        pull = min(1.0, self.anchor * groups[0]["lr"] / groups[0]["peak"])
        for tensor, rate in zip(self._rates, [*(group["lr"] for group in groups), pull], strict=True):
            tensor.fill_(rate)
        gradients = {p: p.grad for group in groups for p in group["params"] if p.grad is not None}
        if self.recorder is None:
            self._update(gradients)
        elif self._replay is None or gradients.keys() != self._gradients.keys():
            fixed = self._gradients = {parameter: gradient.clone() for parameter, gradient in gradients.items()}
            self._replay = self.recorder.record(lambda: self._update(fixed))  # which takes this step
        else:
            torch._foreach_copy_(list(self._gradients.values()), list(gradients.values()))
            self._replay()
        self.mean.update(self.progress)
        return loss

    def _update(self, gradients: dict[Tensor, Tensor]) -> None:
        *rates, pull = self._rates
        if self.clip is not None:
            norm = torch.nn.utils.get_total_norm(gradients.values(), foreach=True)
            torch._foreach_mul_(list(gradients.values()), (self.clip / (norm + 1e-6)).clamp_max(1))
        if weights := [p for p in gradients if p in self.first_weights]:
            way_back = torch._foreach_sub([self.first_weights[p] for p in weights], weights)
            torch._foreach_mul_(way_back, pull)
            torch._foreach_add_(weights, way_back)
        for group, rate in zip(self.param_groups, rates):
            if own := {p: gradients[p] for p in group["params"] if p in gradients}:
                (self._muon if group["name"] == "muon" else self._adamw)(own, rate, group["weight_decay"])

    def _adamw(self, gradients: dict[Tensor, Tensor], rate: Tensor, decay: float) -> None:
        for p in gradients:
            if not self.state[p]:
                self.state[p].update(step=p.new_zeros(()), exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
        means, squares, steps = ([self.state[p][key] for p in gradients] for key in ("exp_avg", "exp_avg_sq", "step"))
        adamw(
            list(gradients), list(gradients.values()), means, squares, [], steps, fused=True, capturable=True,
            amsgrad=False, beta1=BETAS[0], beta2=BETAS[1], lr=rate, weight_decay=decay, eps=EPSILON, maximize=False,
        )  # fmt: skip

    def _muon(self, gradients: dict[Tensor, Tensor], rate: Tensor, decay: float) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for parameter in gradients:
            by_shape.setdefault(parameter.shape, []).append(parameter)
        for parameters in by_shape.values():
            gradient, state = torch.stack([gradients[p] for p in parameters]), self.state[parameters[0]]
            if not state or state["momentum"].shape != gradient.shape:  # as when a layer is frozen or thawed
                state["momentum"] = torch.zeros_like(gradient)
            direction = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            update = orthogonalise(direction.bfloat16() if self.model.bf16 else direction).float()
            torch._foreach_mul_(parameters, 1 - rate * decay)
            torch._foreach_sub_(parameters, (rate * update).contiguous().unbind())
