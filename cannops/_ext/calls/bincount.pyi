from collections.abc import Callable
from typing import Any, TypeVar

from cannops._base.dtypes import DType

_Function = TypeVar("_Function", bound=Callable[..., Any])

def rule(
    shape: tuple[int, ...],
    values: Any,
    weights: DType | None,
    size: int,
    axis: int | None,
    dtype: Any = None,
    out: DType | None = None,
    binary_output: bool = False,
    trailing: tuple[int, ...] = (),
    offsets: tuple[int, ...] | None = None,
) -> tuple[tuple[int, ...], DType]: ...
def compiled(lazy_bincount: _Function) -> _Function: ...
def checked_bins(minlength: Any, size: Any) -> tuple[int, int | None]: ...
def checked_axis(axis: Any, shape: tuple[int, ...]) -> int: ...
