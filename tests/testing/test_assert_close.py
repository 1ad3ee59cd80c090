"""`assert_close` against distances counted with nextafter and Python's integers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cannops import Tile, TileLayout
from cannops.testing import assert_close, comparison

FLOATS = ["float16", "bfloat16", "float32", "float64"]
LOOSE = {"ulp": 2**70, "rtol": 1e300, "atol": 1e300}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_all_neighbouring_halves_are_one_ulp_apart(dtype):
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
    ordered = np.unique(values[np.isfinite(values)]).astype(dtype)
    assert_close(ordered[1:], ordered[:-1], ulp=1)
    with pytest.raises(AssertionError, match=f"^{ordered.size - 2} of {ordered.size - 2} .* error 2 ulp"):
        assert_close(ordered[2:], ordered[:-2], ulp=1)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["float32", "float64"]), st.floats(-(2.0**100), 2.0**100, width=32), st.integers(1, 9))
def test_ulp_counts_calls_of_nextafter(dtype, start, steps):
    first = last = np.array([start], dtype)
    for _ in range(steps):
        last = np.nextafter(last, np.array(np.inf, dtype))
    assert_close(last, first, ulp=steps)
    with pytest.raises(AssertionError, match=f"worst error {steps} ulp"):
        assert_close(first, last, ulp=steps - 1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_are_compared_without_wrapping_or_rounding(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    with pytest.raises(AssertionError, match=f"worst error {high - low} ulp"):
        assert_close(np.array([low], dtype), np.array([high], dtype), ulp=high - low - 1)
    with pytest.raises(AssertionError, match="worst error 1 ulp"):
        assert_close(np.array([high - 1], dtype), np.array([high], dtype), atol=0.5)
    assert_close(np.array([high - 1], dtype), np.array([high], dtype), atol=1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_match_only_themselves(dtype):
    values = np.array([np.nan, np.inf, -np.inf, 1]).astype(dtype)
    with pytest.raises(AssertionError, match=r"^12 of 16 .* error inf ulp"):
        assert_close(np.repeat(values, 4), np.tile(values, 4), **LOOSE)
    assert_close(-values[:1], values[:1])


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_sign_of_zero_counts_only_when_exact(dtype):
    zero = np.zeros(1, dtype)
    assert_close(-zero, zero, ulp=1)
    with pytest.raises(AssertionError, match="sign of zero"):
        assert_close(-zero, zero)


def test_rtol_is_relative_to_the_expected_value_and_adds_to_atol():
    assert_close(1.0, 2.0, rtol=0.5)
    assert_close(2.0, 1.0, rtol=0.5, atol=0.5)
    with pytest.raises(AssertionError):
        assert_close(2.0, 1.0, rtol=0.5)


def test_the_report_spans_chunks(monkeypatch):
    monkeypatch.setattr(comparison, "CHUNK", 7)
    expected = np.zeros((10, 10), np.int16)
    actual = np.asfortranarray(np.diag([0, 1, 2, 3, 4, 5, 6, 50, 8, 9]), ">i2")
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, ulp=1)
    assert str(caught.value).splitlines() == [
        "8 of 100 int16 elements differ (ulp=1); worst error 50 ulp at [7, 7]",
        *(f"  at [{i}, {i}]: got {i}, expected 0 ({i} ulp)" for i in range(2, 7)),
    ]


def test_tiles_are_compared_at_logical_coordinates_within_the_valid_region():
    data = np.zeros(512, np.int16)
    tile, zeros = Tile(TileLayout(16, 32, "int16", "NZ"), data, valid=(3, 18)), np.zeros((3, 18), np.int16)
    data[[48, 258]] = 1
    assert_close(tile, Tile.from_array(zeros, "ZN"))
    data[289] = 1
    with pytest.raises(AssertionError, match=r"1 of 54 .* at \[2, 17\]"):
        assert_close(tile, zeros)


@pytest.mark.parametrize(
    ("actual", "expected", "options", "error", "cause"),
    [
        (np.int32([1]), np.int64([1]), {}, AssertionError, "dtypes differ: got int32, expected int64"),
        (np.ones(2), np.ones(1), {}, AssertionError, r"shapes differ: got \(2,\), expected \(1,\)"),
        (np.int8(1), np.int8(2), {}, AssertionError, r"at \[\]: got 1, expected 2"),
        (np.array([True]), [False], {}, AssertionError, "got True, expected False"),
        (np.int8([44]), [300], {}, ValueError, "300, which does not fit int8"),
        (np.ones(1, complex), np.ones(1, complex), {}, TypeError, "complex128"),
        (1, 1, {"rtol": -1}, ValueError, "rtol must be"),
        (1, 1, {"atol": np.nan}, ValueError, "atol must be"),
        (1, 1, {"atol": 10**400}, ValueError, "atol must be"),
        (np.uint64([2**63, 1]), [2**63 + 1, 1], {}, AssertionError, "1 of 2"),
        (np.int64([2**53, 0]), [2**53 + 1, 0.0], {}, AssertionError, "1 of 2"),
        (np.float32([2**100]), [2**101], {}, AssertionError, "1 of 1"),
        (np.int64([0]), [2**70], {}, ValueError, "does not fit int64"),
        (np.int64([0]), [0.5], {}, ValueError, "does not fit int64"),
        (np.int64([0]), [np.nan], {}, ValueError, "does not fit int64"),
        (np.array([True]), [2**70], {}, ValueError, "does not fit bool"),
        (np.float32([0]), [2**200], {}, ValueError, "does not fit float32"),
        (np.float64([0]), [2**1024], {}, ValueError, "does not fit float64"),
        (1, 1, {"ulp": "1"}, TypeError, "ulp must be"),
    ],
)
def test_refusals(actual, expected, options, error, cause):
    with pytest.raises(error, match=cause):
        assert_close(actual, expected, **options)


@pytest.mark.parametrize("dtype", ["int16", "bfloat16"])
def test_tiles_over_tensors(dtype):
    torch = pytest.importorskip("torch")
    ones = torch.ones(3, 18, dtype=getattr(torch, dtype))
    assert_close(Tile.from_array(ones, "NZ"), Tile.from_array(ones))
    with pytest.raises(AssertionError, match="54 of 54"):
        assert_close(Tile.from_array(ones, "NZ"), 2 * ones)
