"""Reads a tiling blob from the forms in which people meet one."""

import json
import re
import reprlib
from collections.abc import Callable
from functools import partial

from cannops._base.dtypes import DType
from cannops._base.errors import TilingError, suggestion, wrong_type
from cannops._base.files import check_file_size
from cannops.tiling.arguments import checked_int

# A blob may be padded with zeros: to whole words when it is printed, and to 32 bytes in a launch.
PADDING_UNITS = (1, 4, 8, 32)


def _from_hex(tokens: list[str]) -> bytes:
    for token in tokens:
        # With 0x, a few digits are a number and not bytes in memory order; only a lone byte is both.
        if not re.fullmatch(r"[0-9a-f]+|0x[0-9a-f]{2}|0x[0-9a-f]{17,}", token):
            raise TilingError(f"{reprlib.repr(token)} is not hex")
    digits = "".join(token.removeprefix("0x") for token in tokens)
    if len(digits) % 2:
        raise TilingError(f"it has an odd number of hex digits, {len(digits)}")
    return bytes.fromhex(digits)


def _from_words(tokens: list[str], base: int, width: int) -> bytes:
    # Nothing prints decimal words with leading zeros, so such a token is hex.
    pattern = r"[-+]?(0|[1-9][0-9]{0,19})" if base == 10 else r"(0x)?[0-9a-f]{1,16}"
    bits = 8 * width
    for token in tokens:
        if not re.fullmatch(pattern, token) or not -(1 << (bits - 1)) <= int(token, base) < 1 << bits:
            notation = "decimal" if base == 10 else "hex"
            raise TilingError(f"{reprlib.repr(token)} is not a {bits}-bit {notation} word")
    return b"".join((int(token, base) % (1 << bits)).to_bytes(width, "little") for token in tokens)


_TEXT_FORMS: dict[str, Callable[[list[str]], bytes]] = {
    "words": partial(_from_words, base=10, width=8),
    "words32": partial(_from_words, base=10, width=4),
    "hex": _from_hex,
    "log": partial(_from_words, base=16, width=8),
    "log32": partial(_from_words, base=16, width=4),
}
FORMS = ("raw", *_TEXT_FORMS)


def _as_text(blob: str | bytes) -> str | None:
    """The blob in lower case without a byte order mark, or None if it is binary."""
    if isinstance(blob, bytes):
        try:
            blob = blob.decode(json.detect_encoding(blob))
        except UnicodeDecodeError:
            return None
    # The runtime's log heads each line of words with "... [AIC_INFO] args(0 to 19) after execute:".
    lines = (line.rpartition(" execute:")[2] for line in blob.removeprefix("\ufeff").lower().splitlines())
    text = " ".join(" ".join(lines).split())
    return text if text.isprintable() else None


def _decode(blob: str | bytes, text: str | None, form: str) -> bytes:
    if form == "raw":
        if isinstance(blob, str):
            raise TilingError("it is text")
        return blob
    if text is None:
        raise TilingError("it is not text")
    return _TEXT_FORMS[form](re.findall(r"[^ ,]+", text.strip("\"'[]{}();. ")))


def _plausible_forms(blob: str | bytes, text: str | None, layout: DType) -> list[str]:
    if text is None:
        return ["raw"]
    forms = [] if "0x" in text else ["words"]
    if "0x" in text or "," in text:
        forms.append("log")
    # A struct with 64-bit fields is not printed in halves, and too many whole words must not pass for that.
    if layout.alignment < 8:
        forms += [f"{form}32" for form in forms]
    return [*forms, "hex", "raw"] if isinstance(blob, bytes) else [*forms, "hex"]


def _extract(data: bytes, size: int, offset: int | None) -> bytes:
    if offset is not None:
        if len(data) >= offset + size:
            return data[offset : offset + size]
    elif any(len(data) == size + -size % unit for unit in PADDING_UNITS) and not any(data[size:]):
        return data[:size]
    raise TilingError(f"it has {len(data)} bytes")


def read_blob(blob: str | bytes, struct: str, layout: DType, form: str | None, offset: int | None) -> bytes:
    """The bytes of the `struct` that `blob` holds, in `form` or else in the only form that fits."""
    if isinstance(blob, bytearray | memoryview):
        blob = bytes(blob)
    if not isinstance(blob, str | bytes):
        raise wrong_type("blob", "text or bytes", blob)
    if form is not None and form not in FORMS:
        raise TilingError(f"unknown format {reprlib.repr(form)}; {suggestion(str(form), FORMS)}", "format")
    offset = None if offset is None else checked_int(offset, "offset")
    check_file_size(len(blob), "the blob")
    wanted = f"{struct} takes {layout.itemsize} bytes" + (f" from byte {offset}" if offset else "")
    text = _as_text(blob)
    if text == "" and form != "raw":
        raise TilingError(f"{wanted}, and the blob is empty")

    readings: dict[bytes, str] = {}
    objections = []
    for each in [form] if form else _plausible_forms(blob, text, layout):
        # Raw bytes that are all ASCII text are no more than a rival to another reading: alone, they are a
        # damaged text, whose character codes must not pass for fields.
        if each == "raw" and not form and text and text.isascii() and (not readings or offset is not None):
            continue
        try:
            readings.setdefault(_extract(_decode(blob, text, each), layout.itemsize, offset), each)
        except TilingError as error:
            objections.append(f"as {each}, {error}")
    if len(readings) > 1:
        raise TilingError(f"the blob could be {' or '.join(readings.values())}; give its format", "format")
    if not readings:
        raise TilingError(f"{wanted}, and the blob does not fit: {'; '.join(objections)}")
    return next(iter(readings))
