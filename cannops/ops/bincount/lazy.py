"""bincount on Dask arrays. Dask is imported only once the caller has passed one of its arrays."""

import importlib
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from cannops._base.arrays.labels import check_labels
from cannops._base.arrays.libraries import SEQUENCES
from cannops._base.checks import dtype_of
from cannops._base.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, SCALARS, Array, DType
from cannops._ext.calls import bincount as call_path
from cannops.ops.bincount.accumulator import BincountAccumulator, bytes_per_bin
from cannops.ops.lazy import as_lazy, refuse_out

_MERGES_AT_ONCE = 4
_SMALL_ACCUMULATOR = 1 << 26  # One of up to so many bytes is never too large.


class Modes(NamedTuple):
    binary_output: bool
    deterministic: bool
    precise: bool
    invalid: str


def bincount(
    eager: Callable[..., Any],
    x: Any,
    weights: Any,
    size: int | None,
    axis: int | None,
    modes: Modes,
    dtype: Any,
    out: Any,
) -> Any:
    """Returns the lazy bincount of x along `axis`. `eager` is cannops.bincount, which counts the chunks."""
    refuse_out(out)
    if size is None:
        raise ValueError("bincount of a Dask array needs size=, since its largest value is not known yet")
    check_labels({"x": x, "weights": weights})
    arrays = [as_lazy(x, "x")]
    weights_dtype = None
    if weights is not None and (lazy_weights := as_lazy(weights, "weights")).size != 0:
        weights_dtype = dtype_of(lazy_weights, "weights", SCALARS)
        arrays.append(_chunked_as(arrays[0], lazy_weights))
    elif weights is not None and arrays[0].size == 0 and not isinstance(weights, SEQUENCES):
        weights_dtype = dtype_of(
            lazy_weights, "weights", SCALARS
        )  # An empty batch gives what a full one does.
    _, dtype = call_path.rule(arrays[0].shape, arrays[0].dtype, weights_dtype, size, axis, dtype)
    axis = call_path.checked_axis(axis, arrays[0].shape)

    count = partial(eager, size=size, **modes._asdict())
    if arrays[0].numblocks[axis] == 1:
        return _by_rows(partial(count, axis=axis, dtype=dtype), arrays, size, axis, dtype)
    if arrays[0].ndim > 1:
        raise ValueError(f"each row must be in one chunk; pass x.rechunk({{{axis}: -1}})")

    count_chunk: Callable[..., Any]
    merge: Callable[..., Any]
    finish: Callable[..., Array]
    if modes.binary_output or len(arrays) == 1:
        arrays = arrays[:1]
        count_chunk, merge = partial(count, dtype=INT64), _add
        finish = partial(_marked if modes.binary_output else partial(_converted, eager), dtype=dtype)
    elif weights_dtype in FLOATS and not modes.precise:
        if modes.deterministic:
            raise ValueError(
                "deterministic=True adds in input order, which chunks that run apart cannot keep; pass "
                "precise=True, which gives the same bits for any chunking"
            )
        count_chunk, merge = partial(count, dtype=FLOAT64 if dtype == FLOAT64 else FLOAT32), _add
        finish = partial(_converted, eager, dtype=dtype)
    elif size * bytes_per_bin(weights_dtype) > max(_SMALL_ACCUMULATOR, sum(array.nbytes for array in arrays)):
        # All the entries take less memory than the exact sums of one chunk would.
        whole = [array.rechunk(-1) for array in arrays]
        return _by_rows(partial(count, axis=axis, dtype=dtype), whole, size, axis, dtype)
    else:
        start = partial(BincountAccumulator, size, weights_dtype=weights_dtype, invalid=modes.invalid)
        count_chunk, merge = partial(_accumulate, start), partial(_merge, start)
        finish = partial(BincountAccumulator.result, dtype=dtype)
    result = _delayed(finish)(_count_in_a_tree(count_chunk, merge, arrays))
    return importlib.import_module("dask.array").from_delayed(result, (size,), meta=np.empty(0, dtype))


def _chunked_as(x: Any, weights: Any) -> Any:
    """Returns the weights in the chunks of x."""
    if np.isnan(x.size) or np.isnan(weights.size):  # Each chunk will check its own length.
        if x.numblocks != weights.numblocks:
            raise ValueError(
                "x and weights of unknown length must have the same chunks; compute_chunk_sizes()"
            )
        return weights
    if x.shape != weights.shape:
        raise ValueError(
            f"weights must have the shape of the values, {x.shape}, or be empty; got {weights.shape}"
        )
    return weights.rechunk(x.chunks)


def _by_rows(count: Callable[..., Any], arrays: list[Any], size: int, axis: int, dtype: DType) -> Any:
    """Applies `count` to each chunk, which holds whole rows."""
    axes = tuple(range(arrays[0].ndim))
    return importlib.import_module("dask.array").blockwise(
        partial(_within, "a chunk", count),
        (*axes[:axis], *axes[axis + 1 :], len(axes)),
        *(each for array in arrays for each in (array, axes)),
        new_axes={len(axes): size},
        concatenate=True,
        align_arrays=False,
        dtype=dtype,
        meta=np.empty((0,) * len(axes), dtype),
    )


def _delayed(function: Callable[..., Any]) -> Any:
    return importlib.import_module("dask").delayed(function, pure=True)


def _count_in_a_tree(count_chunk: Callable[..., Any], merge: Callable[..., Any], arrays: list[Any]) -> Any:
    """Returns the delayed merger of what `count_chunk` makes of each chunk."""
    chunks = zip(*(array.to_delayed() for array in arrays), strict=True)
    level = [_delayed(_within)(f"chunk {index}", count_chunk, *chunk) for index, chunk in enumerate(chunks)]
    while len(level) > 1:
        starts = range(0, len(level), _MERGES_AT_ONCE)
        level = [_delayed(merge)(*level[k : k + _MERGES_AT_ONCE]) for k in starts]
    return level[0]


def _within(where: str, function: Callable[..., Any], *chunk: Array) -> Any:
    """Calls `function` on a chunk. Positions in its errors count from the chunk's corner, so they say so."""
    try:
        return function(*chunk)
    except ValueError as error:
        raise ValueError(f"within {where}: {error}") from None


def _add(*parts: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return reduce(np.add, parts)


def _marked(totals: Array, dtype: DType) -> Array:
    return (totals > 0).astype(dtype)


def _converted(eager: Callable[..., Array], totals: Array, dtype: DType) -> Array:
    """Returns `totals` as `dtype`. A bincount with one entry a bin rounds, and overflows, as the eager call does."""
    return totals if totals.dtype == dtype else eager(np.arange(len(totals)), totals, dtype=dtype)


def _accumulate(start: Callable[[], BincountAccumulator], *chunk: Array) -> BincountAccumulator:
    return start().update(*chunk)


def _merge(start: Callable[[], BincountAccumulator], *parts: BincountAccumulator) -> BincountAccumulator:
    total = start()  # A task must not change its inputs, which Dask may use again.
    for part in parts:
        total.merge(part)
    return total
