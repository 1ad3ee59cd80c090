from typing import Any

from cannops._base.dtypes import DType

def rule(
    shape: tuple[int, ...],
    values: Any,
    weights: DType | None,
    size: int,
    axis: int | None,
    dtype: Any = None,
    out: DType | None = None,
) -> tuple[tuple[int, ...], DType]: ...
def bincount(
    x: Any,
    weights: Any,
    minlength: int,
    size: Any,
    axis: int | None,
    binary_output: bool,
    deterministic: bool,
    precise: bool,
    invalid: str,
    dtype: Any,
    out: Any,
) -> Any: ...
def checked_bins(minlength: Any, size: Any) -> tuple[int, int | None]: ...
def checked_axis(axis: Any, shape: tuple[int, ...]) -> int: ...
