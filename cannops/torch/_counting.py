"""What both bincounts share as PyTorch operators: their options, their weights and the gradient's gather."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cannops._base.arrays.libraries import SEQUENCES
from cannops._ext.calls.counting import checked_size, drops_invalid
from cannops.torch._arguments import as_integer, as_tensor, as_torch_dtype


def as_size(size: Any) -> Any:
    return as_integer(checked_size(size) if isinstance(size, (*SEQUENCES, np.ndarray)) else size, "size")


def as_values(values: Any, name: str) -> Tensor:
    """An empty list holds integers here, where NumPy would make it one of floats."""
    tensor = as_tensor(values, name)
    return tensor.long() if isinstance(values, SEQUENCES) and not tensor.numel() else tensor


def as_weights(weights: Any) -> Tensor | None:
    is_absent = weights is None or (isinstance(weights, SEQUENCES) and not weights)
    return None if is_absent else as_tensor(weights, "weights")


def counting_options(
    binary_output: bool, deterministic: bool, precise: bool, invalid: str, dtype: Any, out: Any
) -> dict[str, Any]:
    """Returns the keyword arguments that both operators take, in the types of their schemas."""
    if not isinstance(invalid, str):
        drops_invalid(invalid)
    return {
        "binary_output": bool(binary_output),
        "deterministic": bool(deterministic),
        "precise": bool(precise),
        "invalid": invalid,
        "dtype": as_torch_dtype(dtype, out),
    }


def used_weights(weights: Tensor | None, values: Tensor) -> Tensor | None:
    """Returns None for empty weights beside values that are not, since those mean "count"."""
    if weights is None or _is_known_empty(values):
        return weights
    return None if _is_known_empty(weights) else weights


def _is_known_empty(tensor: Tensor) -> bool:
    return any(isinstance(extent, int) and extent == 0 for extent in tensor.shape)


def check_weights_shape(weights: Tensor | None, values: Tensor) -> None:
    """Makes the kernel's check of the weights on shapes that may be symbolic."""
    if weights is None or _is_known_empty(weights):
        return

    def message() -> str:
        return (
            f"weights must have the shape of the values, {tuple(values.shape)}, or be empty; "
            f"got {tuple(weights.shape)}"
        )

    torch._check_value(weights.dim() == values.dim(), message)
    for extent, expected in zip(weights.shape, values.shape, strict=True):
        torch._check_value(extent == expected, message)


def has_gradient(weights: Tensor | None, values: Tensor, options: dict[str, Any]) -> bool:
    weights = used_weights(weights, values)
    return weights is not None and weights.is_floating_point() and not options["binary_output"]


def is_below(index: Tensor, limit: Any) -> Tensor:
    """Tells which int64 indices are from 0 to below `limit`. A uint64 that wrapped to negative is not."""
    return (index >= 0) & (index < limit)


def gathered(gradient: Tensor, bins: Tensor, is_counted: Tensor) -> Tensor:
    """Returns the gradient of each entry's bin, along the last axis, and 0 for an entry that was dropped."""
    return torch.nn.functional.pad(gradient, (1, 0)).gather(-1, torch.where(is_counted, bins + 1, 0))
