"""The dtype in which gcd compares its operands."""

import math
import sys
from fractions import Fraction

import numpy as np

from cannops._base.dtypes import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NUMBERS,
    UINT64,
    Array,
    DType,
)

_SIGNIFICAND_BITS = dict(zip(FLOATS, (11, 8, 24, 53), strict=True))


def _promote(first: DType, second: DType) -> DType:
    floats = [dtype for dtype in (first, second) if dtype in FLOATS]
    if not floats:
        return UINT64 if UINT64 in (first, second) else np.promote_types(first, second)
    if first != second and [dtype.itemsize for dtype in floats] == [2, 2]:
        return FLOAT32
    return max(floats, key=lambda dtype: dtype.itemsize)


# PyTorch's rules; a signed integer with uint64, which it and NumPy refuse, gives uint64.
PROMOTED = {(first, second): _promote(first, second) for first in NUMBERS for second in NUMBERS}


def _rounded(value: int | float, bits: int) -> int | float:
    if not math.isfinite(value) or abs(value) >= 2.0**128:
        return value
    last_place = Fraction(2) ** (math.frexp(value)[1] - bits)
    return float(round(Fraction(value) / last_place) * last_place)


def weak_scalar(value: int | float, name: str, other: DType | None) -> Array:
    """A Python number beside an array of dtype `other`, or beside another Python number, as in NumPy 2."""
    if other is None or other in INTEGERS:
        if isinstance(value, float):
            return np.array(value)
        dtype = other if other is not None else UINT64 if value >= 2**63 else INT64
        if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            raise OverflowError(
                f"{name} is a Python integer that does not fit {dtype}; pass it as a NumPy number"
            )
        return np.array(value, dtype)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise OverflowError(f"{name} is a Python integer too large for any float")
    if other == BFLOAT16 or (isinstance(value, int) and other != FLOAT64):
        value = _rounded(value, _SIGNIFICAND_BITS[other])  # a cast would round twice
    with np.errstate(over="ignore"):
        return np.array(float(value)).astype(other)
