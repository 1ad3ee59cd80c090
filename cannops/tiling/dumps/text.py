"""Lines of a file, stream or string, read in bounded memory."""

import codecs
import contextlib
import io
import json
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, TypeAlias

from cannops._base.errors import TilingError, wrong_type
from cannops._base.files import MAX_FILE_BYTES

# A str is the text itself, and never a file's name.
Source: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO

# DumpTensor prints a whole row on one line, from a buffer of 1 MiB.
MAX_LINE = 1 << 24

_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1a\ufffd]")
_MOST_STRAY_SHARE = 0.2
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")


def without_colours(text: str) -> str:
    """Returns the text without the escape codes that `grep --color` and terminals leave in it."""
    return _COLOUR.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Returns the text with everything but printable ASCII escaped, so that it cannot drive a terminal."""
    return text.encode("unicode_escape").decode()


class Text:
    """An open source. `head` is all of it if it is small enough to be a blob, and else a little more."""

    def __init__(self, source: str | BinaryIO) -> None:
        self._source = source
        wanted = MAX_FILE_BYTES + 1
        self.head: str | bytes = source[:wanted] if isinstance(source, str) else source.read(wanted)
        if not isinstance(source, str) and not isinstance(self.head, bytes):
            raise wrong_type("source", "a file opened in binary mode", source)

    def is_binary(self) -> bool:
        """Returns whether much of the head is not text. A log may well hold some stray bytes."""
        sample = next(self._pieces(), "")
        return len(_NOT_TEXT.findall(sample)) > _MOST_STRAY_SHARE * len(sample)

    def _pieces(self) -> Iterator[str]:
        source = self._source
        if isinstance(source, str):
            return (source[at : at + MAX_FILE_BYTES] for at in range(0, len(source), MAX_FILE_BYTES))
        assert isinstance(self.head, bytes)
        return codecs.iterdecode(self._blocks(self.head, source), json.detect_encoding(self.head), "replace")

    @staticmethod
    def _blocks(head: bytes, rest: BinaryIO) -> Iterator[bytes]:
        yield head
        yield from iter(partial(rest.read, MAX_FILE_BYTES), b"")

    def lines(self) -> Iterator[str]:
        """Yields each line; call this only once. All end in a line feed, except a last one that had no end."""
        unfinished = ""
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        for piece in self._pieces():
            *lines, unfinished = (unfinished + newlines.decode(piece)).split("\n")
            yield from (without_colours(line) + "\n" for line in lines)
            if len(unfinished) > MAX_LINE:
                raise TilingError(f"it has a line of more than {MAX_LINE >> 20} MiB, which no log has")
        yield without_colours(unfinished + newlines.decode("", final=True))


@contextlib.contextmanager
def open_text(source: Source) -> Iterator[Text]:
    """Opens a source for one reading. A stream that the caller opened stays open."""
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            yield Text(file)
    elif isinstance(source, bytes | bytearray | memoryview):
        yield Text(io.BytesIO(bytes(source)))
    elif isinstance(source, str) or hasattr(source, "read"):
        yield Text(source)
    else:
        raise wrong_type("blob", "text or bytes, a path or a binary file", source)
