from typing import Any

import numpy as np
from typing_extensions import Self, disjoint_base

GCD_LAYOUT: np.dtype[Any]
SPARSE_BINCOUNT_LAYOUT: np.dtype[Any]
ELEWISE_LAYOUT: np.dtype[Any]

@disjoint_base
class Blob:
    def __new__(cls, data: bytes) -> Self: ...
    def __bytes__(self) -> bytes: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
