from typing import final

from cannops._base.dtypes import Array, DTypeSet

@final
class DTypeCheck:
    def __init__(self, allowed: DTypeSet) -> None: ...

def broadcast_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None: ...
def check_out_shape(out: Array, shape: tuple[int, ...]) -> None: ...
