import pytest

from cannops import _ext


@pytest.fixture(params=["AUTOMATIC", "PRIVATE", "ROWS", "PARTITION"])
def strategy(request, isa):
    """Forces a bincount strategy wherever it can run."""
    _ext.kernels.bincount_for_testing(_ext.kernels.Strategy[request.param])
    yield request.param
    _ext.kernels.bincount_for_testing()
