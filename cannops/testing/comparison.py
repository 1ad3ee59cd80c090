"""Compares numbers a chunk at a time: exactly, in ulp, or within a relative or absolute distance."""

import dataclasses
import math
import reprlib
import sys
from typing import Any, NamedTuple

import numpy as np

from cannops._base.arrays import as_array
from cannops._base.dtypes import FLOATS, SCALARS, Array, DType, as_dtype, native
from cannops._base.literals import as_array_of
from cannops.ops.tiles.tile import Tile

CHUNK = 1 << 20  # elements compared at a time, which bounds the temporary arrays
SHOWN = 5  # mismatches that a report lists


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """Two finite numbers match if they are at most `ulp` steps apart, or `atol + rtol * abs(expected)`."""

    ulp: float = 0
    rtol: float = 0.0
    atol: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float | np.integer | np.floating):
                raise TypeError(f"{name} must be a number; got {type(value).__name__}")
            # An int can be finite and still too large for a float.
            if not 0 <= value < (sys.float_info.max if isinstance(value, int) else math.inf):
                raise ValueError(f"{name} must be finite and not negative; got {reprlib.repr(value)}")

    @property
    def exact(self) -> bool:
        return not (self.ulp or self.rtol or self.atol)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in vars(self).items() if value) or "exact"


class Difference(NamedTuple):
    """`ulp` is infinite where a NaN or an infinity meets anything but itself."""

    at: tuple[int, ...]
    actual: Any
    expected: Any
    ulp: float

    def __str__(self) -> str:
        note = f"{self.ulp} ulp" if self.ulp else "sign of zero"
        return f"at {list(self.at)}: got {self.actual!s}, expected {self.expected!s} ({note})"


class Comparison:
    """The running verdict on an array of `shape`, whose elements arrive in C order."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, tolerance: Tolerance) -> None:
        self.shape, self.dtype, self.tolerance = shape, dtype, tolerance
        self.compared = 0
        self.mismatches = 0
        self.first: list[Difference] = []
        self.worst: Difference | None = None

    def update(self, actual: Array, expected: Array) -> None:
        """Takes the next elements, as flat arrays of the dtype."""
        bits = f"u{self.dtype.itemsize}"
        # Equal bits always match, and they are the common case.
        where = np.flatnonzero(actual.view(bits) != expected.view(bits))
        start, self.compared = self.compared, self.compared + actual.size
        if not where.size:
            return
        actual, expected = actual[where], expected[where]
        steps, unbounded, matches = _judge(actual, expected, self.tolerance)

        def difference(index: Any) -> Difference:
            at = tuple(map(int, np.unravel_index(start + where[index], self.shape)))
            ulp = math.inf if unbounded[index] else int(steps[index])
            return Difference(at, actual[index], expected[index], ulp)

        wrong = np.flatnonzero(~matches)
        self.mismatches += wrong.size
        self.first += map(difference, wrong[: SHOWN - len(self.first)])
        worst = difference(unbounded.argmax() if unbounded.any() else steps.argmax())
        if worst.ulp > self.worst_ulp:
            self.worst = worst

    @property
    def worst_ulp(self) -> float:
        return self.worst.ulp if self.worst else 0

    def __str__(self) -> str:
        count = f"{self.mismatches} of {self.compared}" if self.mismatches else f"all {self.compared}"
        verb = "differ" if self.mismatches else "match"
        worst = f"{self.worst_ulp} ulp" + (f" at {list(self.worst.at)}" if self.worst else "")
        summary = f"{count} {self.dtype} elements {verb} ({self.tolerance}); worst error {worst}"
        return "\n  ".join([summary, *map(str, self.first)])


def _ranks(values: Array) -> Array:
    """Each value's place, as a uint64, among all values of its dtype in order. The two zeros share one."""
    middle = np.uint64(1 << 63)
    if values.dtype in FLOATS:
        bits = values.view(f"u{values.itemsize}").astype(np.uint64)
        sign = np.uint64(1 << (8 * values.itemsize - 1))
        return np.where(bits & sign, middle - (bits ^ sign), middle + bits)
    return values.astype(np.uint64) ^ middle if values.dtype.kind == "i" else values.astype(np.uint64)


def _judge(actual: Array, expected: Array, tolerance: Tolerance) -> tuple[Array, Array, Array]:
    """For pairs whose bits differ: the steps between them, where that is no measure, and where they match."""
    ranks = _ranks(actual), _ranks(expected)
    steps = np.maximum(*ranks) - np.minimum(*ranks)
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        # float64 cannot tell large integers apart, but their steps are their distance.
        distance = np.abs(got - wanted) if actual.dtype in FLOATS else steps
        near = distance <= tolerance.atol + tolerance.rtol * np.abs(wanted)
    both_nan = np.isnan(got) & np.isnan(wanted)
    finite = np.isfinite(got) & np.isfinite(wanted)
    steps[both_nan] = 0
    near |= steps <= np.uint64(min(int(tolerance.ulp), 2**64 - 1))
    return steps, ~finite & ~both_nan, both_nan if tolerance.exact else both_nan | (finite & near)


def assert_close(actual: Any, expected: Any, *, ulp: int = 0, rtol: float = 0.0, atol: float = 0.0) -> None:
    """Raises an AssertionError unless two arrays or Tiles agree in shape, dtype and every element.

    With no tolerance the bits must be equal, the sign of zero included. Otherwise finite elements match
    if they are at most `ulp` representable values apart, or within `atol + rtol * abs(expected)`. A NaN
    matches any NaN and an infinity only itself, whatever the tolerance. Of a Tile, the valid region counts.
    A list or number as `expected` takes the dtype of `actual`.

    >>> cannops.testing.assert_close(np.float16([1.001, np.nan]), [1, np.nan], ulp=1)
    >>> cannops.testing.assert_close(np.int32([7, 5004]), [7, 5000])
    Traceback (most recent call last):
    AssertionError: 1 of 2 int32 elements differ (exact); worst error 4 ulp at [1]
      at [1]: got 5004, expected 5000 (4 ulp)
    """
    __tracebackhide__ = True  # pytest then points at the caller
    tolerance = Tolerance(ulp, rtol, atol)
    actual, expected = (each.to_array() if isinstance(each, Tile) else each for each in (actual, expected))
    got = as_array(actual, "actual")
    dtype = as_dtype(got.dtype, "actual's dtype", SCALARS)
    wanted = as_array_of(expected, dtype, "expected")
    if native(wanted.dtype) != dtype:
        raise AssertionError(f"dtypes differ: got {dtype}, expected {wanted.dtype}")
    if got.shape != wanted.shape:
        raise AssertionError(f"shapes differ: got {got.shape}, expected {wanted.shape}")

    comparison = Comparison(got.shape, dtype, tolerance)
    flat = [each.reshape(-1) for each in (got, wanted)]
    for start in range(0, got.size, CHUNK):
        comparison.update(*(np.ascontiguousarray(each[start : start + CHUNK], dtype) for each in flat))
    if comparison.mismatches:
        raise AssertionError(str(comparison))
