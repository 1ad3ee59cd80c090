"""Sends the calls on tensors that PyTorch records to the operator of the same name in `cannops.torch`.

A plain call reads a tensor's memory directly, which autograd, tracers and transforms would miss. It raises
RecordedTensorError before it has written anything, and is then made again from here. Only that imports PyTorch's
side of cannops, so an ordinary call pays nothing.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from cannops._base.arrays import is_lazy, unlabelled
from cannops._ext.calls.routing import with_exit

Operator = TypeVar("Operator", bound=Callable[..., Any])

# torch.compile traces the function under the second name in place of an object that has the first.
_HAS_STAND_IN, _STAND_IN = "__script_if_tracing_wrapper", "__original_fn"


def _through_pytorch(name: str, /, *args: Any, **kwargs: Any) -> Any:
    import cannops.torch

    return getattr(cannops.torch, name)(*args, **kwargs)


def routed(operator: Operator) -> Operator:
    """Decorates an operator that is written in Python."""
    return with_exit(operator, functools.partial(_through_pytorch, operator.__name__))


def routed_unless_lazy(lazy_operator: Operator) -> Operator:
    """Decorates the Python body of a compiled operator, so that only the calls with Dask arrays reach it."""

    @functools.wraps(lazy_operator)
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(is_lazy(unlabelled(each)) for each in (*args, *kwargs.values())):
            return lazy_operator(*args, **kwargs)
        return _through_pytorch(lazy_operator.__name__, *args, **kwargs)

    return cast(Operator, call)


class _Attributes(dict[str, Any]):
    """Hides the stand-in from functools.wraps. torch.compile would skip a user's wrapper that inherited it."""

    def __iter__(self) -> Iterator[str]:
        return (name for name in super().__iter__() if name not in (_HAS_STAND_IN, _STAND_IN))

    def keys(self) -> Any:
        return list(self)


def give_stand_ins(*operators: Callable[..., Any]) -> None:
    """Gives torch.compile, which cannot look into compiled functions, something to trace in their place."""
    for operator in operators:
        marks = {_HAS_STAND_IN: True, _STAND_IN: _stand_in(operator.__name__)}
        operator.__dict__ = _Attributes(vars(operator) | marks)


def _stand_in(name: str) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        # The compiler really runs an import that it meets, so this registers the operators just in time.
        from cannops.torch._compiling import call_in_graph

        return call_in_graph(name, args, kwargs)

    return stand_in
