"""The base layer's checks, raising the TilingError that names the offending field of a plan or struct."""

from collections.abc import Collection
from typing import Any

import numpy as np

from cannops._base import checks
from cannops._base.dtypes import C_TYPE_NAMES, INT64_MAX, SCALARS, DType, as_c_dtype, as_dtype
from cannops._base.errors import TilingError, TilingTypeError, raising_tiling_errors, warn

__all__ = [
    "MAX_BLOCK_DIM",
    "TilingError",  # Pickles of release 0.1.0 look for the two errors here.
    "TilingTypeError",
    "checked_dtype",
    "checked_flag",
    "checked_int",
    "checked_sequence",
    "checked_shape",
]

MAX_BLOCK_DIM = 65535  # The runtime silently cuts a larger one to 16 bits.
_WIDER_IN_NUMPY = ("float", "int", "uint")

checked_flag = raising_tiling_errors(checks.checked_flag)
checked_sequence = raising_tiling_errors(checks.checked_sequence)
checked_shape = raising_tiling_errors(checks.checked_shape)


@raising_tiling_errors
def checked_int(value: Any, name: str, low: int = 0, high: int = INT64_MAX) -> int:
    """Returns an integer from `low` to `high`, which by default is the largest int64."""
    return checks.checked_int(value, name, low, high)


@raising_tiling_errors
def checked_dtype(spec: Any, name: str, allowed: Collection[DType] = SCALARS) -> DType:
    """Takes NumPy's names and C's. The few that differ between them keep NumPy's meaning, with a warning."""
    if not isinstance(spec, str) or spec not in _WIDER_IN_NUMPY:
        return as_c_dtype(spec, name, allowed)
    note = f"{spec!r} is read as NumPy's {np.dtype(spec)}, though in C it is {C_TYPE_NAMES[spec]}"
    try:
        dtype = as_dtype(spec, name, allowed)
    except TypeError as error:
        raise TypeError(f"{error} ({note})") from None
    warn(f"{name}: {note}; write the width that you mean")
    return dtype
