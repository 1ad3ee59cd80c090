"""PyTorch's own operators, with and without `cannops.torch.patch`."""

import numpy as np
from contests import Contest, answer
from peers import as_tensor, torch

import cannops
from cannops._base.dtypes import Array


def patched(statement: str, per_call: bool = False, **arrays: Array) -> Contest:
    """Races an expression against itself. With the patch on, it must have the same bits."""
    call = eval(f"lambda: {statement}", {"torch": torch} | {name: as_tensor(x) for name, x in arrays.items()})
    expected = answer(call()).copy()
    return Contest(
        1 if per_call else max(x.size for x in arrays.values()),
        call,
        {"PyTorch": call},
        lambda name, result: np.testing.assert_array_equal(result, expected, name, strict=True),
        around_ours=cannops.torch.patch,
    )
