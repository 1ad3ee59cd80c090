"""Gives Python numbers and lists the dtype that their context asks for."""

from typing import Any

import numpy as np

from cannops._base.arrays import as_array
from cannops._base.dtypes import FLOATS, INTEGERS, Array, DType


def as_array_of(obj: Any, dtype: DType, name: str) -> Array:
    """Returns `obj` as an array. Numbers and lists take `dtype`; an array keeps its own."""
    array = as_array(obj, name)
    if type(obj) not in (bool, int, float, list, tuple) or array.dtype.kind not in "biufO":
        return array
    # NumPy holds the largest Python integers as objects, or rounds them to float64 beside other numbers.
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and dtype in INTEGERS):
        items = np.array(obj, object).ravel().tolist()
        if all(isinstance(item, int | float) for item in items):
            return _from_numbers(items, dtype, name).reshape(array.shape)
    if array.dtype.kind == "O":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    lost = np.isfinite(converted) != np.isfinite(array) if dtype in FLOATS else converted != array
    if lost.any():
        raise _misfit(name, array[lost][0], dtype)
    return converted


def _from_numbers(items: list[int | float], dtype: DType, name: str) -> Array:
    wide = np.finfo(np.float64) if dtype in FLOATS else np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
    low, high = int(wide.min), int(wide.max)
    for item in items:
        if (isinstance(item, int) or dtype not in FLOATS) and (not low <= item <= high or item % 1):
            raise _misfit(name, item, dtype)
    if dtype in INTEGERS:
        return np.array(list(map(int, items)), dtype)
    return as_array_of(list(map(float, items)), dtype, name)


def _misfit(name: str, value: object, dtype: DType) -> ValueError:
    return ValueError(f"{name} holds {value}, which does not fit {dtype}")
