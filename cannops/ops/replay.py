"""Follows a plan's tiling on the CPU. The caller has proved that it stays inside the buffers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cannops._base.arrays import as_array
from cannops._base.dtypes import FLOATS, Array
from cannops._base.memory import allocate
from cannops.ops import gcd
from cannops.ops.bincount import sparse as sparse_bincount
from cannops.tiling.bounds import bincount_extent, working_ranges
from cannops.tiling.plan import LaunchPlan, Operand

Compute: TypeAlias = Callable[..., Any]


def on_cpu(plan: LaunchPlan, inputs: Sequence[Array], compute: Compute | None) -> tuple[Array, ...]:
    outputs = tuple(allocate(operand.shape, operand.dtype, zeroed=True) for operand in plan.outputs)
    if plan.op == "gcd":
        x1, x2 = inputs
        gcd.run_tiling(plan.tiling, x1, x2, outputs[0])
    elif plan.op == "sparse_bincount":
        indices, values, dense_shape, size, weights = (each.reshape(-1) for each in inputs)
        rows, bins = bincount_extent(plan, dense_shape, size)
        if rows and bins:
            filled = outputs[0].reshape(-1)[: rows * bins].reshape(rows, bins)
            sparse_bincount.run_tiling(plan.tiling, plan.tiling_key, indices, values, weights, filled)
    elif callable(compute):
        _elewise(plan, compute, inputs, outputs)
    else:
        raise TypeError(
            f"on the CPU an element-wise plan needs a function as compute, such as np.add; got {compute!r}"
        )
    return outputs


def _elewise(plan: LaunchPlan, compute: Compute, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    sources, targets = [each.reshape(-1) for each in inputs], [each.reshape(-1) for each in outputs]
    for source in sources:  # views of the caller's arrays: np.negative(x1, x2) would overwrite x2
        source.flags.writeable = False
    tile_length = plan.tiling.tiled_cnt
    for start, count in working_ranges(plan):
        for first in range(start, start + count, tile_length):
            tile = slice(first, min(first + tile_length, start + count))
            returned = compute(*(source[tile] for source in sources))
            results = returned if isinstance(returned, tuple) else (returned,)
            if len(results) != len(targets):
                raise ValueError(f"compute returned {len(results)} results for {len(targets)} outputs")
            for operand, target, result in zip(plan.outputs, targets, results, strict=True):
                _store(as_array(result, "compute's result"), target[tile], operand)


def _store(result: Array, target: Array, operand: Operand) -> None:
    if result.shape != target.shape:
        raise ValueError(f"compute returned shape {result.shape} for a tile of {target.size} elements")
    # Rounding a wider float is what a kernel does too. Narrowing an integer would wrap unnoticed.
    rounds = result.dtype in FLOATS and operand.dtype in FLOATS
    if not rounds and not np.can_cast(result.dtype, operand.dtype):
        raise TypeError(
            f"compute returned {result.dtype} for {operand.name}, which is {operand.dtype}; cast it"
        )
    target[...] = result.astype(operand.dtype, copy=False)
