"""Seeded inputs for a kernel test: random values, and each dtype's edge values."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cannops._base.dtypes import FLOATS, Array, DType
from cannops.tiling.plan import Operand

if TYPE_CHECKING:
    from numpy.random import Generator

_ROOM = 4  # A set of edge values may take at most one in this many of an array's elements.


def finfo(dtype: DType) -> Any:
    """Returns the limits of a float dtype. Unlike NumPy's function, this knows bfloat16."""
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


def edge_values(dtype: DType) -> Array:
    """Returns the values that kernels get wrong, the most telling first."""
    if dtype in FLOATS:
        info = finfo(dtype)
        largest, subnormal, normal = float(info.max), float(info.smallest_subnormal), float(info.tiny)
        values = [0.0, largest, -largest, -0.0, subnormal, np.inf, -np.inf, np.nan, normal, 1.0, -1.0]
        return np.array(values).astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, high, 0, -1, 1, low + 1] if low else [0, high, 1, high // 2 + 1], dtype)


def elementwise_inputs(
    operands: Sequence[Operand], rng: "Generator", extra: Sequence[float] = ()
) -> list[Array]:
    """Returns random arrays that also hold their dtype's edge values and the `extra` ones."""
    arrays = [_random(operand, rng) for operand in operands]
    plant(arrays, [np.concatenate([edge_values(a.dtype), np.array(extra).astype(a.dtype)]) for a in arrays])
    return arrays


def modest_inputs(operands: Sequence[Operand], rng: "Generator") -> list[Array]:
    """Returns arrays for an unknown operator: floats from 1 to 2 and integers from 1 to 9.

    Few operators are undefined on those, and their sums do not cancel.
    """
    return [shaped_as(each, _modest_values(each, rng)) for each in operands]


def shaped_as(operand: Operand, values: Array) -> Array:
    """Narrows flat values before it shapes them, for an empty operand's other axes may be too long for wide ones."""
    return values.astype(operand.dtype, copy=False).reshape(operand.shape)


def _modest_values(operand: Operand, rng: "Generator") -> Array:
    if operand.dtype in FLOATS:
        return rng.uniform(1, 2, operand.size)
    low, high = (0, 1) if operand.dtype.kind == "b" else (1, 9)
    return rng.integers(low, high, operand.size, endpoint=True)


def _random(operand: Operand, rng: "Generator") -> Array:
    if operand.dtype in FLOATS:
        return shaped_as(operand, rng.normal(0, 4, operand.size))
    low, high = (0, 1) if operand.dtype.kind == "b" else edge_values(operand.dtype)[:2]
    return np.array(rng.integers(low, high, operand.shape, operand.dtype, endpoint=True))


def plant(arrays: Sequence[Array], edges: Sequence[Array]) -> None:
    """Writes edge values at the start of each array and, given room, at its end, where the tail is handled.

    Arrays that are long enough get every combination of them.
    """
    counts = [len(each) for each in edges]
    if all(array.size >= _ROOM * np.prod(counts) for array in arrays):
        choices = np.array(list(itertools.product(*map(range, counts))))
        edges = [each[choices[:, index]] for index, each in enumerate(edges)]
    else:
        edges = [np.roll(each, -index) for index, each in enumerate(edges)]
    for array, values in zip(arrays, edges, strict=True):
        flat = array.reshape(-1)
        flat[: values.size] = values[: flat.size]
        if flat.size >= _ROOM * values.size:
            flat[-values.size :] = values
