"""Replay a training step's forward and backward passes as one CUDA graph.

The model is tiny and its step is thousands of small kernels, so on a GPU the cost is launching them. The replayed
gradients re-enter autograd, so the Trainer, clipping and DDP see an ordinary loss.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trackb.batching.batch import Batch


class _WithGradient(torch.autograd.Function):
    """A value whose flat gradient with respect to some parameters is known already."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradient: Tensor, *parameters: Tensor) -> Tensor:
        ctx.gradient, ctx.shapes = gradient, [parameter.shape for parameter in parameters]
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        parts = (ctx.gradient * upstream[0]).split([shape.numel() for shape in ctx.shapes])
        return None, None, *(part.view(shape) for part, shape in zip(parts, ctx.shapes))


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    terms: Tensor
    gradient: Tensor


class GraphedLoss:
    """Calls `objective(model, batch, draws)`, which returns loss terms, through one graph for each batch shape."""

    def __init__(self, model: nn.Module, objective: Callable[[Callable, Batch, Tensor], Tensor]) -> None:
        self.model, self.objective = model, objective
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.captured: dict[torch.Size, _Captured] = {}

    @cached_property
    def pool(self) -> Any:
        """The graphs' shared memory: only one runs at a time, and its results are used before the next."""
        return torch.cuda.graph_pool_handle()

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        """A capture cannot use the default stream."""
        return torch.cuda.Stream()

    def _terms_and_gradient(self, batch: Batch, draws: Tensor) -> tuple[Tensor, Tensor]:
        # Aliases of the parameters keep DDP's hooks, which belong to another stream, out of the graph.
        aliases = {name: parameter.detach().requires_grad_() for name, parameter in self.parameters.items()}
        terms = self.objective(lambda x: torch.func.functional_call(self.model, aliases, (x,)), batch, draws)
        gradients = torch.autograd.grad(terms.sum(), list(aliases.values()), materialize_grads=True)
        return terms.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    def _capture(self, batch: Batch, draws: Tensor) -> _Captured:
        batch, draws, graph = batch.map(torch.clone), draws.clone(), torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self._terms_and_gradient(batch, draws)  # lazy set-up must not happen during capture
            self.stream.synchronize()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                terms, gradient = self._terms_and_gradient(batch, draws)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return _Captured(graph, [*batch.tensors().values(), draws], terms, gradient)

    def __call__(self, batch: Batch, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the terms, which can be differentiated, and the terms, valid until the next call."""
        if draws.shape not in self.captured:
            self.captured[draws.shape] = self._capture(batch, draws)
        captured = self.captured[draws.shape]
        for static, given in zip(captured.inputs, [*batch.tensors().values(), draws]):
            static.copy_(given)
        captured.graph.replay()
        return _WithGradient.apply(captured.terms.sum(), captured.gradient, *self.parameters.values()), captured.terms
