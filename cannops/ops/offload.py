"""Runs an operator on an NPU, keeping the CPU's promises, or says that the CPU must run it.

Each `*_on_device` function returns a new array, or None for "use the CPU", which only device="auto" allows.
"""

import functools
import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from cannops import _ext
from cannops._base.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, UINT64, Array, DType, native
from cannops.npu import Device, NpuUnavailable
from cannops.npu._device import shared_device
from cannops.npu._operators import check_family
from cannops.ops.bincount.counting import overflow_error
from cannops.tiling import LaunchPlan, plan_gcd, plan_sparse_bincount
from cannops.tiling.bincount import Key
from cannops.tiling.gcd import SAME_DTYPES, SIGNATURES
from cannops.tiling.vendor_structs import GCD_MAX_RANK

T = TypeVar("T")


FUSED_ELEMENTS = 4096  # the most for which the vendor takes a mixed gcd signature
FLOAT32_WHOLE = 2**24  # up to here, float32 holds every integer


def gcd_on_device(device: Any, x1: Array, x2: Array, promoted: DType, result: DType) -> Array | None:
    return _offload(device, lambda npu: _gcd(npu, x1, x2, promoted, result))


def sparse_bincount_on_device(
    device: Any,
    indices: Array,
    values: Array,
    dense_shape: tuple[int, ...],
    size: int,
    weights: Array | None,
    *,
    binary_output: bool,
    deterministic: bool,
    precise: bool,
    dtype: DType,
) -> Array | None:
    """Invalid entries are dropped."""

    def work(npu: Device) -> Array:
        check_family("sparse_bincount", npu.soc)
        shape = (size,) if len(dense_shape) == 1 else (dense_shape[0], size)
        if 0 in shape or len(values) == 0:
            return np.zeros(shape, dtype)
        count = functools.partial(_bincount, npu, indices, values, dense_shape, size)
        if binary_output:
            return count(binary_output=True).astype(dtype)
        if weights is None:
            # Only the exact keys count past 2^24, and they round the count to float32.
            exact = len(values) > FLOAT32_WHOLE and dtype == FLOAT32
            counts = count(deterministic=exact, precise=exact)
            if not exact:
                _check_counts(counts, len(values))
            return _from_whole_numbers(counts, dtype)
        if native(weights.dtype) not in FLOATS:
            _check_integer_weights(weights)
            return _from_whole_numbers(count(weights), dtype)
        _check_float_weights(native(weights.dtype), dtype, precise)
        # `precise` without `deterministic` selects keys that are not exact.
        sums = count(weights, deterministic=deterministic or precise, precise=precise)
        with np.errstate(over="ignore"):
            return sums.astype(dtype, copy=False)

    return _offload(device, work)


def run_on_device(device: Any, plan: LaunchPlan, inputs: Sequence[Array]) -> Array | tuple[Array, ...] | None:
    def work(npu: Device) -> Array:
        if plan.op == "gcd":
            for operand, array in zip(plan.inputs, inputs, strict=True):
                _check_magnitudes(array, operand.name)
        output = _launch(npu, plan, *inputs)
        exact = all(plan.tiling_key & bit for bit in (Key.PRECISE, Key.DETERMINISTIC))
        if plan.op == "sparse_bincount" and not plan.tiling_key & Key.WEIGHTED and not exact:
            _check_counts(output, plan.tiling.num_values)
        return output

    return _offload(device, work)


def npu_index(device: str) -> int | None:
    """The number in "npu:1", 0 for "npu", and None for any other name."""
    named = re.fullmatch(r"npu(?::([0-9]{1,9}))?", device)
    return int(named[1] or 0) if named else None


def _offload(device: Any, work: Callable[[Device], T]) -> T | None:
    if isinstance(device, Device):
        return work(device)
    expected = "device must be 'cpu', 'npu', 'npu:<index>', 'auto' or a cannops.npu.Device"
    if not isinstance(device, str):
        raise TypeError(f"{expected}; got {type(device).__name__}")
    if (index := npu_index(device)) is not None:
        return work(shared_device(index))
    if device != "auto":
        raise ValueError(f"{expected}; got {device!r}")
    try:
        return work(shared_device(0))
    except NpuUnavailable as error:
        _log_once(str(error))
    except (TypeError, ValueError):
        pass  # the device cannot take this input; if it is invalid, the CPU says so
    return None


@functools.lru_cache(maxsize=256)
def _log_once(reason: str) -> None:
    logging.getLogger("cannops").info("device='auto' uses the CPU: %s", reason)


def _launch(npu: Device, plan: LaunchPlan, *inputs: Array) -> Array:
    output: Array = npu._kernel_for(plan).run(plan, *inputs)
    return output


def _gcd(npu: Device, x1: Array, x2: Array, promoted: DType, result: DType) -> Array:
    check_family("gcd", npu.soc)
    if (rank := max(x1.ndim, x2.ndim)) > GCD_MAX_RANK:
        raise ValueError(f"the result has rank {rank}, and the device's gcd takes at most {GCD_MAX_RANK}")
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    if 0 in shape:
        return np.empty(shape, result)
    if promoted == FLOAT64:
        raise TypeError("the device has no gcd for float64; convert to float32, or use the CPU")

    dtypes = (native(x1.dtype), native(x2.dtype))
    mixed = dtypes[0] != dtypes[1] and promoted in dtypes
    fused = mixed and (*dtypes, result) in SIGNATURES and math.prod(shape) <= FUSED_ELEMENTS
    # uint16 and uint32 travel as the next signed type, and uint64 as int64.
    carrier = promoted if promoted in SAME_DTYPES else INT32 if promoted.itemsize == 2 else INT64
    operands = []
    for name, x in ("x1", x1), ("x2", x2):
        if native(x.dtype) == UINT64 and carrier == INT64 and int(x.max()) >= 2**63:
            raise ValueError(f"{name} holds {x.max()}, and the device takes only integers below 2^63")
        if not fused and native(x.dtype) != carrier:
            x = _magnitudes(x, promoted, carrier)
        _check_magnitudes(x, name)
        operands.append(x)

    a, b = operands
    plan = plan_gcd(a.shape, b.shape, a.dtype, b.dtype, dtype=result if fused else carrier, soc=npu.soc)
    y = _launch(npu, plan, a, b)
    # The conversion takes magnitudes, so a gcd that wrapped to the most negative integer comes out right.
    return y if y.dtype == result else _magnitudes(y, y.dtype, result)


def _magnitudes(x: Array, promoted: DType, dtype: DType) -> Array:
    """gcd(x, 0): a cast that rounds and wraps just as the CPU's gcd does, which NumPy's casts do not."""
    out = np.empty(x.shape, dtype)
    _ext.kernels.gcd(x, np.zeros((), promoted), out, promoted)
    return out


def _check_magnitudes(x: Array, name: str) -> None:
    if native(x.dtype) in FLOATS:
        with np.errstate(invalid="ignore"):
            largest = float(np.abs(x.astype(FLOAT32, copy=False)).max(initial=0))
        if not largest < 2.0**64:
            raise ValueError(
                f"{name} holds a magnitude of {largest} as {native(x.dtype)}, "
                "and the device's gcd is right only for finite values below 2^64"
            )


def _bincount(
    npu: Device,
    indices: Array,
    values: Array,
    dense_shape: tuple[int, ...],
    size: int,
    weights: Array | None = None,
    **flags: Any,
) -> Array:
    narrow = np.can_cast(values.dtype, INT32) and size < 2**31
    integer = INT32 if narrow else INT64
    plan = plan_sparse_bincount(
        len(values),
        dense_shape,
        size,
        values_dtype=integer,
        size_dtype=integer,
        weighted=weights is not None,
        soc=npu.soc,
        **flags,
    )
    # uint64 from 2^63 on turns negative here. The device drops it, as it would have for being too large.
    tensors: tuple[Any, ...] = (indices, values, dense_shape, [size], [] if weights is None else weights)
    pairs = zip(tensors, plan.inputs, strict=True)
    return _launch(
        npu, plan, *(np.asarray(each).astype(operand.dtype, copy=False) for each, operand in pairs)
    )


def _check_counts(counts: Array, entries: int) -> None:
    if entries > FLOAT32_WHOLE and counts.max(initial=0) >= FLOAT32_WHOLE:
        raise ValueError(
            "a bin has 2^24 hits or more, and the device counts those only under an exact key, "
            "into float32; ask for that dtype, or use the CPU"
        )


def _check_integer_weights(weights: Array) -> None:
    total = np.abs(weights.astype(FLOAT64)).sum()
    if total > FLOAT32_WHOLE:
        raise ValueError(
            f"the magnitudes of the integer weights add up to {total:.0f}, "
            "and the device, which sums in float32, is exact only up to 2^24"
        )


def _check_float_weights(weights: DType, dtype: DType, precise: bool) -> None:
    if FLOAT64 in (weights, dtype):
        raise TypeError(f"the device sums in float32, so it cannot take {weights} weights with dtype={dtype}")
    if precise and dtype != FLOAT32:
        raise TypeError(f"the device rounds an exact sum to float32, so dtype={dtype} would round it twice")


def _from_whole_numbers(sums: Array, dtype: DType) -> Array:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if int(sums.min()) < limits.min or int(sums.max()) > limits.max:
            raise overflow_error(dtype)
    with np.errstate(over="ignore"):
        return sums.astype(dtype, copy=False)
