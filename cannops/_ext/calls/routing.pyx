# Gives an operator that is written in Python the exit that the compiled ones have, without a second Python frame.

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
