"""The greatest common divisor and the least common multiple, element by element."""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

import numpy as np

from cannops._base.arrays.labels import check_labels
from cannops._base.dtypes import Array, DType
from cannops._ext.calls import gcd as call_path
from cannops.ops import lazy, recorded
from cannops.ops.devices import checked_device
from cannops.ops.hints import Device, Number, Out, TensorOrDask


def _on_device(device: Any, x1: Array, x2: Array, promoted: DType, dtype: DType) -> Array | None:
    if (device := checked_device(device)) == "cpu":
        return None
    from cannops.ops.gcd_on_device import gcd_on_device  # It brings in the planners and the NPU binding.

    return gcd_on_device(device, x1, x2, promoted, dtype)


@overload
def gcd(x1: Any, x2: Any, /, *, out: Out, dtype: Any = None, device: str | Device = "cpu") -> Out: ...
@overload
def gcd(
    x1: TensorOrDask, x2: Any, /, *, out: None = None, dtype: Any = None, device: str | Device = "cpu"
) -> TensorOrDask: ...
@overload
def gcd(
    x1: Any, x2: TensorOrDask, /, *, out: None = None, dtype: Any = None, device: str | Device = "cpu"
) -> TensorOrDask: ...
@overload
def gcd(
    x1: Number, x2: Number, /, *, out: None = None, dtype: Any = None, device: str | Device = "cpu"
) -> np.number[Any]: ...
@overload
def gcd(
    x1: Any, x2: Any, /, *, out: None = None, dtype: Any = None, device: str | Device = "cpu"
) -> Array: ...
@partial(call_path.compiled, _on_device)
@recorded.routed_unless_lazy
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
    # Only Dask arrays get here. The compiled function that takes the place of this one does all else.
    return _on_dask(partial(gcd, device=checked_device(device)), call_path.rule, x1, x2, out, dtype)


@overload
def lcm(x1: Any, x2: Any, /, *, out: Out, dtype: Any = None) -> Out: ...
@overload
def lcm(x1: TensorOrDask, x2: Any, /, *, out: None = None, dtype: Any = None) -> TensorOrDask: ...
@overload
def lcm(x1: Any, x2: TensorOrDask, /, *, out: None = None, dtype: Any = None) -> TensorOrDask: ...
@overload
def lcm(x1: Number, x2: Number, /, *, out: None = None, dtype: Any = None) -> np.integer[Any]: ...
@overload
def lcm(x1: Any, x2: Any, /, *, out: None = None, dtype: Any = None) -> Array: ...
@call_path.compiled_lcm
@recorded.routed_unless_lazy
def lcm(x1: Any, x2: Any, /, *, out: Any = None, dtype: Any = None) -> Any:
    """The least common multiple of two broadcast arrays of any integer dtypes.

    The operands are promoted as in `gcd`. The exact result, which is never negative, wraps to `dtype` as in
    NumPy. That is by default the dtype of `out`, else the promoted one.

    >>> cannops.lcm(np.array([4, -9, 0]), 6)
    array([12, 18,  0])
    >>> cannops.lcm(np.int8([100]), 3), cannops.lcm(np.int8([100]), 3, dtype=np.int16)
    (array([44], dtype=int8), array([300], dtype=int16))
    """
    # Only Dask arrays get here, as in gcd.
    return _on_dask(lcm, call_path.lcm_rule, x1, x2, out, dtype)


def _on_dask(
    operator: Callable[..., Any], rule: Callable[..., Any], x1: Any, x2: Any, out: Any, dtype: Any
) -> Any:
    lazy.refuse_out(out)
    check_labels({"x1": x1, "x2": x2}, broadcast=True)
    operands = (
        x if call_path.is_number(x) else lazy.as_lazy(x, name) for x, name in ((x1, "x1"), (x2, "x2"))
    )
    a, b = call_path.with_numbers_as_arrays(*operands)
    _, dtype, _ = rule(a.shape, a.dtype, b.shape, b.dtype, dtype)
    return lazy.elementwise(partial(operator, dtype=dtype), (a, b), dtype)
