"""Plans the gcd kernel of CANN ops-math, experimental/math/gcd."""

import math
from itertools import zip_longest
from typing import Any

import numpy as np

from cannops._base.dtypes import BFLOAT16, DType
from cannops._base.errors import TilingError, TilingTypeError
from cannops.tiling.arguments import checked_dtype, checked_shape
from cannops.tiling.plan import LaunchPlan, Operand
from cannops.tiling.soc import Soc, checked_soc
from cannops.tiling.vendor_structs import GCD_MAX_RANK, GcdTilingData

FAMILIES = ("Ascend910B", "Ascend910_93")
WORDS_PER_CORE = 256  # of 32 bits: the least output for which another core is started

SAME_DTYPES: tuple[DType, ...] = tuple(
    np.dtype(each) for each in ("uint8", "int8", "int16", "int32", "int64", "float16", BFLOAT16, "float32")
)
# An integer dtype, which is also the result's, and the float dtype that it may meet on either side.
FUSED_DTYPES: dict[DType, DType] = {
    np.dtype("uint8"): BFLOAT16,
    np.dtype("int8"): np.dtype("float32"),
    np.dtype("int16"): np.dtype("float16"),
}
# The 14 kernels, as the dtypes of (x1, x2, y).
SIGNATURES: frozenset[tuple[DType, DType, DType]] = frozenset(
    [(dtype, dtype, dtype) for dtype in SAME_DTYPES]
    + [(integer, real, integer) for integer, real in FUSED_DTYPES.items()]
    + [(real, integer, integer) for integer, real in FUSED_DTYPES.items()]
)


def check_signature(x1: DType, x2: DType, y: DType | None) -> None:
    if (x1, x2, y) not in SIGNATURES:
        result = "" if y is None else f" -> {y}"
        fused = ", ".join(
            f"{integer} with {real} as dtype={integer}" for integer, real in FUSED_DTYPES.items()
        )
        raise TilingTypeError(
            f"the device has no gcd kernel for ({x1}, {x2}){result}; it takes one of "
            f"{', '.join(map(str, SAME_DTYPES))} throughout, or {fused}",
            "dtype",
        )


def plan_gcd(
    x1_shape: Any,
    x2_shape: Any,
    x1_dtype: Any,
    x2_dtype: Any = None,
    *,
    dtype: Any = None,
    soc: Soc | str,
) -> LaunchPlan:
    """Plans `gcd(x1, x2)` for one of the device's 14 signatures, on Atlas A2 or A3.

    `x2_dtype` defaults to `x1_dtype`. `dtype` is the result's, and a mixed signature must spell it out.

    >>> plan = cannops.tiling.plan_gcd((8, 1024), (1024,), "int8", "float32", dtype="int8", soc="Ascend910B4")
    >>> plan.block_dim, plan.tiling.total_num
    (8, 8192)
    """
    chip = checked_soc(soc, "the gcd kernel", FAMILIES)
    dtype1 = checked_dtype(x1_dtype, "x1_dtype")
    dtype2 = dtype1 if x2_dtype is None else checked_dtype(x2_dtype, "x2_dtype")
    result = dtype1 if dtype is None else checked_dtype(dtype, "dtype")
    check_signature(dtype1, dtype2, None if dtype is None and dtype1 != dtype2 else result)
    shape1, shape2 = _input_shape(x1_shape, "x1_shape"), _input_shape(x2_shape, "x2_shape")
    shape = broadcast_shape(shape1, shape2)
    if shape is None:
        raise TilingError(f"x1_shape {shape1} and x2_shape {shape2} do not broadcast", "x2_shape")

    dims = shape or (1,)
    total = math.prod(dims)
    tiling = GcdTilingData(
        total_num=total,
        rank=len(dims),
        output_dims=dims,
        x1_strides=_strides(shape1, dims),
        x2_strides=_strides(shape2, dims),
    )
    words = -(-total * result.itemsize // 4)
    return LaunchPlan(
        op="gcd",
        soc=chip,
        tiling=tiling,
        block_dim=min(chip.vector_cores, -(-words // WORDS_PER_CORE)),
        inputs=(Operand("x1", shape1, dtype1), Operand("x2", shape2, dtype2)),
        outputs=(Operand("y", shape, result),),
    )


def _input_shape(value: Any, name: str) -> tuple[int, ...]:
    shape = checked_shape(value, name)
    if len(shape) > GCD_MAX_RANK:
        raise TilingError(f"{name} has rank {len(shape)}; the gcd kernel takes at most {GCD_MAX_RANK}", name)
    if 0 in shape:
        raise TilingError(f"{name} {shape} is empty, so there is nothing to launch", name)
    return shape


def broadcast_shape(shape1: tuple[int, ...], shape2: tuple[int, ...]) -> tuple[int, ...] | None:
    """None if they clash. np.broadcast_shapes stops at 32 axes, and reports a huge result as a clash."""
    if shape1 == shape2:
        return shape1
    pairs = list(zip_longest(shape1[::-1], shape2[::-1], fillvalue=1))[::-1]
    if any(abs(a - b) > 0 and 1 not in (a, b) for a, b in pairs):  # Dask's unknown length, NaN, fits any
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


def _strides(shape: tuple[int, ...], dims: tuple[int, ...]) -> list[int]:
    """Right-aligned contiguous strides. An axis of 1 gets 0 only where the output is longer."""
    strides, step = [0] * len(dims), 1
    for axis in range(-1, -len(shape) - 1, -1):
        if shape[axis] == dims[axis]:
            strides[axis] = step
        step *= shape[axis]
    return strides
