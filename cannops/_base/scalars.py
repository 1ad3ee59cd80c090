"""Numbers of any Python or array type, made ready to become one element of a dtype."""

import math
import numbers
import sys
from typing import Any

import numpy as np

from cannops._base.arrays import as_array, is_tensor
from cannops._base.dtypes import FLOATS, DType
from cannops._base.errors import must_be

_DOUBLE_BITS = sys.float_info.mant_dig


def plain_scalar(value: Any, name: str, dtype: DType) -> int | float:
    """Returns an int that an integer dtype holds, or a float that rounds to a narrower dtype as `value` does."""
    number = _real_number(value, name)
    try:
        numerator, denominator = number.as_integer_ratio()
    except (OverflowError, ValueError):  # It is infinite, or NaN.
        numerator, denominator = 0, 0
    if dtype in FLOATS:
        return _rounded_to_odd(numerator, denominator) if numerator else float(number)
    limits = np.iinfo(dtype)
    if denominator != 1 or not limits.min <= numerator <= limits.max:
        if numerator.bit_length() >= sys.float_info.max_exp:  # It has too many digits to print.
            number = math.inf if numerator > 0 else -math.inf
        wanted = f"a whole number from {limits.min} to {limits.max} for {dtype}"
        raise ValueError(must_be(name, wanted, number))
    return int(numerator)


def _real_number(value: Any, name: str) -> Any:
    number = value
    if (isinstance(value, np.ndarray | np.generic) or is_tensor(value)) and value.ndim == 0:
        array = as_array(value, name)
        number = array.item() if array.dtype.kind in "iuf" or array.dtype in FLOATS else None
    is_real = isinstance(number, numbers.Number) and hasattr(number, "as_integer_ratio")
    if isinstance(number, bool) or not is_real:
        raise TypeError(must_be(name, "a real number", value))
    return number


def _rounded_to_odd(numerator: int, denominator: int) -> float:
    """Keeps the leading bits of a ratio that a float surely holds, and sets the last if any other was set."""
    size = abs(numerator)
    exponent = size.bit_length() - denominator.bit_length() - (_DOUBLE_BITS - 1)
    kept, lost = divmod(size << max(-exponent, 0), denominator << max(exponent, 0))
    overflows = exponent + _DOUBLE_BITS > sys.float_info.max_exp
    magnitude = math.inf if overflows else math.ldexp(kept | (lost != 0), exponent)
    return -magnitude if numerator < 0 else magnitude
