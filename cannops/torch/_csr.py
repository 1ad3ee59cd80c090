"""The bincounts' CSR results. Autograd can follow one, but no tracer or transform of PyTorch's can."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cannops._base.arrays import RecordedTensorError
from cannops._base.arrays.tensors import check_unrecorded
from cannops.torch._counting import gathered

# It takes the result's shape. It returns each entry's cell, as row * size + bin, and whether the entry is counted.
Cells = Callable[[torch.Size], tuple[Tensor, Tensor]]


def csr_result(
    count: Callable[[Tensor | None], Tensor],
    integers: list[Tensor],
    weights: Tensor | None,
    cells: Cells | None,
) -> Tensor:
    """Returns `count(weights)`, a plain call that also reads `integers`. With `cells`, the weights have a gradient."""
    if torch.compiler.is_dynamo_compiling():
        from cannops.torch._graph_break import sparse_output_cannot_be_traced

        return sparse_output_cannot_be_traced(csr_result, count, integers, weights, cells)
    try:
        with torch.no_grad():
            for tensor in integers if weights is None else [*integers, weights]:
                check_unrecorded(tensor, "a tensor")
    except RecordedTensorError:
        raise RecordedTensorError(
            "sparse_output=True has reverse-mode gradients, but PyTorch cannot trace, export, vmap or push tangents "
            "through a CSR result; call it outside those, or take the dense result"
        ) from None
    if weights is None or cells is None:
        return count(None if weights is None else weights.detach())
    return CannopsSparse.apply(weights, count, cells, *integers)


class CannopsSparse(torch.autograd.Function):  # type: ignore[misc]
    """PyTorch's own derivative of a new CSR tensor would make the gradient dense."""

    @staticmethod
    def forward(
        context: Any, weights: Tensor, count: Callable[[Tensor], Tensor], cells: Cells, *integers: Tensor
    ) -> Tensor:
        context.cells, context.dtype = cells, weights.dtype
        context.save_for_backward(*integers)
        return count(weights.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        integers = context.saved_tensors  # This raises if one has been changed in place since.
        cells, is_counted = context.cells(gradient.shape)
        if gradient.layout == torch.strided and gradient.numel():
            # It may be a broadcast view, which must not be flattened.
            cells, size = torch.where(is_counted, cells, 0), gradient.shape[1]
            picked = torch.where(is_counted, gradient[cells // size, cells % size], 0)
        else:
            stored = gradient.to_sparse_coo().coalesce()
            rows, bins = stored.indices()
            listed = rows * gradient.shape[1] + bins
            places = torch.searchsorted(listed, cells.contiguous())
            is_stored = gathered(listed, [places], places < len(listed)) == cells
            picked = gathered(stored.values(), [places], is_counted & is_stored & (places < len(listed)))
        return picked.to(context.dtype), None, None, *(None for _ in integers)
