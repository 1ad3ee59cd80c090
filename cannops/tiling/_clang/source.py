"""The text of a file as libclang was given it, for the checks that its syntax tree cannot serve."""

import functools
import re
from typing import NamedTuple

_COMMENT_OR_LITERAL = re.compile(
    r"""
      (?P<kept> \#[ \t]*include[ \t]*["<][^\n">]*[">] | _Pragma\s*\(\s*"[^\n"]*" | __has_include\s*\([^\n)]*\) )
    | //(?:\\\r?\n|[^\n])* | /\*.*?(?:\*/|\Z)
    | R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
    | "(?:\\.|[^"\\\n])*"? | '(?<!\w')(?:\\.|[^'\\\n]){1,10}'
    """,
    re.VERBOSE | re.DOTALL,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:\\\r?\n|[^\n])*)", re.MULTILINE)
_IDENTIFIER = re.compile(r"(?<![\w$])[A-Za-z_$][\w$]*")


def identifiers(text: str) -> list[str]:
    return _IDENTIFIER.findall(text)


class Directive(NamedTuple):
    """A preprocessor line, such as `#define N 8`: its name is "define" and its rest is "N 8"."""

    start: int
    end: int
    name: str
    rest: str


class Source:
    """A file, decoded as Latin-1 so that each of libclang's byte offsets is an index."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data

    @functools.cached_property
    def text(self) -> str:
        """The text with spaces in place of comments and literals."""
        # Those bytes are a byte order mark.
        text = self.data.decode("latin-1").replace("\xef\xbb\xbf", "   ", 1)
        text = re.sub(r"\r(?!\n)", "\n", text)
        return _COMMENT_OR_LITERAL.sub(lambda match: match["kept"] or " " * len(match[0]), text)

    @functools.cached_property
    def directives(self) -> list[Directive]:
        return [
            Directive(match.start(), match.end(), match[1], match[2].strip())
            for match in _DIRECTIVE.finditer(self.text)
        ]

    @functools.cached_property
    def code(self) -> str:
        """`text` with each directive blanked too, but for a # at its end."""
        return _DIRECTIVE.sub(lambda match: "#".rjust(len(match[0])), self.text)

    def place(self, offset: int) -> str:
        """Returns the file and line of `offset`, as compilers write them."""
        line = self.data.count(b"\n", 0, offset) + 1
        return f"{self.path}:{line}"
