"""NumPy to Arrow and back. pyarrow's own conversions import pandas, which takes longer than a small file does."""

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray) -> pa.Array:
    """A vector of numbers or booleans."""
    if values.dtype == bool:
        return to_arrow(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(array: pa.Array) -> np.ndarray:
    """A read-only view of numbers or booleans with no nulls."""
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def slices(data: bytes, offsets: np.ndarray) -> pa.Array:
    """The strings between consecutive offsets, without a copy."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def joined_bytes(strings: pa.Array) -> bytes:
    """The inverse of `slices`."""
    _, offsets, data = strings.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[strings.offset, strings.offset + len(strings)]]
    return data[start:end].to_pybytes()


def string(text: str) -> pa.Scalar:
    """A scalar for pyarrow's string functions."""
    return slices(text.encode(), np.array([0, len(text.encode())]))[0]
