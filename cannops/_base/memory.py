"""Allocates results, and refuses those that the process cannot have."""

import math
from typing import Any

import numpy as np

from cannops._base import host
from cannops._base.dtypes import Array, DType

_MEMORY_BYTES = host.memory_limit()
_SURELY_ALLOCATED = 1 << 20  # elements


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
