"""The checks of arguments. Each returns the value in its plain form, or raises a TypeError or ValueError."""

import operator
import reprlib
from collections.abc import Collection, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from cannops._base.dtypes import INT64_MAX, NUMBERS, Array, DType, as_dtype, native
from cannops._base.errors import must_be

MAX_RANK = 32  # the most axes that NumPy 1.26 can give an array


def checked_int(value: Any, name: str, low: int = 0, high: int | None = None) -> int:
    """Returns an integer, but not a bool, from `low` to `high` inclusive as a Python int."""
    try:
        number = None if isinstance(value, (bool, np.bool_)) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(must_be(name, "an integer", value))
    if number < low or (high is not None and number > high):
        raise ValueError(
            must_be(name, f"at least {low}" if high is None else f"from {low} to {high}", number)
        )
    return number


def checked_flag(value: Any, name: str) -> bool:
    """Returns a bool, or an integer that is 0 or 1, as a bool."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(must_be(name, "True or False", value))
    return bool(value)


def checked_sequence(value: Any, name: str) -> tuple[Any, ...]:
    """Returns an ordered collection of known length, other than a string, as a tuple."""
    if type(value) is tuple:
        return value
    if not isinstance(value, str | Mapping | set):
        try:
            len(value)  # an iterator might never end
            return tuple(value)
        except TypeError:
            pass
    raise TypeError(must_be(name, "a sequence", value))


def checked_shape(value: Any, name: str) -> tuple[int, ...]:
    """Returns a shape, given as NumPy takes it, as a tuple. Its element count must fit an int64."""
    extents = (value,) if isinstance(value, int | np.integer) else checked_sequence(value, name)
    if len(extents) > MAX_RANK:
        raise ValueError(f"{name} has {len(extents)} axes; an array has at most {MAX_RANK}")
    shape = tuple([checked_int(extent, name, 0, INT64_MAX) for extent in extents])
    count = 1
    for extent in shape:
        count *= extent or 1
        if count > INT64_MAX:
            raise ValueError(f"{name} {reprlib.repr(shape)} has more than 2^63 - 1 elements")
    return shape


def dtype_of(array: Any, name: str, allowed: Collection[DType] = NUMBERS) -> DType:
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


def position_of(flat_index: int, shape: tuple[int, ...]) -> str:
    """A subscript for messages, such as [3, 0]."""
    return str([int(i) for i in np.unravel_index(flat_index, shape)]) if shape else ""


def broadcast_shape(shape1: tuple[int, ...], shape2: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns the shape that both broadcast to, or None if they clash.

    np.broadcast_shapes stops at 32 axes, and reports a huge result as a clash.
    """
    if shape1 == shape2:
        return shape1
    pairs = list(zip_longest(shape1[::-1], shape2[::-1], fillvalue=1))[::-1]
    if any(abs(a - b) > 0 and 1 not in (a, b) for a, b in pairs):  # Dask's unknown length, NaN, fits any
        return None
    return tuple(b if a == 1 else a for a, b in pairs)
