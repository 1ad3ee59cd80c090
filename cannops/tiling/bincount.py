"""Plans the 32-key sparse_bincount kernel of CANN ops-math, math/sparse_bincount."""

import enum
from typing import Any, Literal

import numpy as np

from cannops._base.dtypes import FLOAT32, INT64, DType
from cannops._base.errors import TilingError
from cannops.tiling.arguments import checked_dtype, checked_flag, checked_int, checked_sequence
from cannops.tiling.plan import LaunchPlan, Operand
from cannops.tiling.soc import Soc, checked_soc
from cannops.tiling.vendor_structs import SparseBincountTilingData

FAMILIES = ("Ascend950",)
VALUE_DTYPES: tuple[DType, ...] = (np.dtype("int32"), INT64)

VALUES_PER_CORE = 1024  # the fewest for which another core is started
DATA_CACHE_BYTES = 131072  # the part of the Unified Buffer that is not local memory
FEW_BINS = 64  # the most that the kernel's earlier revision is ever given with a precise key


class Key(enum.IntFlag):
    """The bits of the tiling key."""

    WEIGHTED = 1
    BINARY_OUTPUT = 2
    ONE_DIMENSIONAL = 4
    DETERMINISTIC = 8
    PRECISE = 16


KEYS = range(32)


def tiling_key(
    *, weighted: bool, binary_output: bool, one_dimensional: bool, deterministic: bool, precise: bool
) -> int:
    return (
        weighted * Key.WEIGHTED
        + binary_output * Key.BINARY_OUTPUT
        + one_dimensional * Key.ONE_DIMENSIONAL
        + deterministic * Key.DETERMINISTIC
        + precise * Key.PRECISE
    )


def earlier_workspace_size(key: int, bins: int, block_dim: int) -> int:
    """The workspace of revision c7e5928, which keeps partial sums per core."""
    if not key & Key.PRECISE.value:
        return 0
    return block_dim * bins * 16 * (64 if key & Key.DETERMINISTIC.value else 16)


def later_workspace_size(key: int, bins: int) -> int:
    """The workspace of revision b6ff9d2, which keeps one exact accumulator per bin."""
    return 136 * bins if key & Key.PRECISE.value and key & Key.DETERMINISTIC.value else 0


def plan_sparse_bincount(
    num_values: int,
    dense_shape: Any,
    size: int,
    *,
    values_dtype: Any = "int32",
    size_dtype: Any = "int32",
    weighted: bool = False,
    binary_output: bool = False,
    deterministic: bool = False,
    precise: bool | Literal["auto"] = False,
    soc: Soc | str,
) -> LaunchPlan:
    """Plans a count of `num_values` entries into `size` bins per row, on Ascend 950.

    Each flag sets its own bit of the tiling key; `precise="auto"` makes the vendor's choice.

    >>> plan = cannops.tiling.plan_sparse_bincount(
    ...     4, (4, 9), 8, weighted=True, precise="auto", soc="Ascend950PR_9599"
    ... )
    >>> plan.tiling_key, plan.workspace_size, plan.outputs[0].shape
    (17, 8192, (4, 8))
    """
    chip = checked_soc(soc, "the sparse_bincount kernel", FAMILIES)
    if chip.ub_bytes <= DATA_CACHE_BYTES:
        message = f"sparse_bincount needs more than {DATA_CACHE_BYTES} UB bytes; the chip has {chip.ub_bytes}"
        raise TilingError(message, "ub_bytes")
    values_dtype = checked_dtype(values_dtype, "values_dtype", VALUE_DTYPES)
    size_dtype = checked_dtype(size_dtype, "size_dtype", VALUE_DTYPES)
    count = checked_int(num_values, "num_values")
    size = checked_int(size, "size", 0, 2 ** (8 * size_dtype.itemsize - 1) - 1)
    # Not checked as a shape: a sparse tensor may well have more than 2^63 positions.
    given = [dense_shape] if isinstance(dense_shape, int | np.integer) else dense_shape
    extents = [checked_int(extent, "dense_shape") for extent in checked_sequence(given, "dense_shape")]
    if not extents:
        raise TilingError("dense_shape must have at least one axis", "dense_shape")
    rank = len(extents)
    output = Operand("output", (size,) if rank == 1 else (extents[0], size), FLOAT32)
    bins = output.size

    weighted = checked_flag(weighted, "weighted") and count > 0  # empty weights mean none
    binary_output = checked_flag(binary_output, "binary_output")
    deterministic = checked_flag(deterministic, "deterministic")
    if isinstance(precise, str) and precise == "auto":
        worthwhile = weighted and not binary_output and 4096 < bins <= 2**24
        precise = count > 0 and (worthwhile if deterministic else 0 < bins <= FEW_BINS)
    key = tiling_key(
        weighted=weighted,
        binary_output=binary_output,
        one_dimensional=rank == 1,
        deterministic=deterministic,
        precise=checked_flag(precise, "precise"),
    )

    per_core = max(VALUES_PER_CORE, -(-count // chip.vector_cores))
    block_dim = max(1, -(-count // per_core))
    workspace_size = later_workspace_size(key, bins)
    if bins <= FEW_BINS:  # the two revisions look alike from outside, so make room for either
        workspace_size = max(workspace_size, earlier_workspace_size(key, bins, block_dim))
    return LaunchPlan(
        op="sparse_bincount",
        soc=chip,
        tiling=SparseBincountTilingData(num_values=count, indices_col_num=rank, dense_shape_num=rank),
        tiling_key=key,
        block_dim=block_dim,
        workspace_size=workspace_size,
        local_memory_size=chip.ub_bytes - DATA_CACHE_BYTES,
        schedule_mode=1,  # the kernel has barriers across all its cores
        inputs=(
            Operand("indices", (count, rank), INT64),
            Operand("values", (count,), values_dtype),
            Operand("dense_shape", (rank,), INT64),
            Operand("size", (1,), size_dtype),
            Operand("weights", (count if weighted else 0,), FLOAT32),
        ),
        outputs=(output,),
    )
