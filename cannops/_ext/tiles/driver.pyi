from typing import TypeAlias

from cannops._base.dtypes import Array

_Pieces: TypeAlias = tuple[tuple[tuple[int, ...], tuple[tuple[int, ...], ...]], ...]

def tile_copy(target: Array, source: Array, batch_rank: int, pieces: _Pieces) -> None: ...
