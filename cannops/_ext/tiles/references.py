"""The instructions' results from NumPy alone, where that takes more than a line. No instruction runs these.

Each takes the valid regions as arrays, and may return a wider dtype, which its caller rounds or wraps to dst's.
"""

from typing import Any

import numpy as np


def is_integer(dtype: Any) -> bool:
    return np.dtype(dtype).kind in "iu"


def wide(a: Any) -> Any:
    """Returns floats as float64, and integers as they are."""
    return a if is_integer(a.dtype) else a.astype(np.float64)


def transposed(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def quotient(a: Any, b: Any) -> Any:
    """Divides as C does, with integers truncated toward zero."""
    return (a - np.fmod(a, b)) // b if is_integer(a.dtype) else wide(a) / wide(b)


def total(a: Any) -> Any:
    return wide(a).sum(-1, initial=0)


def greatest(a: Any) -> Any:
    most = wide(a).max(-1)
    return most if is_integer(a.dtype) else np.where(np.signbit(wide(a)).all(-1), -abs(most), abs(most))


def least(a: Any) -> Any:
    return a.min(-1) if is_integer(a.dtype) else -greatest(-wide(a))


def inserted(dst: Any, src: Any, row: int, col: int) -> Any:
    result = dst.copy()
    result[..., row : row + src.shape[-2], col : col + src.shape[-1]] = src
    return result


def product(a: Any, b: Any) -> Any:
    sums = a.astype(np.float64) @ b.astype(np.float64)
    return sums.astype(np.int64) if is_integer(a.dtype) else sums.astype(np.float32)


def multiply_add(old: Any, a: Any, b: Any) -> Any:
    term, addend = wide(a) * wide(b), wide(old)  # The product is exact.
    near = term + addend
    of_addend = near - term
    lost = (term - (near - of_addend)) + (addend - of_addend)
    return _in_precision(_odd(near, lost), old.dtype, "rint", False)


def converted(dtype: Any, a: Any, mode: str, saturate: bool) -> Any:
    if is_integer(a.dtype) and is_integer(dtype):
        own, limits = np.iinfo(a.dtype), np.iinfo(dtype)
        return a.clip(max(own.min, limits.min), min(own.max, limits.max)) if saturate else a
    if is_integer(a.dtype):
        low = a.astype(np.int64) & 0xFFFFFFFF
        high = (a - low).astype(np.float64)
        return _in_precision(_odd(high + low, low - (high + low - high)), dtype, mode, saturate)
    if not is_integer(dtype):
        return _whole(wide(a), mode) if a.dtype == dtype else _in_precision(wide(a), dtype, mode, saturate)
    limits = np.iinfo(dtype if saturate or dtype.itemsize >= 4 else np.int32)
    whole = np.nan_to_num(_whole(wide(a), mode))
    return np.where(whole >= limits.max, limits.max, np.maximum(whole, limits.min).astype(np.int64))


def _odd(near: Any, lost: Any) -> Any:
    """Returns a float64 that every narrower type rounds as it would the exact sum of the two."""
    moves = (abs(lost) > 0) & (near.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(near, np.copysign(np.inf, lost)), near)


def _whole(x: Any, mode: str) -> Any:
    inner = np.trunc(x)
    outer = inner + np.sign(x)
    if mode == "round":
        return np.where(abs(x - inner) >= 0.5, outer, inner)
    if mode == "odd":
        return np.where((x != inner) & (inner % 2 == 0), outer, inner)
    return getattr(np, mode)(x)


def _in_precision(x: Any, dtype: Any, mode: str, saturate: bool) -> Any:
    """Rounds float64 to values that a float dtype has."""
    import ml_dtypes

    info: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    unit = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant)
    rounded, largest = _whole(x / unit, mode) * unit, float(info.max)
    stays_finite = saturate | {"floor": x > 0, "ceil": x < 0}.get(mode, mode in ("trunc", "odd"))
    return np.where(stays_finite & np.isfinite(x), rounded.clip(-largest, largest), rounded)
