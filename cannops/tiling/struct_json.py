"""A struct's layout and values as plain JSON, and back. What is read is checked, and nothing is executed.

A layout is a list of structs, each after those that it holds, so the last is the one described:

    [{"name": "Tiling", "size": 16, "alignment": 8, "fields": [
        {"name": "mode", "offset": 0, "type": "uint8", "enum": {"name": "Mode", "values": {"FAST": 1}}},
        {"name": "scales", "offset": 4, "type": "float32", "shape": [3], "default": [1.0, 1.0, 1.0]}]}]

A field that holds a struct has that struct's index as its type. `"required": true` marks an unknown default.
"""

import copyreg
import enum
import functools
import json
import math
import re
import reprlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cannops._base.dtypes import FLOATS, SCALARS, DType, as_dtype
from cannops._base.errors import TilingError, wrong_type
from cannops._base.files import MAX_FILE_BYTES, checked_object
from cannops.tiling.arguments import checked_flag, checked_int, checked_shape
from cannops.tiling.fields import Field, Kind, complexity
from cannops.tiling.rows import Gaps, touches
from cannops.tiling.structs import Struct, StructType
from cannops.tiling.vendor_structs import EleWiseParam, GcdTilingData, SparseBincountTilingData

MAX_STRUCTS = 256  # One layout may describe this many.
MAX_NESTING = 32
MAX_NAME_LENGTH = 1000

_FIELD_OPTIONS: dict[str, Any] = {"shape": [], "enum": None, "default": None, "required": False}
_BUILT_IN = {struct.__name__: struct for struct in (EleWiseParam, GcdTilingData, SparseBincountTilingData)}


def layout_to_json(struct: type[Struct]) -> list[dict[str, Any]]:
    """Returns all that is needed to make `struct` again, except its methods."""
    described: dict[type[Struct], dict[str, Any]] = {}

    def index_of(cls: type[Struct]) -> int:
        if cls not in described:
            fields = [describe(field, cls) for field in cls._fields.values()]
            size, alignment = cls._layout.itemsize, cls._alignment
            described[cls] = {"name": cls.__name__, "size": size, "alignment": alignment, "fields": fields}
        return list(described).index(cls)

    def describe(field: Field, owner: type[Struct]) -> dict[str, Any]:
        kind = field.kind
        entry: dict[str, Any] = {"name": field.name, "offset": field.offset}
        entry["type"] = index_of(kind) if isinstance(kind, type) else kind.name
        if field.shape:
            entry["shape"] = list(field.shape)
        if field.enumeration:
            values = {name: member.value for name, member in field.enumeration.__members__.items()}
            entry["enum"] = {"name": field.enumeration.__name__, "values": values}
        blank = kind._defaults if isinstance(kind, type) else bytes(kind.itemsize)
        needs_default = isinstance(kind, type) and bool(kind._required)
        if field.name in owner._required:
            entry["required"] = True
        elif needs_default or owner._defaults[field.offset : field.end] != blank * field.count:
            entry["default"] = _value_to_json(field, owner._defaults, (), field.offset, field.shape)
        return entry

    index_of(struct)
    return list(described.values())


def layout_from_json(layout: Any) -> type[Struct]:
    """Returns the struct class that `layout` describes. Its instances equal those of the class that it came from."""
    if not isinstance(layout, list) or not 1 <= len(layout) <= MAX_STRUCTS:
        raise wrong_type("layout", f"a list of 1 to {MAX_STRUCTS} structs", layout)
    structs: list[type[Struct]] = []
    for entry in layout:
        structs.append(struct_from_json(entry, structs))
    return structs[-1]


def struct_from_json(entry: Any, earlier: Sequence[type[Struct]]) -> type[Struct]:
    entry = checked_object(entry, "a struct of the layout", ("name", "size", "alignment", "fields"))
    name = _checked_name(entry["name"], r"[\w$][\w$:<>, +-]*")
    size = checked_int(entry["size"], f"the size of {name}", 0, MAX_FILE_BYTES)
    alignment = checked_int(entry["alignment"], f"the alignment of {name}", 1, MAX_FILE_BYTES)
    if alignment & (alignment - 1) or size % alignment:
        raise TilingError(
            f"the alignment of {name} must be a power of two that divides {size}; got {alignment}"
        )
    if not isinstance(entry["fields"], list):
        raise wrong_type(f"the fields of {name}", "a list", entry["fields"])

    fields: dict[str, Field] = {}
    defaults, required, end = {}, [], 0
    for member in entry["fields"]:
        member = {**_FIELD_OPTIONS, **member} if isinstance(member, dict) else member
        checked_object(member, f"a field of {name}", ("name", "offset", "type", *_FIELD_OPTIONS))
        field = _field_from_json(member, earlier)
        if field.name in fields:
            raise TilingError(f"{name} has two fields named {field.name}", field.name)
        if field.offset < end or field.end > size:
            taken = f"{field.name} takes bytes {field.offset} to {field.end}"
            raise TilingError(f"{taken}, but only {end} to {size} are free", field.name)
        fields[field.name], end = field, field.end
        if member["default"] is not None:
            defaults[field.name] = member["default"]
        if checked_flag(member["required"], f"{field.name}.required"):
            required.append(field.name)

    # Empty structs and arrays take no bytes, so the size alone does not bound the work of reading one.
    depth, parts = complexity(list(fields.values()))
    if depth > MAX_NESTING or parts > 2 * MAX_FILE_BYTES:
        raise TilingError(
            f"{name} nests more than {MAX_NESTING} structs and axes, or has over 2 million parts"
        )
    struct: type[Struct] = type(
        name,
        (Struct,),
        {"__slots__": (), "__module__": "cannops.tiling"},
        fields=list(fields.values()),
        size=size,
        alignment=alignment,
        defaults={key: value_from_json(fields[key], value) for key, value in defaults.items()},
        required=required,
    )
    # A built-in struct has checks, which a layout cannot carry.
    built_in = _BUILT_IN.get(name)
    return built_in if built_in and layout_to_json(built_in) == [entry] else struct


def _field_from_json(member: Mapping[str, Any], earlier: Sequence[type[Struct]]) -> Field:
    name, code = _checked_name(member["name"]), member["type"]
    kind: Kind
    if isinstance(code, str) and code in SCALARS.names:
        kind = as_dtype(code, name, SCALARS)
    elif type(code) is int and 0 <= code < len(earlier):
        kind = earlier[code]
    else:
        wanted = f"one of {', '.join(SCALARS.names)}, or the index of an earlier struct"
        raise wrong_type(f"{name}.type", wanted, code)
    offset = checked_int(member["offset"], f"{name}.offset")
    enumeration = None if member["enum"] is None else _enum_from_json(member["enum"], name)
    field = Field(name, offset, kind, checked_shape(member["shape"], f"{name}.shape"), enumeration)
    if enumeration and not field.integer_code:
        raise TilingError(f"{name} is not an integer, so it cannot have an enum", name)
    return field


def _enum_from_json(entry: Any, field: str) -> type[enum.IntEnum]:
    entry = checked_object(entry, f"{field}.enum", ("name", "values"))
    if not isinstance(entry["values"], dict):
        raise wrong_type(f"{field}.enum.values", "an object", entry["values"])
    members = [
        (_checked_name(name), checked_int(value, name, -(2**63), 2**64 - 1))
        for name, value in entry["values"].items()
    ]
    return _enumeration(_checked_name(entry["name"]), tuple(members))


@functools.lru_cache(maxsize=256)
def _enumeration(name: str, members: tuple[tuple[str, int], ...]) -> type[enum.IntEnum]:
    # Python forbids a few names as enumerators. Such a value is read and written as a number.
    reserved = re.compile(rf"mro|_.*_|_{re.escape(name)}__.*")
    allowed = [(key, value) for key, value in members if not reserved.fullmatch(key)]
    return enum.IntEnum(name, allowed)  # type: ignore[return-value]


def _checked_name(name: Any, pattern: str = r"[\w$]+") -> str:
    """Returns a name that is safe to print."""
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH or not re.fullmatch(pattern, name):
        raise wrong_type("a name in the layout", "an identifier", name)
    return name


@functools.lru_cache(maxsize=64)
def unpickle_class(layout: str) -> type[Struct]:
    """Returns the class of a pickled layout. Stored pickles call this function by its name."""
    return layout_from_json(json.loads(layout))


def _pickle_class(struct: Any) -> Any:
    """A class is pickled by its name if a module holds it, and otherwise as its layout."""
    found: Any = sys.modules.get(struct.__module__)
    for name in struct.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is struct:
        return struct.__qualname__
    return unpickle_class, (json.dumps(layout_to_json(struct), separators=(",", ":")),)


copyreg.pickle(StructType, _pickle_class)


def values_to_json(struct: type[Struct], data: bytes, gaps: Gaps = (), base: int = 0) -> dict[str, Any]:
    """Returns the fields of the struct at byte `base`, as `to_dict` gives them, less those that lie wholly in `gaps`.

    An array has null for each missing item. JSON has no number for "inf", "-inf" and "nan", so they are strings,
    and a NaN with bits of its own is written as "nan:0xffffffff".
    """
    values = {
        name: _value_to_json(field, data, gaps, base + field.offset, field.shape)
        for name, field in struct._fields.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def _value_to_json(field: Field, data: bytes, gaps: Gaps, start: int, shape: tuple[int, ...]) -> Any:
    """Returns the value of `shape` at `start`, or None if all of it is missing."""
    stride = field.dtype.itemsize * math.prod(shape[1:])
    if shape:
        starts = (start + index * stride for index in range(shape[0]))
        items = [_value_to_json(field, data, gaps, each, shape[1:]) for each in starts]
        return None if items and all(item is None for item in items) else items
    if isinstance(field.kind, type):
        return values_to_json(field.kind, data, gaps, start) or (None if field.kind._fields else {})
    if touches(gaps, start, start + stride):
        return None
    [value] = field.items(data, start, 1)
    if field.dtype in FLOATS and math.isnan(value):
        bits = data[start : start + stride]
        is_default_nan = bits == np.array(math.nan).astype(field.dtype).tobytes()
        return "nan" if is_default_nan else f"nan:0x{bits[::-1].hex()}"
    return scalar_to_json(value)


def scalar_to_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value.value if isinstance(value, enum.IntEnum) else value


def values_from_json(struct: type[Struct], values: Any) -> Struct:
    """Returns the struct with the fields that `values_to_json` wrote. One that is left out keeps its default."""
    return struct(**fields_from_json(struct, values))


def fields_from_json(struct: type[Struct], values: Any) -> dict[str, Any]:
    """Returns the keywords with which `struct` takes `values`."""
    if not isinstance(values, dict):
        raise wrong_type(struct.__name__, "an object of fields", values)
    return {name: value_from_json(struct._field(name), value) for name, value in values.items()}


def value_from_json(field: Field, value: Any, axis: int = 0) -> Any:
    """Returns `value` as the field takes it. What has the wrong form is passed on, for the field to refuse."""
    if axis < len(field.shape):
        if not isinstance(value, list):
            return value
        return [value_from_json(field, item, axis + 1) for item in value]
    if isinstance(field.kind, type):
        return values_from_json(field.kind, value) if isinstance(value, dict) else value
    if isinstance(value, str) and field.kind in FLOATS:
        return _special_float(value, field.name, field.kind)
    return value


def _special_float(text: str, name: str, dtype: DType) -> Any:
    if text in ("inf", "-inf", "nan"):
        return float(text)
    if re.fullmatch(rf"nan:0x[0-9a-f]{{{2 * dtype.itemsize}}}", text):
        return np.frombuffer(bytes.fromhex(text.removeprefix("nan:0x"))[::-1], dtype)[0]
    raise TilingError(f"{name} must be a number, inf, -inf or nan; got {reprlib.repr(text)}", name)
