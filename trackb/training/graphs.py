"""Replay a training step as CUDA graphs.

The model is tiny and its step is thousands of small kernels, so on a GPU the cost is launching them. One graph holds
the forward and backward passes, and another (see optimizer.py) the update. Between the two the gradients re-enter
autograd, so that the Trainer, accumulation, callbacks and DDP see an ordinary loss.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trackb.batching.batch import Batch

Outputs = TypeVar("Outputs")


class Recorder:
    """Captures functions as graphs that share their memory: each one's results must be used before another runs."""

    @cached_property
    def pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        """A capture cannot use the default stream."""
        return torch.cuda.Stream()

    def record(self, function: Callable[[], Outputs]) -> Callable[[], Outputs]:
        """Run `function` once, and return what does the same again, on the same tensors, into the same outputs."""
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            function()  # lazy set-up must not happen during capture
            self.stream.synchronize()
            try:
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    outputs = function()
                finally:
                    graph.capture_end()
            except RuntimeError as error:  # as when a model of the user's waits for the device
                reason = str(error.__context__ or error).partition("\n")[0]
                warnings.warn(f"Training without a CUDA graph, and so more slowly: {reason}", stacklevel=1)
                return function
        torch.cuda.current_stream().wait_stream(self.stream)

        def replay() -> Outputs:
            graph.replay()
            return outputs

        return replay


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
class _Recorded:
    inputs: list[Tensor]
    replay: Callable[[], tuple[Tensor, Tensor]]


class GraphedLoss:
    """Calls `objective(model, batch, draws)`, which returns loss terms, through one graph for each batch shape."""

    def __init__(
        self, model: nn.Module, objective: Callable[[Callable, Batch, Tensor], Tensor], recorder: Recorder
    ) -> None:
        self.model, self.objective, self.recorder = model, objective, recorder
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.recorded: dict[torch.Size, _Recorded] = {}

    def _terms_and_gradient(self, batch: Batch, draws: Tensor) -> tuple[Tensor, Tensor]:
        # Aliases of the parameters keep DDP's hooks, which belong to another stream, out of the graph.
        aliases = {name: parameter.detach().requires_grad_() for name, parameter in self.parameters.items()}
        terms = self.objective(lambda x: torch.func.functional_call(self.model, aliases, (x,)), batch, draws)
        with torch.autocast(draws.device.type, enabled=False):  # the Trainer's would reach the backward pass
            gradients = torch.autograd.grad(terms.sum(), list(aliases.values()), materialize_grads=True)
        return terms.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    def _record(self, batch: Batch, draws: Tensor) -> _Recorded:
        batch, draws = batch.map(torch.clone), draws.clone()
        replay = self.recorder.record(lambda: self._terms_and_gradient(batch, draws))
        return _Recorded([*batch.tensors().values(), draws], replay)

    def __call__(self, batch: Batch, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the terms, which can be differentiated, and the terms, valid until the next call."""
        if draws.shape not in self.recorded:
            self.recorded[draws.shape] = self._record(batch, draws)
        recorded = self.recorded[draws.shape]
        for static, given in zip(recorded.inputs, [*batch.tensors().values(), draws], strict=True):
            static.copy_(given)
        terms, gradient = recorded.replay()
        return _WithGradient.apply(terms.sum(), gradient, *self.parameters.values()), terms
