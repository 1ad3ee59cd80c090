"""The greatest common divisor, element by element."""

from functools import partial
from typing import Any

import numpy as np

from cannops import _ext
from cannops._base.arrays import as_array, as_output, as_result, is_lazy, is_tensor, mark_modified, unlabelled
from cannops._base.arrays.labels import check_labels
from cannops._base.checks import broadcast_shape, check_out_shape, dtype_of, result_dtype
from cannops._base.dtypes import NUMBERS, DType, native
from cannops._base.memory import allocate, short_path_result
from cannops._base.promotion import PROMOTED, weak_scalar
from cannops._specs.gcd import check_finite
from cannops.npu import Device
from cannops.ops import lazy
from cannops.ops.devices import checked_device
from cannops.ops.gcd_on_device import gcd_on_device

_SHORT_PATH_DTYPES = frozenset(NUMBERS)


def gcd(x1: Any, x2: Any, /, *, out: Any = None, dtype: Any = None, device: str | Device = "cpu") -> Any:
    """The greatest common divisor of two broadcast arrays of any integer or float dtypes.

    The operands are promoted as in PyTorch, and floats are then truncated toward zero. The exact result is
    converted to `dtype` (by default that of `out`, else the promoted one): integers wrap, floats round. NaN or
    infinity gives NaN, or ValueError if the result is an integer. `device` is "cpu", "npu", "npu:1", "auto" or
    an open `cannops.npu.Device`.

    >>> cannops.gcd(np.array([12, -18, 0]), 30)
    array([ 6,  6, 30])
    >>> cannops.gcd(np.int8([14]), np.float32([-21.5]), dtype=np.int8)
    array([7], dtype=int8)
    """
    if type(x1) is type(x2) is np.ndarray and dtype is None and device == "cpu":
        alike = x1.dtype is x2.dtype and x1.dtype in _SHORT_PATH_DTYPES and x1.shape == x2.shape
        if alike and (result := short_path_result(x1, out)) is not None:
            _ext.kernels.gcd(x1, x2, result, x1.dtype)
            return result

    device = checked_device(device)
    check_labels({"x1": x1, "x2": x2}, broadcast=True)
    a, b = _operands(unlabelled(x1), unlabelled(x2))
    promoted = PROMOTED[native(a.dtype), native(b.dtype)]
    target = None if out is None else as_output(out)
    dtype = result_dtype(dtype, target, promoted)
    shape = broadcast_shape(a.shape, b.shape)
    if shape is None:
        raise ValueError(f"x1 and x2 must broadcast together; got shapes {a.shape} and {b.shape}")
    if is_lazy(a) or is_lazy(b):
        operands = (x1 if is_tensor(x1) else a, x2 if is_tensor(x2) else b)
        return lazy.elementwise(partial(gcd, dtype=dtype, device=device), operands, dtype, out)
    if target is None:
        target = allocate(shape, dtype)
    check_out_shape(target, shape)
    if target.size:
        check_finite(a, b, promoted, dtype)
    computed = None if device == "cpu" else gcd_on_device(device, a, b, promoted, dtype)
    if computed is None:
        _ext.kernels.gcd(a, b, target, promoted)
    else:
        target[...] = computed
    if out is not None:
        return mark_modified(out)
    result = as_result(target, x1, x2)
    return target[()] if result is target and not shape else result


def _operands(x1: Any, x2: Any) -> tuple[Any, Any]:
    """NumPy or Dask arrays of supported dtypes."""
    a, first = _operand(x1, "x1")
    b, second = _operand(x2, "x2")
    if first is None:
        a = weak_scalar(a, "x1", second)
    if second is None:
        b = weak_scalar(b, "x2", first)
    return a, b


def _operand(x: Any, name: str) -> tuple[Any, DType | None]:
    """A Python number has no dtype."""
    if type(x) in (int, float):
        return x, None
    array = x if is_lazy(x) else as_array(x, name)
    return array, dtype_of(array, name)
