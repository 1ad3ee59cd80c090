"""Seeded inputs for a kernel test: random values, and each dtype's edge values within the device's domain."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cannops._base.dtypes import FLOAT32, FLOATS, INT64, Array, DType
from cannops.tiling.bincount import Key
from cannops.tiling.plan import LaunchPlan, Operand

# Where exp overflows in float16 and float32, and where the result leaves each of them.
SIGMOID_TAILS = (-11.1, -17.5, -20.0, -88.0, -89.0, -104.0, 17.5, 100.0)

_finfo: Callable[[DType], Any] = ml_dtypes.finfo  # unlike NumPy's, it knows bfloat16


def edge_values(dtype: DType) -> Array:
    """The values that kernels get wrong, the most telling first."""
    if dtype in FLOATS:
        info = _finfo(dtype)
        largest, subnormal, normal = float(info.max), float(info.smallest_subnormal), float(info.tiny)
        values = [0.0, largest, -largest, -0.0, subnormal, np.inf, -np.inf, np.nan, normal, 1.0, -1.0]
        return np.array(values).astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, high, 0, -1, 1, low + 1] if low else [0, high, 1, high // 2 + 1], dtype)


def elementwise_inputs(
    operands: Sequence[Operand], rng: Generator, extra: Sequence[float] = ()
) -> list[Array]:
    arrays = [_random(operand, rng) for operand in operands]
    _plant(arrays, [np.concatenate([edge_values(a.dtype), np.array(extra).astype(a.dtype)]) for a in arrays])
    return arrays


def gcd_inputs(plan: LaunchPlan, rng: Generator) -> list[Array]:
    arrays = [_smooth_numbers(operand, rng) for operand in plan.inputs]
    _plant(arrays, [_gcd_edges(array.dtype) for array in arrays])
    return arrays


def bincount_inputs(plan: LaunchPlan, rng: Generator) -> list[Array]:
    """Entries in no order of rows, a few of them invalid, which the device drops."""
    indices_operand, values_operand, shape_operand, size_operand, weights_operand = plan.inputs
    count, rank = values_operand.size, shape_operand.size
    if indices_operand.shape != (count, rank) or weights_operand.size not in (0, count):
        raise ValueError("the plan's indices must have shape (N, R), and its weights N elements or none")
    *leading, size = plan.outputs[0].shape
    rows = leading[0] if leading else 1

    limits = np.iinfo(values_operand.dtype)
    bins = min(size, limits.max)  # an int64 size may have bins that no int32 value can name
    values = rng.integers(0, max(bins, 1), count).astype(values_operand.dtype)
    aliased = [2**32] if values.dtype == INT64 else []  # bin 0 to a kernel that narrows it
    edges = [0, bins - 1, bins, -1, limits.max, limits.min, *aliased][: count // 2]
    values[: len(edges)] = edges

    # Only the row is read, so the last axis just keeps the entries distinct.
    dense_shape = np.ones(rank, INT64)
    indices = np.zeros((count, rank), INT64)
    dense_shape[-1], indices[:, -1] = max(count, 1), np.arange(count)
    row = np.zeros(count, INT64)
    if leading:
        row = rng.integers(0, max(rows, 1), count)
        edges = [0, rows - 1, rows, -1][: count // 4]
        row[count - len(edges) :] = edges
        dense_shape[0], indices[:, 0] = rows, row

    weights = np.empty(0, FLOAT32)
    if weights_operand.size:
        valid = (values >= 0) & (values < size) & (row >= 0) & (row < rows)
        weights = _weights(np.where(valid, row * size + values, -1), plan.tiling_key, rng)
    arrays = indices, values, dense_shape, np.array([size], size_operand.dtype), weights
    return [array.reshape(operand.shape) for array, operand in zip(arrays, plan.inputs, strict=True)]


def _weights(cells: Array, key: int, rng: Generator) -> Array:
    """Weights for entries that land in `cells` of the output, where -1 is none."""
    occupied, first_entry, entries = np.unique(cells, return_index=True, return_counts=True)
    if key & Key.DETERMINISTIC:
        # Magnitudes far apart, so that a sum in another order has other bits.
        weights = np.ldexp(rng.standard_normal(cells.size), rng.integers(-12, 13, cells.size, np.int32))
    else:
        # So few digits that no order of adding rounds: a lost update cannot hide in the tolerance.
        steps = 2 ** max(24 - int(entries.max()).bit_length(), 0)
        weights = rng.integers(1, steps + 1, cells.size) * rng.choice([-1, 1], cells.size) / steps
    # An edge value would swamp or be swamped, so it gets a bin to itself; most bins are left alone.
    spare = first_entry[occupied >= 0][::4]
    if np.count_nonzero(occupied >= 0) >= 4:
        for entry, edge in zip(spare, edge_values(FLOAT32)[1:], strict=False):
            weights[cells == cells[entry]] = 0
            weights[entry] = edge
    return np.asarray(weights, FLOAT32)


def _random(operand: Operand, rng: Generator) -> Array:
    if operand.dtype in FLOATS:
        return np.array(rng.normal(0, 4, operand.shape)).astype(operand.dtype)
    low, high = (0, 1) if operand.dtype.kind == "b" else edge_values(operand.dtype)[:2]
    return np.array(rng.integers(low, high, operand.shape, operand.dtype, endpoint=True))


def _smooth_numbers(operand: Operand, rng: Generator) -> Array:
    """Numbers of every magnitude with small factors in common; of uniform ones, most pairs have gcd 1."""
    dtype, shape = operand.dtype, operand.shape
    largest = min(int(float(_finfo(dtype).max)), 2**62) if dtype in FLOATS else np.iinfo(dtype).max
    factor = rng.choice([1, 2, 3, 4, 6, 7, 12, 15, 30, 42], shape)
    cofactor = rng.integers(0, largest // factor, endpoint=True) >> rng.integers(
        0, largest.bit_length() - 5, shape
    )
    numbers = factor * cofactor * (1 if dtype.kind == "u" else rng.choice([-1, 1], shape))
    if dtype in FLOATS:
        numbers = numbers + np.sign(numbers) * rng.choice([0, 0.75], shape)  # to be truncated
    return np.array(numbers).astype(dtype)


def _gcd_edges(dtype: DType) -> Array:
    """The kernel's floats are finite and below 2^64."""
    if dtype not in FLOATS:
        return edge_values(dtype)
    info = _finfo(dtype)
    largest = min(float(info.max), 2.0**64 * (1 - float(info.epsneg)))
    values = [
        0.0,
        largest,
        -largest,
        -0.0,
        float(info.smallest_subnormal),
        0.99,
        -7.9,
        1.0,
        2.0 / float(info.eps),
    ]
    return np.array(values).astype(dtype)


def _plant(arrays: Sequence[Array], edges: Sequence[Array]) -> None:
    """Writes edge values at the start of each array and, given room, at its end, where the tail is handled.

    Arrays that are long enough get every combination of them.
    """
    counts = [len(each) for each in edges]
    if all(array.size >= 4 * np.prod(counts) for array in arrays):
        choices = np.array(list(itertools.product(*map(range, counts))))
        edges = [each[choices[:, index]] for index, each in enumerate(edges)]
    else:
        edges = [np.roll(each, -index) for index, each in enumerate(edges)]
    for array, values in zip(arrays, edges, strict=True):
        flat = array.reshape(-1)
        flat[: values.size] = values[: flat.size]
        if flat.size >= 4 * values.size:
            flat[-values.size :] = values
