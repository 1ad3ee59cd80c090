"""bincount on Dask arrays. Dask is imported only once the caller has passed one of its arrays."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cannops._base.checks import dtype_of
from cannops._base.dtypes import SCALARS, Array, DType
from cannops.ops.bincount.accumulator import BincountAccumulator
from cannops.ops.bincount.counting import VALUE_DTYPES, sum_dtype
from cannops.ops.lazy import as_lazy, refuse_out

_MERGES_AT_ONCE = 4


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
    axis: int,
    modes: Modes,
    dtype: Any,
    out: Any,
) -> Any:
    """`eager` is cannops.bincount."""
    refuse_out(out)
    if size is None:
        raise ValueError("bincount of a Dask array needs size=, since its largest value is not known yet")
    arrays = [as_lazy(x, "x")]
    dtype_of(arrays[0], "x", VALUE_DTYPES)
    weights_dtype = None
    if weights is not None and (lazy_weights := as_lazy(weights, "weights")).size != 0:
        weights_dtype = dtype_of(lazy_weights, "weights", SCALARS)
        arrays.append(_chunked_like(arrays[0], lazy_weights))
    dtype = sum_dtype(weights_dtype, dtype, None)

    if arrays[0].numblocks[axis] == 1:
        count = partial(eager, size=size, axis=axis, dtype=dtype, **modes._asdict())
        return _by_rows(count, arrays, size, axis, dtype)
    if arrays[0].ndim > 1:
        raise ValueError(f"each row must be in one chunk; pass x.rechunk({{{axis}: -1}})")
    if modes.deterministic and not modes.precise:
        raise ValueError(
            "deterministic=True adds in input order, which chunks that run apart cannot keep; pass precise=True, "
            "which gives the same bits for any chunking"
        )
    if modes.binary_output:
        arrays, weights_dtype = arrays[:1], None
    start = partial(BincountAccumulator, size, weights_dtype=weights_dtype, invalid=modes.invalid)
    total = _accumulate_in_a_tree(start, arrays)
    result = importlib.import_module("dask").delayed(_finish, pure=True)(total, modes.binary_output, dtype)
    return importlib.import_module("dask.array").from_delayed(result, (size,), meta=np.empty(0, dtype))


def _chunked_like(x: Any, weights: Any) -> Any:
    if np.isnan(x.size) or np.isnan(weights.size):  # lengths not known yet: each chunk checks its own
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


def _accumulate_in_a_tree(start: Callable[[], BincountAccumulator], arrays: list[Any]) -> Any:
    delayed = partial(importlib.import_module("dask").delayed, pure=True)
    chunks = zip(*(array.to_delayed() for array in arrays), strict=True)
    level = [delayed(_accumulate)(start, index, *chunk) for index, chunk in enumerate(chunks)]
    while len(level) > 1:
        starts = range(0, len(level), _MERGES_AT_ONCE)
        level = [delayed(_merge)(start, *level[k : k + _MERGES_AT_ONCE]) for k in starts]
    return level[0]


def _accumulate(start: Callable[[], BincountAccumulator], index: int, *chunk: Array) -> BincountAccumulator:
    total: BincountAccumulator = _within(f"chunk {index}", start().update, *chunk)
    return total


def _within(where: str, function: Callable[..., Any], *chunk: Array) -> Any:
    """Positions in errors count from the chunk's corner, so they say so."""
    try:
        return function(*chunk)
    except ValueError as error:
        raise ValueError(f"within {where}: {error}") from None


def _merge(start: Callable[[], BincountAccumulator], *parts: BincountAccumulator) -> BincountAccumulator:
    total = start()  # a task must not change its inputs, which Dask may use again
    for part in parts:
        total.merge(part)
    return total


def _finish(total: BincountAccumulator, binary_output: bool, dtype: DType) -> Array:
    return (total.result() > 0).astype(dtype) if binary_output else total.result(dtype)
