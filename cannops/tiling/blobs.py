"""Reads a tiling blob from the forms in which people meet one."""

import json
import re
import reprlib
from collections.abc import Callable
from functools import partial

from cannops.tiling.arguments import TilingError, checked_int, suggestion, wrong_type
from cannops.tiling.files import check_file_size

# A launch pads the tiling with zeros to a multiple of this, and a log shows that padding.
LAUNCH_PADDING = 32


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


def _plausible_forms(blob: str | bytes, text: str | None) -> list[str]:
    """The forms worth trying, the likeliest first."""
    forms = []
    if text is not None:
        forms += ["log", "log32", "hex"] if "0x" in text else ["words", "words32", "hex"]
        if "," in text and "0x" not in text:
            forms += ["log", "log32"]
    return [*forms, "raw"] if isinstance(blob, bytes) or not forms else forms


def _extract(data: bytes, size: int, offset: int | None) -> bytes | None:
    if offset is not None:
        return data[offset : offset + size] if len(data) >= offset + size else None
    padded = size <= len(data) <= size + -size % LAUNCH_PADDING and not any(data[size:])
    return data[:size] if padded else None


def read_blob(blob: str | bytes, struct: str, size: int, form: str | None, offset: int | None) -> bytes:
    """The `size` bytes of a `struct` that `blob` holds, in `form` or else in the only form that fits."""
    offset = None if offset is None else checked_int(offset, "offset")
    if isinstance(blob, bytearray | memoryview):
        blob = bytes(blob)
    if not isinstance(blob, str | bytes):
        raise wrong_type("blob", "text or bytes", blob)
    if form is not None and form not in FORMS:
        raise TilingError(f"unknown format {reprlib.repr(form)}; {suggestion(str(form), FORMS)}", "format")
    check_file_size(len(blob), "the blob")
    text = _as_text(blob)
    if text == "":
        raise TilingError(f"the blob is empty; {struct} takes {size} bytes")

    readings: dict[bytes, str] = {}
    wrong_sizes, wrong_syntax = [], []
    for each in [form] if form else _plausible_forms(blob, text):
        try:
            data = _decode(blob, text, each)
        except TilingError as error:
            wrong_syntax.append(f"as {each}, {error}")
            continue
        if reading := _extract(data, size, offset):
            readings.setdefault(reading, each)
        elif each != "raw" or form or text is None:
            wrong_sizes.append(f"as {each} the blob has {len(data)}")

    # Text of a struct's length is rare, and a struct that is all text is rarer: without another
    # reading it is a damaged text, whose character codes must not pass for fields.
    if not form and text is not None and text.isascii() and (len(readings) == 1 or offset is not None):
        readings = {reading: each for reading, each in readings.items() if each != "raw"}
    if len(readings) > 1:
        raise TilingError(f"the blob could be {' or '.join(readings.values())}; give its format", "format")
    if readings:
        return next(iter(readings))
    if wrong_sizes:
        place = f" from byte {offset}" if offset else ""
        raise TilingError(f"{struct} takes {size} bytes{place}, but {', '.join(wrong_sizes)}")
    raise TilingError(f"the blob is not a {struct}: {wrong_syntax[0]}")
