"""cannops pairs elements by position, so it refuses arrays that pandas or xarray would pair otherwise."""

from itertools import combinations
from typing import Any, NamedTuple

from cannops._base.arrays.libraries import is_instance


class _Axis(NamedTuple):
    dimension: Any  # Its name in xarray, or None.
    index: Any  # A pandas index, or None.


def _labelled_axes(obj: Any) -> list[_Axis]:
    if is_instance(obj, "pandas", "Series", "DataFrame"):
        return [_Axis(None, index) for index in obj.axes]
    if is_instance(obj, "xarray", "DataArray", "Variable"):
        indexes = getattr(obj, "indexes", {})
        return [_Axis(dimension, indexes.get(dimension)) for dimension in obj.dims]
    return []


def check_labels(arguments: dict[str, Any], *, broadcast: bool = False) -> None:
    """Raises a ValueError if two of the named arguments label the same axis differently.

    Axes are matched from the first, or from the last if the arguments are broadcast.
    """
    step = -1 if broadcast else 1
    labelled = {name: _labelled_axes(value)[::step] for name, value in arguments.items()}
    for first, second in combinations(labelled, 2):
        for ours, theirs in zip(labelled[first], labelled[second], strict=False):
            if None not in (ours.dimension, theirs.dimension) and ours.dimension != theirs.dimension:
                problem = f"dimension {ours.dimension!r} of {first} meets {theirs.dimension!r} of {second}"
                remedy = "xarray.broadcast"
            elif ours.index is not None and theirs.index is not None and not ours.index.equals(theirs.index):
                problem = f"{first} and {second} have different labels"
                remedy = f"{first}.align({second})" if ours.dimension is None else "xarray.align"
            else:
                continue
            raise ValueError(
                f"{problem}, and cannops pairs elements by position; match them with {remedy}, or pass "
                f"{second}.to_numpy() to ignore the labels"
            )
