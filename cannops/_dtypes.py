"""The dtypes that cannops computes with."""

from typing import Any, TypeAlias, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu")
FLOATS: tuple[DType, ...] = (np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64"))
NUMBERS = INTEGERS + FLOATS
BOOL, INT32, INT64, UINT64 = map(np.dtype, ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64 = FLOATS[2:]
SCALARS = (*NUMBERS, BOOL)


def native(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_dtype(spec: Any, name: str, allowed: tuple[DType, ...] = NUMBERS) -> DType:
    """The native dtype that argument `name` stands for: a dtype, a scalar type, a name or a torch dtype."""
    if id(spec) in map(id, allowed):  # comparing dtypes is slow, and most are these very objects
        return cast(DType, spec)
    if type(spec).__module__ == "torch":
        spec = str(spec).removeprefix("torch.")
    try:
        # NumPy reads None as float64, which is never what a missing dtype means here.
        dtype = None if spec is None else native(np.dtype(spec))
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype not in allowed:
        got = repr(spec) if dtype is None else dtype
        raise TypeError(f"{name} must be one of {', '.join(map(str, allowed))}; got {got}")
    return allowed[allowed.index(dtype)]
