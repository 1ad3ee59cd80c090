from collections.abc import Callable
from typing import Any, TypeVar

from cannops._base.dtypes import DType

_Function = TypeVar("_Function", bound=Callable[..., Any])

def rule(shape: tuple[int, ...], dtype: Any, is_tensor: bool = False) -> tuple[tuple[int, ...], DType]: ...
def compiled(lazy_sigmoid: _Function) -> _Function: ...
