"""Matrices of 4-bit values, which have a byte each in an array and share one in the device's memory."""

import sys
from typing import Any

import numpy as np

from cannops import _ext
from cannops._base.arrays.tensors import numpy_dtype
from cannops._base.dtypes import Array, DType, dtype_named
from cannops.ops.formats.placement import Placement, pieces

FOUR_BIT_NAMES = ("int4", "uint4", "float4_e2m1fn")


def has_four_bits(dtype: DType) -> bool:
    """Tells whether it is one of ml_dtypes' 4-bit dtypes, or stands for one of PyTorch's."""
    return dtype.itemsize == 1 and (dtype.names[0] if dtype.names else dtype.type.__name__) in FOUR_BIT_NAMES


def named_dtype(spec: Any, for_tensor: bool) -> DType:
    """Returns the dtype that the argument `dtype` stands for, in an array or in a tensor."""
    try:
        is_named = isinstance(spec, str) or type(spec).__module__ == "torch"
        name = str(spec).removeprefix("torch.") if is_named else np.dtype(spec).name
        if for_tensor:
            return numpy_dtype(getattr(sys.modules["torch"], name))
        return dtype_named(name) or np.dtype(spec)
    except (AttributeError, TypeError):
        kind = "a tensor" if for_tensor else "an array"
        raise TypeError(f"dtype must be a dtype that {kind} can have, such as int4; got {spec!r}") from None


def pack_pairs(target: Array, placement: Placement, matrices: Array) -> None:
    """Puts each pair of columns in a byte. `placement` has a column for each pair; a last, odd one gets a zero."""
    *batch, rows, cols = matrices.shape
    values, pairs = matrices.view(np.uint8), cols // 2

    def pack(sources: tuple[Array, ...], columns: range) -> None:
        region = pieces((placement, *map(Placement.of, sources)), range(rows), columns)
        _ext.kernels.pack_nibbles((target, *sources), len(batch), region)

    even, odd = values[..., ::2], values[..., 1::2]
    pack((_neighbours(values),) if values.strides[-1] == 1 else (even, odd), range(pairs))
    if cols % 2:
        pack((even, np.broadcast_to(np.uint8(0), even.shape)), range(pairs, pairs + 1))


def unpack_pairs(matrices: Array, source: Array, placement: Placement) -> None:
    """Undoes `pack_pairs`."""
    *batch, rows, cols = matrices.shape
    values, pairs = matrices.view(np.uint8), cols // 2
    # PyTorch computes nothing with int4, and is given a view as int8 instead. ml_dtypes keeps the upper half zero.
    extends_sign = matrices.dtype.names == ("int4",)

    def unpack(target: Array, columns: range, odd: bool = False) -> None:
        region = pieces((Placement.of(target), placement), range(rows), columns)
        _ext.kernels.unpack_nibbles(target, source, len(batch), region, odd, extends_sign)

    done = pairs if values.strides[-1] == 1 else 0
    if done:
        unpack(_neighbours(values), range(done))
    unpack(values[..., ::2], range(done, cols - pairs))
    unpack(values[..., 1::2], range(done, pairs), odd=True)


def _neighbours(values: Array) -> Array:
    """Returns the whole pairs of each packed row as 16-bit items, which are much faster to move than bytes."""
    return values[..., : values.shape[-1] // 2 * 2].view("<u2")
