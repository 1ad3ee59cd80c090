"""The logistic function."""

from typing import Any

import numpy as np

from cannops import _ext
from cannops._base.arrays import as_array, as_output, as_result, is_lazy, mark_modified, unlabelled
from cannops._base.checks import check_out_shape, dtype_of
from cannops._base.dtypes import FLOATS
from cannops._base.memory import allocate, short_path_result
from cannops.ops import lazy

_SHORT_PATH_DTYPES = frozenset(FLOATS)


def sigmoid(x: Any, /, *, out: Any = None) -> Any:
    """1 / (1 + exp(-x)) in the dtype of x: float16, bfloat16, float32 or float64.

    The 16-bit types are correctly rounded. The others are within 2 ulp, far into both tails.

    >>> cannops.sigmoid(np.float32([0, -20, np.inf]))
    array([5.0000000e-01, 2.0611537e-09, 1.0000000e+00], dtype=float32)
    """
    plain = type(x) is np.ndarray and x.dtype in _SHORT_PATH_DTYPES
    if plain and (result := short_path_result(x, out)) is not None:
        _ext.kernels.sigmoid(x, result)
        return result

    if is_lazy(x := unlabelled(x)):
        return lazy.elementwise(sigmoid, (x,), dtype_of(x, "x", FLOATS), out)
    array = as_array(x, "x")
    dtype = dtype_of(array, "x", FLOATS)
    target = allocate(array.shape, dtype) if out is None else as_output(out)
    dtype_of(target, "out", (dtype,))
    check_out_shape(target, array.shape)
    _ext.kernels.sigmoid(array, target)
    if out is not None:
        return mark_modified(out)
    result = as_result(target, x)
    return target[()] if result is target and not target.ndim else result
