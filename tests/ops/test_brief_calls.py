"""Calls on either side of the length up to which they keep the GIL and are not cut into tasks."""

import numpy as np
import pytest

import cannops


@pytest.mark.parametrize("length", [1, 16, 2047, 2048, 2049])
@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", ">i8"])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_results_are_numpys(length, dtype, step):
    numbers = np.random.default_rng(length).integers(0, 128, (3, length * abs(step))).astype(dtype)
    x, y, out = numbers[:, ::step]
    np.testing.assert_array_equal(cannops.gcd(x, y, out=out), np.gcd(x, y))
    np.testing.assert_array_equal(cannops.gcd(x, 120), np.gcd(x, 120))
    np.testing.assert_array_equal(cannops.bincount(x, y), np.bincount(x, y))


@pytest.mark.parametrize("length", [0, 3, 2**15 - 1, 2**15])
@pytest.mark.parametrize(("largest", "minlength"), [(4095, 0), (4096, 0), (1, 4096), (1, 4097)])
def test_sizes_that_the_kernel_finds_and_those_that_it_leaves(length, largest, minlength):
    values = np.arange(length) % largest
    values[-1:] = largest
    np.testing.assert_array_equal(
        cannops.bincount(values, minlength=minlength), np.bincount(values, None, minlength)
    )
