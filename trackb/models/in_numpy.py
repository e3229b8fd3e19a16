"""The commonest torch operations as NumPy calls on the same memory, which start in a fifth of the time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackb.models import banded

Step = Callable[[], Any]

_ELEMENTWISE = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs,
    "exp": np.exp, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "square": np.square, "sign": np.sign,
    "tanh": np.tanh, "sin": np.sin, "cos": np.cos, "clamp_min": np.maximum, "clamp_max": np.minimum,
    "minimum": np.minimum, "lt": np.less, "ge": np.greater_equal, "__eq__": np.equal, "__and__": np.bitwise_and,
    "__floordiv__": np.floor_divide, "remainder": np.remainder, "pow": np.power,
}  # fmt: skip
ONE_THREAD = 2**18  # multiplications; for more, NumPy starts threads of its own, which fight with torch's
_COPIES = {"to", "float", "double", "long", "bool", "clone", "contiguous"}


def in_numpy(name: str, args: tuple[Any, ...], options: dict[str, Any], result: Tensor) -> list[Step] | None:
    """Steps that write the operation's value into `result`; None for one that is left to torch."""
    out = result.numpy()

    def array(x: Any) -> np.ndarray:
        return x.detach().numpy() if isinstance(x, Tensor) else np.array(x, np.result_type(array(args[0]), out, x))

    def apply(function: np.ufunc, *operands: Any) -> Step:
        if function in (np.maximum, np.minimum):  # the others start twice as fast without the keyword
            return partial(function, *map(array, operands), out=out)
        return partial(function, *map(array, operands), out)

    if name in _COPIES:
        return [partial(np.copyto, out, array(args[0]), "unsafe")]
    if options.keys() - {"keepdim"}:
        return None
    if name in _ELEMENTWISE:
        return [apply(_ELEMENTWISE[name], *args)]
    match name, args:
        case "__rsub__", (x, minuend):
            return [apply(np.subtract, minuend, x)]
        case "clamp", (x, low, high) if low is not None and high is not None:
            return [apply(np.maximum, x, low), apply(np.minimum, result, high)]
        case "where", (Tensor(dtype=torch.bool) as keep, float(chosen), float(other)):
            return [partial(np.array([other, chosen], out.dtype).take, array(keep).view(np.uint8), None, out, "wrap")]
        case "cat", (parts, *axis):
            return [partial(np.concatenate, [*map(array, parts)], axis[0] if axis else 0, out)]
        case "stack", (parts, *axis):
            new = axis[0] if axis else 0
            return [partial(np.concatenate, [np.expand_dims(array(x), new) for x in parts], new, out)]
        case "roll", (x, int(shift), int(along)):
            return [partial(np.concatenate, np.split(array(x), [-shift], along)[::-1], along, out)]
        case "reshape", (x, *_):
            return [partial(np.copyto, out.reshape(x.shape), array(x))]
        case "index_select", (x, int(along), index):
            return [partial(array(x).take, array(index), along, out, "wrap")]
        case "sum", (x, int(along)) if x.is_floating_point():
            return [partial(np.add.reduce, array(x), along, None, out, out.ndim == x.ndim)]
        case "matmul", (a, b) if out.size * a.shape[-1] < ONE_THREAD:
            return [partial(np.matmul, array(a), array(b), out)]
        case "linear", (x, weight, bias) if x.ndim == 2 or x.is_contiguous():
            return [partial(torch.addmm, bias, x.flatten(0, -2), weight.T, out=result.flatten(0, -2))]
        case "gelu", (x,):
            return [partial(torch.nn.functional.gelu, x, out=result)]  # type: ignore[call-arg]
        case "sigmoid", (x,):
            return [partial(torch.sigmoid, x, out=result)]
        case "solve_banded", (bands, rhs, in_bulk):
            return [partial(banded.solve_arrays, array(bands), array(rhs), in_bulk, out)]
    return None
