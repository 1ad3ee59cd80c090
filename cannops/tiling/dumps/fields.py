"""Reads a struct that was printed by name: its repr, its dict, or a line for each field. Nothing is executed."""

import ast
import re
import reprlib
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cannops._base.errors import TilingError

if TYPE_CHECKING:
    from cannops.tiling.structs import Struct

_REPR = re.compile(r"\w+\(\s*\w+=|\{\s*['\"]\w+['\"]:")
_BYTES = re.compile(r"(?:bytearray\()?b['\"]")
_ASSIGNMENT = re.compile(r"(?<!\w)(\w+) = (-?(?:0|[1-9][0-9]{0,19}|0x[0-9a-f]{1,16}))(?![^\s,;}])", re.ASCII)
_CONSTANTS = {"nan": float("nan"), "inf": float("inf"), "true": True, "false": False}


def read_bytes_repr(text: str) -> bytes | None:
    r"""Returns the bytes of b'\x04\x00' or of a bytearray's repr, or None if the text is neither."""
    text = text.strip()
    if not _BYTES.match(text):
        return None
    value = _value_of_text(text[len("bytearray") :] if text.startswith("bytearray") else text)
    if not isinstance(value, bytes):
        raise TilingError("it has more in it than a bytes literal")
    return value


def read_fields(text: str, struct: "type[Struct]") -> bytes | None:
    """Returns the bytes of the struct whose every field the text gives, or None if it gives none by name."""
    if _REPR.match(text.strip()):
        # A field may be called lambda, so each name gets an underscore, which no Python keyword has.
        fields = _value_of_text(text.strip().replace("=", "_="))
        if not isinstance(fields, dict) or not all(isinstance(name, str) for name in fields):
            raise TilingError("it is not the repr of a struct or of its dict")
        return bytes(_built(struct, fields))

    # A kernel prints blockNum where the struct has block_num.
    names = {_without_case_style(name): name for name in struct._layout.names or ()}
    matches = [match for match in _ASSIGNMENT.finditer(text) if _without_case_style(match[1]) in names]
    if not matches or "};" in text:
        return None
    fields = {}
    for match in matches:
        name, value = names[_without_case_style(match[1])], int(match[2], 0)
        if fields.setdefault(name, value) != value:
            raise TilingError(f"it gives {name} as {fields[name]} and as {value}; keep one print", name)
    tiling = _built(struct, fields)
    if match.end() == len(text) and not _cannot_be_cut(struct, fields, name):
        raise TilingError(f"the value of {name} may be cut short; if it is whole, end its line", name)
    return bytes(tiling)


def _without_case_style(name: str) -> str:
    return name.replace("_", "").lower()


def _built(struct: "type[Struct]", fields: Mapping[str, Any]) -> "Struct":
    tiling = struct(**fields)
    if lacking := [name for name in struct._layout.names or () if name not in fields]:
        raise TilingError(f"it lacks the fields {reprlib.repr(lacking)}", lacking[0])
    return tiling


def _cannot_be_cut(struct: "type[Struct]", fields: dict[str, Any], name: str) -> bool:
    """Returns whether the struct's checks pass with this field's value, and fail with one more digit."""

    def passes(value: int) -> bool:
        try:
            struct(**fields | {name: value}).check()
        except TilingError:
            return False
        return True

    return passes(fields[name]) and not any(passes(10 * fields[name] + digit) for digit in range(10))


def _value_of_text(text: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # An unknown escape is only a warning.
            return _value_of(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise TilingError("it starts as a Python repr, but is cut short or damaged") from None


def _value_of(node: ast.expr | None) -> Any:
    """Evaluates a literal. A call with keywords, which is how a nested struct prints itself, becomes a dict."""
    match node:
        case ast.Call(args=[], keywords=keywords):
            return {str(keyword.arg)[:-1]: _value_of(keyword.value) for keyword in keywords}
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value_of, keys), map(_value_of, values), strict=True))
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return list(map(_value_of, items))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value_of(operand)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Constant(value=value):
            return value
    raise ValueError(node)
