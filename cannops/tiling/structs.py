"""Immutable C structs: named, range-checked fields over the bytes that a kernel receives."""

import keyword
import numbers
import reprlib
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np

from cannops._base.dtypes import BFLOAT16, FLOATS, SCALARS, DType
from cannops._base.errors import TilingError, suggestion, wrong_type
from cannops._base.files import MAX_FILE_BYTES
from cannops._ext._structs import Blob
from cannops.tiling.arguments import checked_dtype, checked_flag, checked_int, checked_sequence
from cannops.tiling.blobs import read_blob

AnyStruct = TypeVar("AnyStruct", bound="Struct")


class Field:
    """A member of a struct, and the descriptor that reads it. `length` is None unless it is an array."""

    def __init__(self, name: str, offset: int, kind: "DType | type[Struct]", length: int | None) -> None:
        self.name, self.offset, self.kind, self.length = name, offset, kind, length
        self.item_size = kind._layout.itemsize if isinstance(kind, type) else kind.itemsize
        self.end = offset + self.item_size * (length or 1)
        self.integer_code = kind.char if isinstance(kind, np.dtype) and kind.kind in "iu" else None

    def __get__(self, instance: "Struct | None", owner: type | None = None) -> Any:
        if instance is None:
            return self
        data = bytes(instance)
        items: Sequence[Any]
        if self.integer_code:
            items = struct.unpack_from(f"{self.length or 1}{self.integer_code}", data, self.offset)
        elif isinstance(self.kind, type):
            starts = range(self.offset, self.end, self.item_size)
            items = [self.kind.from_bytes(data[start : start + self.item_size]) for start in starts]
        else:
            items = np.frombuffer(data, self.kind, self.length or 1, self.offset).tolist()
        return items[0] if self.length is None else tuple(items)

    def write(self, data: bytearray, value: Any) -> None:
        """Stores `value`. A short array leaves the remaining slots as they are."""
        items = (value,) if self.length is None else checked_sequence(value, self.name)
        if len(items) > (self.length or 1):
            raise TilingError(f"{self.name} holds {self.length} items; got {len(items)}", self.name)
        packed = self._pack(items)
        data[self.offset : self.offset + len(packed)] = packed

    def _pack(self, items: tuple[Any, ...]) -> bytes:
        if self.integer_code:
            try:
                return struct.pack(f"{len(items)}{self.integer_code}", *items)
            except (struct.error, TypeError, OverflowError):
                pass  # the slow way below says which item is wrong
        return b"".join(map(self._pack_item, items))

    def _pack_item(self, item: Any) -> bytes:
        if isinstance(self.kind, type):
            if isinstance(item, Mapping):
                item = self.kind(**item)
            if not isinstance(item, self.kind):
                raise wrong_type(self.name, f"a {self.kind.__name__}", item)
            return bytes(item)
        if self.kind in FLOATS:
            return self._pack_float(item, self.kind)
        if self.kind.kind == "b":
            return bytes([checked_flag(item, self.name)])
        limits = np.iinfo(self.kind)
        return np.array(checked_int(item, self.name, limits.min, limits.max), self.kind).tobytes()

    def _pack_float(self, item: Any, dtype: DType) -> bytes:
        if not isinstance(item, numbers.Real) and type(item) is not BFLOAT16.type:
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


class Struct(Blob):
    """The interface of every tiling struct. As in a C initialiser, what is left out keeps its default."""

    __slots__ = ()
    _layout: ClassVar[DType]
    _fields: ClassVar[dict[str, Field]]
    _defaults: ClassVar[bytes]

    def __init_subclass__(
        cls,
        layout: DType | None = None,
        nested: Mapping[str, type["Struct"]] = {},
        defaults: Mapping[str, Any] = {},
    ) -> None:
        if layout is None:  # a user's subclass, which adds methods to a finished struct
            return
        cls._layout, cls._fields = layout, {}
        for name, (member, offset, *_) in (layout.fields or {}).items():
            length = member.shape[0] if member.shape else None
            cls._fields[name] = Field(name, offset, nested.get(name, member.base), length)
            setattr(cls, name, cls._fields[name])
        cls._defaults = cls._patch(bytes(layout.itemsize), defaults)

    def __new__(cls: type[AnyStruct], /, **fields: Any) -> AnyStruct:
        return Blob.__new__(cls, cls._patch(cls._defaults, fields))

    @classmethod
    def _patch(cls, original: bytes, changes: Mapping[str, Any], clear: bool = False) -> bytes:
        data = bytearray(original)
        for name, value in changes.items():
            field = cls._fields.get(name)
            if field is None:
                hint = suggestion(name, cls._fields)
                raise TilingError(f"{cls.__name__} has no field {reprlib.repr(name)}; {hint}", name)
            if clear:
                data[field.offset : field.end] = cls._defaults[field.offset : field.end]
            field.write(data, value)
        return bytes(data)

    @classmethod
    def from_bytes(cls: type[AnyStruct], data: Any, /) -> AnyStruct:
        """The struct with exactly these bytes, whatever they say; `check` judges them.

        >>> cannops.tiling.SparseBincountTilingData.from_bytes(np.int64([4, 1, 1]).tobytes())
        SparseBincountTilingData(num_values=4, indices_col_num=1, dense_shape_num=1)
        """
        try:
            view = memoryview(data)
        except TypeError:
            raise wrong_type("data", "bytes (parse reads text)", data) from None
        if view.nbytes != cls._layout.itemsize:
            raise TilingError(f"{cls.__name__} takes {cls._layout.itemsize} bytes; got {view.nbytes}")
        return Blob.__new__(cls, view.tobytes())

    @classmethod
    def parse(
        cls: type[AnyStruct], blob: str | bytes, /, form: str | None = None, *, offset: int | None = None
    ) -> AnyStruct:
        """Reads a blob as a file, test or log has it: raw, hex, words, words32, log or log32.

        The form is recognised, and is asked for only where two forms fit and give different bytes.
        With `offset`, the struct starts at that byte of a longer dump, such as a launch's arguments.

        >>> Tiling = cannops.tiling.SparseBincountTilingData
        >>> Tiling.parse("16 2 2 ") == Tiling.parse("0x10, 0x2, 0x2,")
        True
        """
        return cls.from_bytes(read_blob(blob, cls.__name__, cls._layout, form, offset))

    def replace(self: AnyStruct, /, **changes: Any) -> AnyStruct:
        """A copy with some fields changed.

        >>> cannops.tiling.EleWiseParam(block_num=4).replace(block_num=8).block_num
        8
        """
        return self.from_bytes(self._patch(bytes(self), changes, clear=True))

    def to_dict(self) -> dict[str, Any]:
        """The fields in order, as plain Python values.

        >>> cannops.tiling.SparseBincountTilingData(num_values=4).to_dict()
        {'num_values': 4, 'indices_col_num': 0, 'dense_shape_num': 0}
        """
        return {name: _plain(getattr(self, name)) for name in self._fields}

    def diff(self: AnyStruct, other: AnyStruct, /) -> dict[str, tuple[Any, Any]]:
        """Each scalar that differs, as `{path: (this value, other value)}`. Padding is not compared.

        >>> ours = cannops.tiling.GcdTilingData(rank=2, output_dims=[2, 3])
        >>> ours.diff(ours.replace(output_dims=[2, 4]))
        {'output_dims[1]': (3, 4)}
        """
        if type(other) is not type(self):
            raise wrong_type("other", f"a {type(self).__name__}", other)
        pairs = zip(_scalars(self, ""), _scalars(other, ""), strict=True)
        # Comparing reprs makes NaN equal to NaN and tells the two zeros apart.
        return {path: (ours, theirs) for (path, ours), (_, theirs) in pairs if repr(ours) != repr(theirs)}

    def check(self) -> None:
        """Raises a TilingError if the fields contradict each other.

        >>> cannops.tiling.SparseBincountTilingData.parse("4 2 2").check()
        """
        for problem in self._problems():
            raise problem

    def _problems(self) -> Iterator[TilingError]:
        """Every failed check. A user's struct has no rules but those of the structs inside it."""
        for field in self._fields.values():
            if isinstance(field.kind, type):
                value = getattr(self, field.name)
                for item in value if field.length else (value,):
                    yield from item._problems()

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def __eq__(self, other: object) -> bool:
        return bytes(self) == bytes(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(bytes(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (bytes(self),)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__name__}({fields})"


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.to_dict() if isinstance(value, Struct) else value


def _scalars(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Struct):
        for name in value._fields:
            yield from _scalars(getattr(value, name), f"{path}.{name}" if path else name)
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _scalars(item, f"{path}[{index}]")
    else:
        yield path, value


def define_struct(name: str, /, **fields: Any) -> type[Any]:
    """A struct class for your own kernel's tiling, laid out and padded as C does it.

    Each field is a dtype, another struct class, or a pair of either and an array length.

    >>> Tiling = cannops.tiling.define_struct("Tiling", rows="uint16", dims=("uint32", 2))
    >>> bytes(Tiling(rows=7, dims=[1, 2])).hex(" ", 4)
    '07000000 01000000 02000000'
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise wrong_type("name", "an identifier", name)
    if not fields:
        raise TilingError(f"{name} needs at least one field")
    members, nested, defaults = [], {}, {}
    for field, spec in fields.items():
        if not field.isidentifier() or keyword.iskeyword(field) or field[0] == "_" or hasattr(Struct, field):
            raise TilingError(f"{field!r} cannot name a field: it is reserved, or not an identifier", field)
        shape: tuple[int, ...] = ()
        if isinstance(spec, tuple) and len(spec) == 2:
            spec, shape = spec[0], (checked_int(spec[1], field, 1, MAX_FILE_BYTES),)
        if isinstance(spec, type) and issubclass(spec, Struct):
            nested[field], member = spec, spec._layout
        else:
            member = checked_dtype(spec, field, SCALARS)
        if member.itemsize * max(shape, default=1) > MAX_FILE_BYTES:
            raise TilingError(f"{field} is larger than 1 MiB, far more than a kernel can be given", field)
        if field in nested:
            defaults[field] = [spec()] * shape[0] if shape else spec()
        members.append((field, member, shape))
    # Naming the caller's module, as namedtuple does, lets instances be pickled.
    namespace = {"__slots__": (), "__module__": sys._getframe(1).f_globals.get("__name__", __name__)}
    layout = np.dtype(members, align=True)
    return type(name, (Struct,), namespace, layout=layout, nested=nested, defaults=defaults)
