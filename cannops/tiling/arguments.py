"""The errors of this package, and the argument checks that raise them."""

import difflib
import operator
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cannops._dtypes import SCALARS, DType, as_dtype

INT32_MAX = 2**31 - 1
UINT32_MAX = 2**32 - 1
INT64_MAX = 2**63 - 1
MAX_BLOCK_DIM = 65535  # the runtime silently cuts a larger one to 16 bits
MAX_RANK = 32  # the most axes that NumPy 1.26 can give an array

# What a tensor or a struct field can hold.
_BOOLEANS = (bool, np.bool_)


class TilingError(ValueError):
    """A plan, blob or planner argument that the device cannot take. `field` names the offender, or is None.

    >>> try:
    ...     cannops.tiling.EleWiseParam(block_num=-1)
    ... except cannops.tiling.TilingError as error:
    ...     print(error.field, "|", error)
    block_num | block_num must be from 0 to 4294967295; got -1
    """

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class TilingTypeError(TilingError, TypeError):
    """A wrong type or dtype: a TypeError, as everywhere in cannops, and still a TilingError."""


def wrong_type(name: str, wanted: str, got: object) -> TilingTypeError:
    return TilingTypeError(f"{name} must be {wanted}; got {reprlib.repr(got)}", name)


def checked_int(value: Any, name: str, low: int = 0, high: int = INT64_MAX) -> int:
    try:
        number = None if isinstance(value, _BOOLEANS) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise wrong_type(name, "an integer", value)
    if not low <= number <= high:
        raise TilingError(f"{name} must be from {low} to {high}; got {reprlib.repr(number)}", name)
    return number


def checked_flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise wrong_type(name, "True or False", value)
    return bool(value)


def checked_sequence(value: Any, name: str) -> tuple[Any, ...]:
    if type(value) is tuple:
        return value
    if not isinstance(value, str | Mapping | set):
        try:
            len(value)  # an iterator might never end
            return tuple(value)
        except TypeError:
            pass
    raise wrong_type(name, "a sequence", value)


def checked_shape(value: Any, name: str) -> tuple[int, ...]:
    """A shape, given as NumPy takes it, whose element count fits an int64."""
    extents = (value,) if isinstance(value, int | np.integer) else checked_sequence(value, name)
    if len(extents) > MAX_RANK:
        raise TilingError(f"{name} has {len(extents)} axes; an array has at most {MAX_RANK}", name)
    shape = tuple([checked_int(extent, name) for extent in extents])
    count = 1
    for extent in shape:
        count *= extent or 1
        if count > INT64_MAX:
            raise TilingError(f"{name} {reprlib.repr(shape)} has more than 2^63 - 1 elements", name)
    return shape


def checked_dtype(spec: Any, name: str, allowed: tuple[DType, ...] = SCALARS) -> DType:
    try:
        return as_dtype(spec, name, allowed)
    except TypeError as error:
        raise TilingTypeError(str(error), name) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a mistyped `word`: the nearest known words, or else all of them."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(word[:100].lower(), by_lower_case)
    if nearest:
        return f"did you mean {' or '.join(by_lower_case[each] for each in nearest)}?"
    return f"choose from {', '.join(by_lower_case.values())}"
