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

INT32_MAX = 2**31 - 1
UINT32_MAX = 2**32 - 1
INT64_MAX = 2**63 - 1

# The names that people copy from C headers and from Ascend's tools, with the sizes of a 64-bit Linux.
_C_SPELLINGS = {
    "bool": "bool, _Bool",
    "int8": "int8_t, char, signed char",
    "uint8": "uint8_t, unsigned char",
    "int16": "int16_t, short, short int",
    "uint16": "uint16_t, unsigned short, unsigned short int",
    "int32": "int32_t, int, signed, signed int",
    "uint32": "uint32_t, unsigned, unsigned int, uint",
    "int64": "int64_t, long, long int, long long, long long int, ssize_t, ptrdiff_t, intptr_t",
    "uint64": "uint64_t, unsigned long, unsigned long int, unsigned long long, unsigned long long int, "
    "size_t, uintptr_t",
    "float16": "half, fp16, float16_t, __fp16, _Float16",
    "bfloat16": "bf16, bfloat16_t, __bf16",
    "float32": "float, fp32, float32_t",
    "float64": "double, fp64, float64_t",
}
C_TYPE_NAMES = {spelling: name for name, each in _C_SPELLINGS.items() for spelling in each.split(", ")}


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


def as_c_dtype(spec: Any, name: str, allowed: tuple[DType, ...] = SCALARS) -> DType:
    """As `as_dtype`, but a name means what it does in C: "float" is float32 and "int" is int32."""
    if isinstance(spec, str):
        spec = C_TYPE_NAMES.get(" ".join(spec.split()).removeprefix("std::"), spec)
    return as_dtype(spec, name, allowed)
