"""What a CUDA graph is to a GPU, for one short track on a CPU.

Such a track's time goes to starting a thousand tiny operations. So the forward pass is recorded once for each shape,
and replayed in the same buffers: views and constants then cost nothing, and NumPy starts the arithmetic faster.
"""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trackb.batching.batch import Batch
from trackb.models.base import Prediction, TrackModel
from trackb.models.in_numpy import Step, in_numpy

MOST_FRAMES, ROW_MULTIPLE = 256, 64  # so there are few shapes; on longer rows, starting operations matters less

_READS_SHAPE = {"new_zeros", "zeros_like", "ones_like"}
_READS_VALUES = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "nonzero"}


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _tensors(part)


def _memory(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


def _overwrite(results: list[Tensor], call: Step) -> None:
    values = call()
    for result, value in zip(results, [values] if isinstance(values, Tensor) else _tensors(values), strict=True):
        result.copy_(value)


class _Recording(TorchFunctionMode):
    """The operations that depend on a batch or on the weights, as steps that overwrite their own results."""

    def __init__(self, model: TrackModel, batch: Batch) -> None:
        self.batch = batch.map(torch.clone)
        self.steps: list[Step] = []
        self._varying = {_memory(x) for x in (*self.batch.tensors().values(), *model.parameters())}
        with self:
            self.prediction = model(self.batch)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = function.__name__, kwargs or {}
        result = function(*args, **options)
        read = {_memory(x) for x in _tensors([*args, *options.values()])}
        if read.isdisjoint(self._varying) or name in _READS_SHAPE:
            return result
        if name in _READS_VALUES:
            raise RuntimeError(
                f"{name} reads a tensor's values, which a recording would fix. Set `replayable = False`."
            )
        fresh = [x for x in _tensors(result) if _memory(x) not in read]
        self._varying.update(map(_memory, _tensors(result)))
        call = partial(function, *args, **options)
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            self.steps.append(call)
        elif fresh:
            quick = in_numpy(name, args, options, result) if isinstance(result, Tensor) else None
            self.steps += quick or [partial(_overwrite, fresh, call)]
        return result

    def replay(self, batch: Batch) -> Prediction:
        for own, given in zip(self.batch.tensors().values(), batch.tensors().values(), strict=True):
            own.copy_(given)
        with np.errstate(all="ignore"):
            for step in self.steps:
                step()
        return self.prediction


class Replay(threading.local):
    """Stands in for a model's forward pass, under inference mode. An answer holds until this thread's next call."""

    def __init__(self, model: TrackModel) -> None:
        self._model, self._recordings = model, dict[Any, _Recording]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self._model,)

    def __call__(self, batch: Batch) -> Prediction:
        rows, length = batch.track.shape
        if rows > 1 or length > MOST_FRAMES or length % ROW_MULTIPLE or not batch.noisy.is_cpu:
            return self._model(batch)
        kind = length, *batch.tensors()
        if kind not in self._recordings:
            self._recordings[kind] = _Recording(self._model, batch)
        return self._recordings[kind].replay(batch)
