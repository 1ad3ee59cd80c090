from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

def with_exit(operator: _Function, on_recorded: Callable[..., Any]) -> _Function: ...
