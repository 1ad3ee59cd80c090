"""Sizes and allocates memory, and refuses what the process cannot have."""

import math

import numpy as np

from cannops._base import host
from cannops._base.dtypes import INT64_MAX, Array, DType

_MEMORY_BYTES = host.memory_limit()


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def refusal(shape: tuple[int, ...], dtype: DType, advice: str = "") -> MemoryError:
    size = math.prod(shape) * dtype.itemsize
    return MemoryError(
        f"cannot allocate {size:,} bytes for {dtype} of shape {shape}{advice and '; '}{advice}"
    )


def check_available(shape: tuple[int, ...], dtype: DType, advice: str = "") -> None:
    """Refuses more than the process can have, which an overcommitting kernel would grant and later kill it for."""
    size, size_if_not_empty = (math.prod(each) * dtype.itemsize for each in (shape, filter(None, shape)))
    if size > _MEMORY_BYTES or size_if_not_empty > INT64_MAX:
        raise refusal(shape, dtype, advice)


def allocate(shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False, advice: str = "") -> Array:
    """Returns a new array, or raises a MemoryError at once."""
    check_available(shape, dtype, advice)
    try:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    except MemoryError:
        raise refusal(shape, dtype, advice) from None
