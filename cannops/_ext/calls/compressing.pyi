from typing import final

from cannops._base.dtypes import Array

@final
class Parts:
    def allocate(self, count: int) -> tuple[Array, Array, Array | None]: ...

def sparse_shape(shape: tuple[int, ...], trailing_rank: int) -> tuple[int, int]: ...
