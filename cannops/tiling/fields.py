"""One member of a struct: where it lies, and how its values become bytes and back."""

import enum
import math
import numbers
import reprlib
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cannops._base.dtypes import FLOATS, DType
from cannops._base.errors import TilingError, suggestion, wrong_type
from cannops.tiling.arguments import checked_flag, checked_int, checked_sequence

if TYPE_CHECKING:
    from cannops.tiling.structs import Struct

Kind: TypeAlias = "DType | type[Struct]"


class Field:
    """A member of a struct, and the descriptor that reads it.

    Its items are scalars or structs, as `kind` says, and `shape` is empty unless it is an array. An integer
    field may have an `enumeration` that names its values.
    """

    def __init__(
        self,
        name: str,
        offset: int,
        kind: Kind,
        shape: tuple[int, ...] = (),
        enumeration: type[enum.IntEnum] | None = None,
    ) -> None:
        self.name, self.offset, self.kind, self.shape = name, offset, kind, shape
        self.enumeration = enumeration
        self.dtype = kind._layout if isinstance(kind, type) else kind
        self.count = math.prod(shape)
        self.end = offset + self.dtype.itemsize * self.count
        self.integer_code = self.dtype.char if self.dtype.kind in "iu" else None

    @property
    def type_name(self) -> str:
        """The type as a person would write it, such as "uint32[8]"."""
        item = self.kind.__name__ if isinstance(self.kind, type) else self.kind.name
        if self.enumeration:
            item = f"{self.enumeration.__name__}:{item}"
        return item + "".join(f"[{length}]" for length in self.shape)

    def __get__(self, instance: "Struct | None", owner: type | None = None) -> Any:
        return self if instance is None else self.read(bytes(instance))

    def read(self, data: bytes) -> Any:
        """Returns the field's value in the struct `data`. An array is a tuple for each axis."""
        return _fold(self.items(data, self.offset, self.count), self.shape)

    def items(self, data: bytes, start: int, count: int) -> Sequence[Any]:
        """Returns `count` items of this field's type, from byte `start` of `data`."""
        if self.integer_code:
            integers = struct.unpack_from(f"{count}{self.integer_code}", data, start)
            if self.enumeration is None:
                return integers
            members = {member.value: member for member in self.enumeration}
            return [members.get(integer, integer) for integer in integers]
        if isinstance(self.kind, type):
            size = self.dtype.itemsize
            starts = (start + index * size for index in range(count))
            return [self.kind.from_bytes(data[first : first + size]) for first in starts]
        with np.errstate(invalid="ignore"):  # A signalling NaN is as good a value as any.
            values: list[Any] = np.frombuffer(data, self.kind, count, start).tolist()
        return values

    def write(self, data: bytearray, value: Any) -> None:
        """Stores `value`. A short array leaves the remaining slots as they are."""
        self._write(data, self.offset, value if self.shape else (value,), self.shape or (1,))

    def _write(self, data: bytearray, start: int, value: Any, shape: tuple[int, ...]) -> None:
        items = checked_sequence(value, self.name)
        if len(items) > shape[0]:
            raise TilingError(f"{self.name} holds {shape[0]} items; got {len(items)}", self.name)
        if len(shape) > 1:
            stride = self.dtype.itemsize * math.prod(shape[1:])
            for index, row in enumerate(items):
                self._write(data, start + index * stride, row, shape[1:])
        else:
            packed = self._pack(items)
            data[start : start + len(packed)] = packed

    def _pack(self, items: tuple[Any, ...]) -> bytes:
        if self.integer_code:
            try:
                return struct.pack(f"{len(items)}{self.integer_code}", *items)
            except (struct.error, TypeError, OverflowError):
                pass  # The slow way below says which item is wrong.
        return b"".join(map(self._pack_item, items))

    def _pack_item(self, item: Any) -> bytes:
        if isinstance(self.kind, type):
            if isinstance(item, Mapping):
                item = self.kind(**item)
            if not self.kind._accepts(item):
                raise wrong_type(self.name, f"a {self.kind.__name__}", item)
            return bytes(item)
        if self.kind in FLOATS:
            return self._pack_float(item, self.kind)
        if self.kind.kind == "b":
            return bytes([checked_flag(item, self.name)])
        if self.enumeration and isinstance(item, str):
            item = self._enumerator(item, self.enumeration.__members__)
        limits = np.iinfo(self.kind)
        return np.array(checked_int(item, self.name, limits.min, limits.max), self.kind).tobytes()

    def _enumerator(self, name: str, members: Mapping[str, int]) -> int:
        plain_name = name.rpartition("::")[2]
        if plain_name not in members:
            hint = suggestion(plain_name, members)
            raise TilingError(f"{self.name} cannot be {reprlib.repr(name)}; {hint}", self.name)
        return members[plain_name]

    def _pack_float(self, item: Any, dtype: DType) -> bytes:
        if type(item) is dtype.type:  # Needs no rounding, and keeps the bits of a NaN.
            return np.array(item).tobytes()
        # A bfloat16 is no numbers.Real.
        if not isinstance(item, numbers.Real) and not (isinstance(item, np.generic) and item.dtype in FLOATS):
            raise wrong_type(self.name, "a real number", item)
        try:
            exact = float(item)
            with np.errstate(all="ignore"):
                rounded = np.array(exact).astype(dtype)
            if np.isfinite(rounded) or not np.isfinite(exact):
                return rounded.tobytes()
        except OverflowError:
            pass
        raise TilingError(f"{self.name} is a {dtype}, which cannot hold {reprlib.repr(item)}", self.name)


def complexity(fields: Sequence[Field]) -> tuple[int, int]:
    """Returns how deeply the structs and axes of `fields` nest, and how many parts their values have."""
    depth = parts = 0
    for field in fields:
        inner_depth, inner_parts = field.kind._complexity if isinstance(field.kind, type) else (0, 0)
        depth = max(depth, inner_depth + len(field.shape))
        parts += math.prod(length or 1 for length in field.shape) * (1 + inner_parts)
    return depth + 1, parts


def _fold(items: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """Returns row-major `items` as nested tuples of `shape`."""
    if len(shape) < 2:
        return tuple(items) if shape else items[0]
    step = math.prod(shape[1:])
    return tuple(_fold(items[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0]))
