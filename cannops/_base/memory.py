"""Sizes and allocates memory, and refuses what the process cannot have."""

import math

import numpy as np

from cannops._base import host
from cannops._base.dtypes import INT64_MAX, Array, DType

_MEMORY_BYTES = host.memory_limit()


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def is_addressable(shape: tuple[int, ...], dtype: DType) -> bool:
    """Returns whether NumPy can describe such an array. It refuses even an empty one whose other axes are too long."""
    return math.prod(filter(None, shape)) * dtype.itemsize <= INT64_MAX


def allocation_error(shape: tuple[int, ...], dtype: DType, advice: str = "") -> MemoryError:
    """Returns the error for an array that cannot be allocated."""
    message = f"cannot allocate {math.prod(shape) * dtype.itemsize:,} bytes for {dtype} of shape {shape}"
    return MemoryError(f"{message}; {advice}" if advice else message)


def check_available(shape: tuple[int, ...], dtype: DType, advice: str = "") -> None:
    """Refuses more than the process can have, which an overcommitting kernel would grant and later kill it for."""
    if math.prod(shape) * dtype.itemsize > _MEMORY_BYTES or not is_addressable(shape, dtype):
        raise allocation_error(shape, dtype, advice)


def allocate(shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False, advice: str = "") -> Array:
    """Returns a new array, or raises a MemoryError at once."""
    check_available(shape, dtype, advice)
    try:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    except MemoryError:
        raise allocation_error(shape, dtype, advice) from None
