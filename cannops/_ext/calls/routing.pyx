# Wrappers between cannops and PyTorch that must add no Python frame, for its cost or for torch.compile to find.

from cannops._ext.calls.call cimport Call, begin_call

import functools

from cannops._base.arrays import RecordedTensorError


def with_exit(operator, on_recorded):
    """Returns `operator`, but a call that meets a tensor which PyTorch records is made again on `on_recorded`."""

    @functools.wraps(operator)
    def call(*args, **kwargs):
        try:
            return operator(*args, **kwargs)
        except RecordedTensorError:
            pass
        return on_recorded(*args, **kwargs)

    return call


def uncompiled(kernel):
    """Returns `kernel`, hidden from torch.compile, which takes up any Python that runs between two of its graphs.

    torch.compiler.disable would import the whole compiler.
    """

    def call(*args, **kwargs):
        cdef Call hiding = begin_call()
        try:
            return kernel(*args, **kwargs)
        finally:
            hiding.end()

    return call


def for_large_calls(replacement, original, Py_ssize_t least):
    """Returns a kernel for PyTorch that tries `replacement` where its first two tensors may give `least` elements.

    All other calls go to `original`, and so do those for which `replacement` returns None.
    """
    attempt = uncompiled(replacement)

    def call(*args, **kwargs):
        first, second = args[0], args[1] if len(args) > 1 else None
        count = first.numel()
        if count < least and second is not None and second.shape != first.shape:
            count *= second.numel()
        result = attempt(*args, **kwargs) if count >= least else None
        return original(*args, **kwargs) if result is None else result

    return call
