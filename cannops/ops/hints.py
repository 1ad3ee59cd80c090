"""Types for the operators' signatures. They describe other libraries' arrays without importing those libraries."""

from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np

from cannops._base.dtypes import Array


class Tensor(Protocol):
    """A PyTorch tensor."""

    def data_ptr(self) -> int: ...
    def is_inference(self) -> bool: ...


class DaskArray(Protocol):
    def to_delayed(self) -> Any: ...
    def compute_chunk_sizes(self) -> Any: ...


class Device(Protocol):
    """An open cannops.npu.Device."""

    def synchronize(self) -> None: ...
    @property
    def soc(self) -> Any: ...


class CountingOptions(TypedDict, total=False):
    """The keyword arguments that both bincounts take."""

    binary_output: bool
    deterministic: bool
    precise: bool
    invalid: str
    dtype: Any


Number: TypeAlias = int | float | np.number[Any]

# A result has the type of `out`; else that of an argument that is a tensor or a Dask array.
Out = TypeVar("Out", bound=Array | Tensor)
AnyTensor = TypeVar("AnyTensor", bound=Tensor)
TensorOrDask = TypeVar("TensorOrDask", bound=Tensor | DaskArray)
