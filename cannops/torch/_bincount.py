"""bincount as a PyTorch operator."""

from typing import Any

import torch
from torch import Tensor

import cannops
from cannops._ext.calls import bincount as call_path
from cannops._ext.calls.counting import drops_invalid
from cannops.torch._arguments import as_integer, count_for_rule, delivered, dtype_for_rule, empty_result
from cannops.torch._counting import (
    as_size,
    as_values,
    as_weights,
    check_weights_shape,
    counting_options,
    gathered,
    has_gradient,
    is_below,
    used_weights,
)
from cannops.torch._library import Batch, Derivative, register


def bincount(
    x: Any,
    /,
    weights: Any = None,
    minlength: int = 0,
    *,
    size: Any = None,
    axis: int | None = None,
    binary_output: bool = False,
    deterministic: bool = False,
    precise: bool = False,
    invalid: str = "raise",
    dtype: Any = None,
    out: Tensor | None = None,
) -> Tensor:
    """`cannops.bincount` as a PyTorch operator. Float weights have a gradient, and `size` makes the shape static.

    >>> weights = torch.ones(3, requires_grad=True)
    >>> sums = cannops.torch.bincount(torch.tensor([1, 0, 7]), weights, size=2)
    >>> torch.autograd.grad(sums, weights, torch.tensor([10.0, 20.0]))
    (tensor([20., 10.,  0.]),)
    """
    options = counting_options(binary_output, deterministic, precise, invalid, dtype, out)
    minlength = as_integer(minlength, "minlength")
    if size is None and isinstance(out, Tensor) and out.dim() and minlength >= 0:
        minlength = torch.sym_max(minlength, out.shape[-1])
    result = torch.ops.cannops.bincount.default(
        as_values(x, "x"),
        as_weights(weights),
        minlength,
        size=None if size is None else as_size(size),
        axis=None if axis is None else as_integer(axis, "axis"),
        **options,
    )
    return delivered(result, out)


def _fake(
    x: Tensor,
    weights: Tensor | None = None,
    minlength: int = 0,
    *,
    size: int | None = None,
    axis: int | None = None,
    binary_output: bool = False,
    deterministic: bool = False,
    precise: bool = False,
    invalid: str = "raise",
    dtype: torch.dtype | None = None,
) -> Tensor:
    call_path.checked_bins(count_for_rule(minlength), count_for_rule(size))
    drops_invalid(invalid)
    check_weights_shape(weights, x)
    if size is None:
        size = torch.library.get_ctx().new_dynamic_size(min=count_for_rule(minlength))
    weights_dtype = dtype_for_rule(used_weights(weights, x))
    return empty_result(
        x, *call_path.rule(tuple(x.shape), dtype_for_rule(x), weights_dtype, size, axis, dtype)
    )


def _batched(
    batch: Batch, x: Tensor, weights: Tensor | None, minlength: int, *, axis: int | None, **options: Any
) -> Tensor:
    """The samples become one more axis of rows."""
    if options["size"] is None and batch.axes[0] is not None:
        raise ValueError(
            "bincount needs `size` under vmap, since the samples could need different numbers of bins"
        )
    x, weights = batch.first(0, x), None if weights is None else batch.first(1, weights)
    axis = call_path.checked_axis(axis, tuple(x.shape[1:])) + 1
    return torch.ops.cannops.bincount.default(x, weights, minlength, axis=axis, **options)


def _derivative(
    _result: Tensor, x: Tensor, weights: Tensor, minlength: int, **options: Any
) -> Derivative | None:
    """The sums are linear in the weights, and each weight's gradient is that of its bin."""
    if not has_gradient(weights, x, options):
        return None
    axis = call_path.checked_axis(options["axis"], tuple(x.shape))
    size, shape, dtype = options["size"], weights.shape, weights.dtype

    def backward(gradient: Tensor, x: Tensor) -> Tensor:
        bins = x.movedim(axis, -1).long()
        is_counted = bins >= 0 if size is None else is_below(bins, size)
        return gathered(gradient, bins, is_counted).movedim(-1, axis).to(dtype).reshape(shape)

    def forward(tangent: Tensor, x: Tensor) -> Tensor:
        return torch.ops.cannops.bincount.default(x, tangent, minlength, **options)

    return Derivative(weights, backward, forward, (x,))


register("bincount", cannops.bincount, _fake, _batched, _derivative)
