"""What the dense, sparse and accumulating bincounts share: their options, dtypes and errors."""

from collections.abc import Collection
from typing import Any

import numpy as np

from cannops import _ext
from cannops._base.arrays import as_array
from cannops._base.arrays.libraries import SEQUENCES
from cannops._base.checks import check_out_shape, checked_int, dtype_of, position_of, result_dtype
from cannops._base.dtypes import BOOL, FLOAT32, FLOATS, INT64, INTEGERS, SCALARS, Array, DType, native
from cannops._base.memory import allocate
from cannops._ext.bincount.options import Summation

VALUE_DTYPES = (*INTEGERS, BOOL)
ANY_ORDER, IN_ORDER, EXACT, BINARY = (
    int(Summation[name]) for name in ("ANY_ORDER", "IN_ORDER", "EXACT", "BINARY")
)


def as_values(values: Any, name: str, allowed: Collection[DType] = VALUE_DTYPES) -> Array:
    array = as_array(values, name)
    if not array.size and not hasattr(values, "dtype"):  # NumPy makes floats of an empty list
        array = array.astype(INT64)
    dtype_of(array, name, allowed)
    return array


def as_weights(weights: Any, shape: tuple[int, ...]) -> Array | None:
    """Empty weights mean none, as on the device."""
    array = None if weights is None else as_array(weights, "weights")
    if array is None or not array.size:
        return None
    dtype_of(array, "weights", SCALARS)
    if array.shape != shape:
        raise ValueError(
            f"weights must have the shape of the values, {shape}, or be empty; got {array.shape}"
        )
    return array


def declared_dtype(weights: Any, addends: Array | None, count: int) -> DType | None:
    """Returns the dtype of the weights. Those of an empty batch keep theirs, to give what a full one gives."""
    if count or weights is None or isinstance(weights, SEQUENCES):
        return None if addends is None else addends.dtype
    return dtype_of(as_array(weights, "weights"), "weights", SCALARS)


def as_size(size: Any) -> int:
    """An integer, or an array of one."""
    if type(size) is not int and np.ndim(size):
        array = as_array(size, "size")
        if array.size != 1:
            raise ValueError(f"size must be an integer or an array of one; got shape {array.shape}")
        size = array.item()
    return checked_int(size, "size")


def drops_invalid(invalid: Any) -> bool:
    if not isinstance(invalid, str) or invalid not in ("raise", "drop"):
        raise ValueError(f'invalid must be "raise" or "drop"; got {invalid!r}')
    return invalid == "drop"


def sum_dtype(weights: DType | None, dtype: Any, out: Array | None, for_counts: DType = INT64) -> DType:
    """The result dtype."""
    if weights is None or native(weights) not in FLOATS:
        return result_dtype(dtype, out, for_counts if weights is None else INT64)
    chosen = result_dtype(dtype, out, native(weights) if weights.itemsize >= 4 else FLOAT32)
    if chosen not in FLOATS:
        raise TypeError(f"{weights} weights need a float result; got {chosen} from `dtype` or `out`")
    return chosen


def summation_of(binary_output: bool, deterministic: bool, precise: bool) -> int:
    return BINARY if binary_output else EXACT if precise else IN_ORDER if deterministic else ANY_ORDER


def overflow_error(dtype: DType) -> OverflowError:
    return OverflowError(f"a bin's total does not fit {dtype}; pass a wider or a float dtype")


def check_entries(values: Array, name: str, rows: Array | None = None, row_count: int = 0) -> None:
    """Raises for the first entry that has a negative value or a row outside the matrix."""
    bad = None
    if _ext.kernels.value_range(values)[0] < 0:
        bad = values < 0
    if rows is not None and rows.size:
        low, high = _ext.kernels.value_range(rows)
        if low < 0 or high >= row_count:
            bad_rows = rows < 0
            if high >= row_count:
                bad_rows |= rows >= rows.dtype.type(row_count)
            bad = bad_rows if bad is None else bad | bad_rows
    if bad is None:
        return
    first = int(bad.argmax())
    if rows is not None and values[first] >= 0:
        problem = f"entry {first} is in row {rows[first]}, outside the {row_count} rows of the dense shape"
    else:
        problem = f"{name}{position_of(first, values.shape)} is {values.flat[first]}, which is negative"
    raise ValueError(f'{problem}; pass invalid="drop" to skip such entries')


class Histogram:
    """A result under construction. It is apart from `out`, which must stay untouched if the call fails."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        values: DType,
        summation: int,
        out: Array | None,
        advice: str,
    ) -> None:
        if out is not None:
            check_out_shape(out, shape)
        # Bins that no value of this dtype can reach would only cost time and scratch memory.
        reach = min(shape[-1], 256) if values.itemsize == 1 else shape[-1]
        self.is_fresh = out is None
        self.result = allocate(shape, dtype, zeroed=True, advice=advice) if out is None else out
        if self.is_fresh and reach == shape[-1]:
            self.bins = self.result
        else:
            self.bins = allocate((*shape[:-1], reach), dtype, zeroed=True)
        self.summation = summation
        self.suspect = False  # an entry may be invalid
        self.overflowed = False

    def count(self, bins: Array, values: Array, weights: Array | None, **rows: Any) -> None:
        """Fills `bins`, a part of self.bins."""
        suspect, overflowed = _ext.kernels.bincount(values, weights, bins, self.summation, **rows)
        self.suspect |= suspect
        self.overflowed |= overflowed

    def finish(self) -> Array:
        if self.overflowed:
            raise overflow_error(self.bins.dtype)
        if self.bins is not self.result:
            reach = self.bins.shape[-1]
            self.result[..., :reach] = self.bins
            if not self.is_fresh:
                self.result[..., reach:] = 0
        return self.result
