"""Puts our kernels behind PyTorch's own CPU operators, and takes them away again."""

import warnings
from contextlib import AbstractContextManager
from functools import partial

import torch

from cannops._base.locks import fork_safe_lock
from cannops._ext.calls.routing import for_large_calls
from cannops.torch._replacements import replacements

_lock = fork_safe_lock()
_depth = 0  # So many calls of patch have not been undone.
_library: torch.library.Library | None = None  # The replacements last as long as this does.


class _Unpatching(AbstractContextManager[None]):
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_exception: object) -> None:
        unpatch()


def patch() -> AbstractContextManager[None]:
    """Makes PyTorch's CPU gcd, lcm and bincount run on our kernels, in all threads, until `unpatch`.

    The patch is on when this returns. As a context manager, the result calls `unpatch` at the end of the block.
    Calls nest: the patch stays until each has been undone.

    >>> with cannops.torch.patch():
    ...     torch.gcd(torch.arange(10_000), torch.tensor(360)).max()
    tensor(360)
    """
    global _depth, _library
    if not (hasattr(torch.library, "get_kernel") and hasattr(torch.library.Library, "_destroy")):
        raise RuntimeError(
            f"cannops.torch.patch needs PyTorch 2.9 or later, for torch.library.get_kernel; got {torch.__version__}"
        )
    with _lock:
        if not _depth:
            _library = _installed_replacements()
        _depth += 1
    return _Unpatching()


def unpatch() -> None:
    """Undoes one call of `patch`. If the patch is off, nothing happens.

    >>> _ = cannops.torch.patch()
    >>> cannops.torch.unpatch()
    """
    global _depth, _library
    with _lock:
        _depth = max(_depth - 1, 0)
        if not _depth and _library is not None:
            _library._destroy()
            _library = None


def _installed_replacements() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    only_cpu = torch.DispatchKeySet(torch.DispatchKey.CPU)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, replacement, least in replacements():
                original = partial(torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed, only_cpu)
                library.impl(name, for_large_calls(replacement, original, least), "CPU")
    except BaseException:
        library._destroy()
        raise
    return library
