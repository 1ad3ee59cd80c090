"""The dtypes that cannops computes with.

bfloat16 comes from ml_dtypes, which takes longer to import than NumPy. So it is imported only when bfloat16 is
asked for: by name, as `BFLOAT16`, or by listing a set that holds it.
"""

import functools
import importlib
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


def dtype_named(name: str) -> DType | None:
    """Returns the dtype that NumPy, or else ml_dtypes, has under exactly this name."""
    scalar_type = np.sctypeDict.get(name) or getattr(importlib.import_module("ml_dtypes"), name, None)
    return None if scalar_type is None else np.dtype(scalar_type)


@functools.cache
def _bfloat16() -> DType:
    dtype: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    return dtype


def __getattr__(name: str) -> DType:
    if name != "BFLOAT16":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _bfloat16()


class DTypeSet(Collection[DType]):
    """Native dtypes, in order. Asking whether it holds one imports nothing."""

    def __init__(self, *names: str) -> None:
        self.names = names
        self._builtin = tuple(np.dtype(name) for name in names if name != "bfloat16")

    def __contains__(self, dtype: object) -> bool:
        if not isinstance(dtype, np.dtype):
            return False
        if dtype.type.__name__ == "bfloat16":
            return "bfloat16" in self.names and dtype.isnative
        return dtype in self._builtin

    def __iter__(self) -> Iterator[DType]:
        return (_bfloat16() if name == "bfloat16" else np.dtype(name) for name in self.names)

    def __len__(self) -> int:
        return len(self.names)


BFLOAT16: DType
BOOL, INT32, INT64, UINT64 = map(np.dtype, ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64 = map(np.dtype, ("float32", "float64"))
INTEGERS = DTypeSet("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = DTypeSet("float16", "bfloat16", "float32", "float64")
NUMBERS = DTypeSet(*INTEGERS.names, *FLOATS.names)
SCALARS = DTypeSet(*NUMBERS.names, "bool")

INT32_MAX = 2**31 - 1
UINT32_MAX = 2**32 - 1
INT64_MAX = 2**63 - 1
UINT64_MAX = 2**64 - 1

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
    """Returns `dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_dtype(spec: Any, name: str, allowed: Collection[DType] = NUMBERS) -> DType:
    """Returns the native dtype that argument `name` stands for: a dtype, a scalar type, a name or a torch dtype."""
    if type(spec).__module__ == "torch":
        spec = str(spec).removeprefix("torch.")
    if isinstance(spec, str) and spec == "bfloat16":
        spec = _bfloat16()
    try:
        # NumPy reads None as float64, which is never what a missing dtype means here.
        dtype = None if spec is None else native(np.dtype(spec))
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype not in allowed:
        got = repr(spec) if dtype is None else dtype
        raise TypeError(f"{name} must be one of {', '.join(map(str, allowed))}; got {got}")
    # One object stands for each dtype: `long long` becomes int64, and metadata is dropped.
    return np.dtype(dtype.str) if dtype.kind in "biu" else np.dtype(dtype.type)


def as_c_dtype(spec: Any, name: str, allowed: Collection[DType] = SCALARS) -> DType:
    """Returns what `as_dtype` does, but a name means what it does in C: "float" is float32 and "int" is int32."""
    if isinstance(spec, str):
        spec = C_TYPE_NAMES.get(" ".join(spec.split()).removeprefix("std::"), spec)
    return as_dtype(spec, name, allowed)
