from collections.abc import Callable
from typing import Any, TypeVar, final

from typing_extensions import disjoint_base

_Tile = TypeVar("_Tile", bound=TileBase)

@disjoint_base
class TileBase:
    _data: Any
    _geometry: Any

@final
class Traversal:
    def __init__(
        self, rule: Callable[..., tuple[Any, ...]], instruction: str, geometries: tuple[Any, ...]
    ) -> None: ...

def apply(rule: Callable[..., tuple[Any, ...]], instruction: str, tiles: tuple[_Tile, ...]) -> _Tile: ...
