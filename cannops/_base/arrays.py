"""The adapter between other libraries' arrays and NumPy's.

It imports none of those libraries: one whose array was passed is already in `sys.modules`.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from cannops._base.dtypes import BFLOAT16, Array


def _is_instance(obj: object, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def is_tensor(obj: object) -> bool:
    return _is_instance(obj, "torch", "Tensor")


def is_lazy(*objects: object) -> bool:
    return "dask.array" in sys.modules and any(_is_instance(obj, "dask.array", "Array") for obj in objects)


def is_sparse(obj: Any) -> bool:
    if is_tensor(obj):
        return obj.layout is not sys.modules["torch"].strided and "sparse" in str(obj.layout)
    return _is_instance(obj, "scipy.sparse", "sparray") or _is_instance(obj, "scipy.sparse", "spmatrix")


def _check_tensor(tensor: Any, name: str) -> None:
    if tensor.requires_grad:
        raise ValueError(f"{name} requires grad, and cannops has no gradients; pass {name}.detach()")
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on device {tensor.device}; pass {name}.cpu()")


def _tensor_view(tensor: Any, name: str) -> Array:
    _check_tensor(tensor, name)
    torch = sys.modules["torch"]
    try:
        if tensor.dtype is torch.bfloat16:
            view: Array = tensor.view(torch.int16).numpy().view(BFLOAT16)
        else:
            view = tensor.numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} is a {tensor.dtype} tensor that NumPy cannot view: {error}") from None
    return view


def as_array(obj: Any, name: str) -> Array:
    """Argument `name` as a plain NumPy array, without a copy where its memory allows."""
    if type(obj) is np.ndarray:
        return obj
    if is_sparse(obj):
        raise TypeError(f"{name} is a sparse matrix, which only bincount's x can be; pass a dense array")
    if is_tensor(obj):
        return _tensor_view(obj, name)
    if _is_instance(obj, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name} is a masked array; pass {name}.filled(value) or {name}.compressed()")
    if is_lazy(obj):
        raise TypeError(f"{name} is a Dask array, which cannot stay lazy here; pass {name}.compute()")
    if hasattr(obj, "__dlpack__") and not hasattr(obj, "__array__"):
        return np.from_dlpack(obj)
    try:
        array = np.asarray(memoryview(obj) if type(obj) is bytes else obj)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind in "fO" and getattr(getattr(obj, "dtype", None), "kind", "") in ("i", "u", "b"):
        raise TypeError(f"{name} has missing values; pass {name}.fillna(value) or {name}.dropna()")
    if isinstance(obj, list | tuple) and array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        return _unrounded(obj, array, name)
    return array


def _unrounded(sequence: Any, floats: Array, name: str) -> Array:
    """NumPy makes floats of a list in which only some integers fit int64."""
    boxed = np.array(sequence, object)
    if not all(isinstance(each, int | np.integer) for each in boxed.flat):
        return floats
    whole = [int(each) for each in boxed.flat]
    if min(whole) < 0 and max(whole) >= 2**63:
        raise OverflowError(f"{name} holds {min(whole)} and {max(whole)}, which no one integer dtype does")
    return np.array(whole, np.int64 if max(whole) < 2**63 else np.uint64).reshape(floats.shape)


def is_writable(array: Array) -> bool:
    """False also for a broadcast view, whose elements share memory."""
    if array.flags.writeable and 0 in array.strides and array.size:
        return all(stride or length == 1 for stride, length in zip(array.strides, array.shape, strict=True))
    return array.flags.writeable


def as_output(out: Any, name: str = "out") -> Array:
    """A view through which `out` can be written."""
    if not (isinstance(out, np.ndarray) or is_tensor(out)):
        raise TypeError(f"{name} must be a NumPy array or a PyTorch tensor; got {type(out).__name__}")
    array = as_array(out, name)
    if not is_writable(array):
        raise ValueError(f"{name} must be writable; got a read-only or broadcast array")
    return array


def written(out: Any) -> Any:
    """Returns `out`, having told autograd that it changed, as PyTorch's own in-place operations do."""
    if type(out) is not np.ndarray and is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out


def like(result: Array, *inputs: object) -> Any:
    """`result` as a tensor if any input was one, without a copy."""
    if "torch" not in sys.modules or not any(map(is_tensor, inputs)):
        return result
    torch = sys.modules["torch"]
    if result.dtype == BFLOAT16:
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(result)


def scalar_like(result: Array, *inputs: object) -> Any:
    """As `like`, but a 0-d NumPy result becomes a scalar, as a ufunc's does."""
    converted = like(result, *inputs)
    return result[()] if converted is result and result.ndim == 0 else converted


@dataclass(frozen=True)
class StoredEntries:
    """A sparse matrix as it is stored. Each axis has a coordinate per entry, or the starts of its rows."""

    shape: tuple[int, ...]
    values: Array
    positions: tuple[Array, ...]
    compressed_axis: int | None


def stored_entries(matrix: Any, name: str) -> StoredEntries:
    """Keeps stored zeros and duplicates."""
    if is_tensor(matrix):
        _check_tensor(matrix, name)
        form = str(matrix.layout).removeprefix("torch.sparse_")
    else:
        form = matrix.format
    if form not in ("coo", "csr", "csc"):
        raise TypeError(f"{name} must be in COO, CSR or CSC format; got {form.upper()}")
    if not is_tensor(matrix):
        values = matrix.data
        if form == "coo":
            parts = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
        else:
            values, parts = values[: matrix.nnz], (matrix.indptr, matrix.indices[: matrix.nnz])
    elif form == "coo":
        values, parts = matrix._values(), matrix._indices()  # the public ones would sum duplicates first
    elif form == "csr":
        values, parts = matrix.values(), (matrix.crow_indices(), matrix.col_indices())
    else:
        values, parts = matrix.values(), (matrix.ccol_indices(), matrix.row_indices())
    shape = tuple(matrix.shape)
    if len(shape) not in (1, 2) or values.ndim != 1:
        raise ValueError(f"{name} must be a sparse vector or matrix of scalars; got shape {shape}")
    positions = tuple(as_array(part, name) for part in parts)
    return StoredEntries(
        shape,
        as_array(values, name),
        positions[::-1] if form == "csc" else positions,
        {"coo": None, "csr": 0, "csc": 1}[form],
    )
