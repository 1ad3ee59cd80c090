"""Argument checks and allocation that the operators share."""

import math
import operator
from typing import Any

import numpy as np

from cannops._dtypes import NUMBERS, Array, DType, as_dtype, native
from cannops._ext import host

_MEMORY_BYTES = host.memory_limit()
_SURELY_ALLOCATED = 1 << 20  # elements


def as_count(value: Any, name: str, least: int = 0) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer; got {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}; got {count}")
    return count


def dtype_of(array: Any, name: str, allowed: tuple[DType, ...] = NUMBERS) -> DType:
    return as_dtype(array.dtype, f"the dtype of {name}", allowed)


def result_dtype(dtype: Any, out: Array | None, default: DType) -> DType:
    """`dtype` if given, else that of `out`, else the default."""
    if dtype is None:
        return default if out is None else dtype_of(out, "out")
    chosen = as_dtype(dtype, "dtype")
    if out is not None and native(out.dtype) != chosen:
        raise TypeError(f"out must have dtype {chosen}, as `dtype` asks; got {out.dtype}")
    return chosen


def check_out_shape(out: Array, shape: tuple[int, ...]) -> None:
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}; got {out.shape}")


def allocate(shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False, advice: str = "") -> Array:
    """Refuses more than the process can have, which an overcommitting kernel would grant and later kill us for."""
    size = math.prod(shape) * dtype.itemsize
    if size <= _MEMORY_BYTES and math.prod(filter(None, shape)) * dtype.itemsize < 2**63:
        try:
            return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
        except MemoryError:
            pass
    raise MemoryError(f"cannot allocate {size:,} bytes for {dtype} of shape {shape}{advice and '; '}{advice}")


def short_path_result(x: Array, out: Any) -> Array | None:
    """Where a result like `x` goes, if that takes no checks; None leaves it to the general path."""
    if out is None:
        return np.empty(x.shape, x.dtype) if 1 < x.size < _SURELY_ALLOCATED else None
    if type(out) is np.ndarray and out.dtype is x.dtype and out.shape == x.shape and out.flags.carray:
        return out
    return None


def position_of(flat_index: int, shape: tuple[int, ...]) -> str:
    """A subscript for messages, such as [3, 0]."""
    return str([int(i) for i in np.unravel_index(flat_index, shape)]) if shape else ""
