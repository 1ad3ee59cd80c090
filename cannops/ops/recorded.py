"""Takes the calls on tensors that PyTorch records, whose memory must not be read directly."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cannops._base.arrays import as_array, is_lazy, is_tensor, unlabelled
from cannops._base.arrays.libraries import SEQUENCES
from cannops._ext.calls.routing import with_exit

Operator = TypeVar("Operator", bound=Callable[..., Any])


def _refuse(*args: Any, **kwargs: Any) -> Any:
    for each in (*args, *kwargs.values()):
        if is_tensor(each) or isinstance(each, SEQUENCES):
            as_array(each, "tensor")
    raise TypeError("PyTorch records a tensor among the arguments; pass a detached one")


def routed(operator: Operator) -> Operator:
    """Decorates an operator that is written in Python."""
    return with_exit(operator, _refuse)


def routed_unless_lazy(lazy_operator: Operator) -> Operator:
    """Decorates the Python body of a compiled operator, so that only the calls with Dask arrays reach it."""

    @functools.wraps(lazy_operator)
    def call(*args: Any, **kwargs: Any) -> Any:
        is_dask = any(is_lazy(unlabelled(each)) for each in (*args, *kwargs.values()))
        return (lazy_operator if is_dask else _refuse)(*args, **kwargs)

    return cast(Operator, call)
