from collections.abc import Callable
from typing import Any, TypeVar

_Tile = TypeVar("_Tile")

def apply(rule: Callable[..., tuple[Any, ...]], instruction: str, tiles: tuple[_Tile, ...]) -> _Tile: ...
