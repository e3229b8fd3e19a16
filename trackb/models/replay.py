"""What a CUDA graph is to a GPU, for one short track on a CPU.

Such a track's time goes to starting a thousand tiny operations. So the forward pass is recorded once for each shape,
and replayed in the same buffers: views and constants then cost nothing, and NumPy starts the arithmetic faster.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from trackb.batching.batch import Batch
from trackb.models import banded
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
    elif is_dataclass(value):
        yield from _tensors([*vars(value).values()])


def _memory(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]
    result: Any
    fresh: list[Tensor]  # the results that have memory of their own

    @property
    def tensors(self) -> list[Tensor]:
        return [*_tensors([self.args, [*self.options.values()], self.result])]

    def steps(self) -> list[Step]:
        """What does the same again, into the same result."""
        call = partial(self.function, *self.args, **self.options)
        if not self.fresh:
            return [call]
        if isinstance(result := self.result, Tensor):
            return in_numpy(self.function.__name__, self.args, self.options, result) or [lambda: result.copy_(call())]
        return [lambda: [out.copy_(x) for out, x in zip(self.fresh, _tensors(call()), strict=True)]]


def _reuse_memory(calls: list[_Call], kept: Prediction) -> None:
    """Move each result into the memory of one that is no longer needed, so that a replay stays in the cache."""
    views, last_use = defaultdict[int, list[Tensor]](list), {}
    for number, tensors in enumerate([*(call.tensors for call in calls), _tensors(kept)]):
        for x in tensors:
            views[_memory(x)].append(x)
            last_use[_memory(x)] = number
    free, ending = defaultdict[int, list[UntypedStorage]](list), defaultdict[int, list[UntypedStorage]](list)
    for number, made in enumerate([{_memory(x): x.untyped_storage() for x in call.fresh} for call in calls]):
        for memory, storage in made.items():
            if free[storage.nbytes()]:
                storage = free[storage.nbytes()].pop()
                for x in views[memory]:
                    x.set_(storage, x.storage_offset(), x.shape, x.stride())
            ending[last_use[memory]].append(storage)
        for storage in ending.pop(number, []):
            free[storage.nbytes()].append(storage)


class _Recording(TorchFunctionMode):
    """The operations that depend on a batch or on the weights, as steps that overwrite their own results."""

    def __init__(self, model: TrackModel, batch: Batch) -> None:
        self.batch, self._calls = batch.map(torch.clone), list[_Call]()
        self._varying = {_memory(x) for x in (*self.batch.tensors().values(), *model.parameters())}
        with self:
            self.prediction = model(self.batch)
        _reuse_memory(self._calls, self.prediction)
        self.steps = [step for call in self._calls for step in call.steps()]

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
        if fresh or name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            self._calls.append(_Call(function, args, options, result, fresh))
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
        kind = length, banded.is_in_bulk(), *batch.tensors()
        if kind not in self._recordings:
            self._recordings[kind] = _Recording(self._model, batch)
        return self._recordings[kind].replay(batch)
