"""Bincount over the entries of a sparse tensor, as the device's SparseBincount takes them."""

from typing import Any

from cannops._base.arrays import as_output, as_result, mark_modified
from cannops._base.arrays.labels import check_labels
from cannops._base.arrays.tensors import wants_determinism
from cannops._base.checks import checked_int
from cannops._base.dtypes import FLOAT32, INTEGERS
from cannops.npu import Device
from cannops.ops.bincount.counting import (
    Histogram,
    as_size,
    as_values,
    as_weights,
    check_entries,
    declared_dtype,
    drops_invalid,
    sum_dtype,
    summation_of,
)
from cannops.ops.bincount.on_device import sparse_bincount_on_device
from cannops.ops.devices import checked_device


def sparse_bincount(
    indices: Any,
    values: Any,
    dense_shape: Any,
    size: Any,
    weights: Any = None,
    *,
    binary_output: bool = False,
    deterministic: bool = False,
    precise: bool = False,
    invalid: str = "raise",
    dtype: Any = None,
    out: Any = None,
    device: str | Device = "cpu",
) -> Any:
    """Adds each entry's weight, or 1, to bin values[i] of row indices[i, 0].

    `indices` is (N, R) and `dense_shape` has R extents. The result is (dense_shape[0], size), or (size,) if R
    is 1; counts are float32, as on the device. The options are those of `bincount`, and `device` that of `gcd`.

    >>> cannops.sparse_bincount([[0, 0], [0, 2], [1, 1]], [0, 2, 2], (2, 3), 3)
    array([[1., 0., 1.],
           [0., 0., 1.]], dtype=float32)
    """
    device = checked_device(device)
    check_labels({"indices": indices, "values": values, "weights": weights})
    deterministic = deterministic or wants_determinism(indices, values, weights, out)
    entries, positions = as_values(values, "values"), as_values(indices, "indices", INTEGERS)
    extents = as_values(dense_shape, "dense_shape", INTEGERS)
    if entries.ndim != 1:
        raise ValueError(f"values must have 1 axis; got shape {entries.shape}")
    if extents.ndim != 1 or not extents.size:
        raise ValueError(f"dense_shape must list at least one extent; got shape {extents.shape}")
    dense = tuple(checked_int(extent, "each extent of dense_shape") for extent in extents.tolist())
    if positions.shape == entries.shape == (0,):
        positions = positions.reshape(0, len(dense))
    if positions.shape != (len(entries), len(dense)):
        raise ValueError(
            f"indices must have shape {len(entries), len(dense)}, a row for each value and a column for each "
            f"extent of dense_shape; got {positions.shape}"
        )
    size, drop, addends = as_size(size), drops_invalid(invalid), as_weights(weights, entries.shape)
    target = None if out is None else as_output(out)
    dtype = sum_dtype(declared_dtype(weights, addends, len(entries)), dtype, target, FLOAT32)
    rows, shape = (None, (size,)) if len(dense) == 1 else (positions[:, 0], (dense[0], size))
    summation = summation_of(binary_output, deterministic, precise)
    histogram = Histogram(
        shape, dtype, entries.dtype, summation, target, "pass a smaller size or dense_shape"
    )

    computed = None
    if device != "cpu":
        if not drop:
            check_entries(entries, "values", rows, dense[0])
        modes = {"binary_output": binary_output, "deterministic": deterministic, "precise": precise}
        computed = sparse_bincount_on_device(
            device, positions, entries, dense, size, addends, dtype=dtype, **modes
        )
    if computed is None:
        histogram.count(histogram.bins, entries, addends, rows=rows)
        if histogram.suspect and not drop:
            check_entries(entries, "values", rows, dense[0])
        histogram.finish()
    else:
        histogram.result[...] = computed
    return as_result(histogram.result, indices, values, weights) if out is None else mark_modified(out)
