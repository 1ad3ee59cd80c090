"""Gives Python numbers and lists the dtype that their context asks for."""

from typing import Any

import numpy as np

from cannops._dtypes import FLOATS, Array, DType
from cannops.ops.arrays import as_array


def as_array_of(obj: Any, dtype: DType, name: str) -> Array:
    """`obj` as an array. Numbers and lists take `dtype`; an array keeps its own."""
    array = as_array(obj, name)
    if type(obj) not in (bool, int, float, list, tuple) or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    lost = np.isfinite(converted) != np.isfinite(array) if dtype in FLOATS else converted != array
    if lost.any():
        raise ValueError(f"{name} holds {array[lost][0]}, which does not fit {dtype}")
    return converted
