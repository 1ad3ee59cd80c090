"""Proves that a plan, however it was edited, keeps its kernel inside the operands that it declares.

This is weaker than a struct's own `check`: a blob that covers only part of the output, or walks an input
in an odd way, passes here, so that its effect can be observed.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cannops._base.dtypes import FLOAT32, INT64, INT64_MAX, Array
from cannops._base.errors import TilingError
from cannops.tiling import bincount, elewise, gcd
from cannops.tiling.arguments import checked_dtype
from cannops.tiling.bincount import Key
from cannops.tiling.plan import LaunchPlan, Operand
from cannops.tiling.vendor_structs import broken_rule


def check_bounds(plan: LaunchPlan) -> None:
    """Raises a TilingError unless every access that the blob and key call for is inside the operands."""
    keys = bincount.KEYS if plan.op == "sparse_bincount" else range(1)
    if plan.tiling_key not in keys:
        raise broken_rule("tiling_key", plan.tiling_key, f"the {plan.op} kernel has none above {keys[-1]}")
    {"gcd": _check_gcd, "sparse_bincount": _check_bincount, "elewise": _check_elewise}[plan.op](plan)


def _operands(plan: LaunchPlan, inputs: int) -> tuple[Operand, ...]:
    if (len(plan.inputs), len(plan.outputs)) != (inputs, 1):
        found = f"{len(plan.inputs)} and {len(plan.outputs)}"
        raise TilingError(f"{plan.op} has {inputs} inputs and 1 output; the plan has {found}", "inputs")
    return plan.inputs + plan.outputs


def _check_reach(field: str, value: object, last: int, operand: Operand) -> None:
    if last >= operand.size:
        rule = f"that reaches element {last} of {operand.name}, which has {operand.size}"
        raise broken_rule(field, value, rule)


def _check_gcd(plan: LaunchPlan) -> None:
    x1, x2, y = _operands(plan, 2)
    gcd.check_signature(x1.dtype, x2.dtype, y.dtype)
    tiling = plan.tiling
    for problem in tiling._shape_problems():
        raise problem
    total, dims = tiling.total_num, tiling.output_dims[: tiling.rank]
    if math.prod(dims) > INT64_MAX:
        raise broken_rule("output_dims", dims, "their product does not fit 64 bits")
    if not 0 <= total <= math.prod(dims):
        raise broken_rule("total_num", total, f"output_dims {dims} hold {math.prod(dims)} elements")
    _check_reach("total_num", total, total - 1, y)
    if total == 0:
        return
    for field, operand in ("x1_strides", x1), ("x2_strides", x2):
        strides = getattr(tiling, field)[: tiling.rank]
        offsets = [sum(i * s for i, s in zip(at, strides, strict=True)) for at in _corners(total, dims)]
        if min(offsets) < 0:
            raise broken_rule(field, strides, f"that reaches before the start of {operand.name}")
        _check_reach(field, strides, max(offsets), operand)


def _corners(total: int, dims: Sequence[int]) -> Iterator[list[int]]:
    """Coordinates, among the first `total` in C order, that show whether any offset is out of range.

    If some offset is negative, so is that of a single step along one axis. If none is, the largest is that
    of the last coordinate, or of the end of a whole block before it.
    """
    last = [(total - 1) // math.prod(dims[axis + 1 :]) % dim for axis, dim in enumerate(dims)]
    yield last
    for axis, dim in enumerate(dims):
        if dim > 1 and math.prod(dims[axis + 1 :]) < total:
            yield [int(each == axis) for each in range(len(dims))]
        if last[axis] > 0:
            yield [*last[:axis], last[axis] - 1, *(inner - 1 for inner in dims[axis + 1 :])]


def _check_bincount(plan: LaunchPlan) -> None:
    operands = indices, values, dense_shape, size, weights, output = _operands(plan, 5)
    int64, either, float32 = (INT64,), bincount.VALUE_DTYPES, (FLOAT32,)
    for operand, allowed in zip(operands, (int64, either, int64, either, float32, float32), strict=True):
        checked_dtype(operand.dtype, f"{operand.name}.dtype", allowed)
    if size.size != 1:
        raise broken_rule(f"{size.name}.shape", size.shape, "it holds one number")
    if len(output.shape) not in (1, 2):
        raise broken_rule(f"{output.name}.shape", output.shape, "it must be (size,) or (rows, size)")
    if output.shape[-1] > np.iinfo(size.dtype).max:
        raise broken_rule(f"{output.name}.shape", output.shape, f"{size.name} is only an {size.dtype}")

    count, columns, rank = plan.tiling.num_values, plan.tiling.indices_col_num, plan.tiling.dense_shape_num
    for field, value, least in ("num_values", count, 0), ("dense_shape_num", rank, 1):
        if value < least:
            raise broken_rule(field, value, f"it must be at least {least}")
    _check_reach("dense_shape_num", rank, rank - 1, dense_shape)
    _check_reach("num_values", count, count - 1, values)
    if plan.tiling_key & Key.WEIGHTED:
        _check_reach("num_values", f"{count} with a weighted key", count - 1, weights)
    if not plan.tiling_key & Key.ONE_DIMENSIONAL and count > 0:
        if columns < 0:
            raise broken_rule("indices_col_num", columns, "it cannot be negative")
        _check_reach("indices_col_num", columns, (count - 1) * columns, indices)


def bincount_extent(plan: LaunchPlan, dense_shape: Array, size: Array) -> tuple[int, int]:
    """The rows and bins that sparse_bincount fills. It reads them from its inputs, not from the blob."""
    (output,) = plan.outputs
    first_extent, bins = int(dense_shape.flat[0]), int(size.flat[0])
    if bins != output.shape[-1]:
        raise TilingError(f"size is {bins}, but the plan was made for {output.shape[-1]}", "size")
    if len(output.shape) == 2 and first_extent != output.shape[0]:
        message = f"dense_shape[0] is {first_extent}, but the plan was made for {output.shape[0]}"
        raise TilingError(message, "dense_shape")
    rows = 1 if plan.tiling_key & Key.ONE_DIMENSIONAL else first_extent
    if rows < 0:
        raise TilingError(f"dense_shape[0] cannot be negative; got {rows}", "dense_shape")
    _check_reach("tiling_key", plan.tiling_key, rows * bins - 1, output)
    return rows, bins


def working_ranges(plan: LaunchPlan) -> list[tuple[int, int]]:
    """The (start, count) of each launched element-wise core that passes the kernel's check and has work."""
    param = plan.tiling
    if any(param._block_problems(0)):  # these rules fail on every core alike
        return []
    ranges = map(param.block_range, range(min(plan.block_dim, param.block_num)))
    return [(start, count) for start, count in ranges if count]


def _check_elewise(plan: LaunchPlan) -> None:
    param, operands = plan.tiling, plan.inputs + plan.outputs
    if param.n_buffer_num == 0:
        raise broken_rule("n_buffer_num", 0, "the kernel needs a buffer")
    queued_bytes = sum(operand.dtype.itemsize for operand in operands)
    elewise.check_tile_fits(param.tiled_cnt, queued_bytes * param.n_buffer_num, plan.soc, "tiled_cnt")
    end = max((start + count for start, count in working_ranges(plan)), default=0)
    for operand in operands:
        if end > operand.size:
            message = f"the cores' ranges reach element {end - 1} of {operand.name}, which has {operand.size}"
            raise TilingError(message, "tiling")
