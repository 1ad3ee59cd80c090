"""Decides whether a declaration, or anything that it rests on, was touched by an error or a doubtful condition.

Dependencies are followed through the names in the text. The syntax tree cannot be trusted with that, as libclang
silently drops an attribute or an enumerator's value that uses a broken constant.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from cannops.tiling._clang.api import METHODS, RECORDS, TEMPLATES, Cursor, is_invalid, kind_of
from cannops.tiling._clang.conditions import Conditions, Doubt
from cannops.tiling._clang.parsing import PRELUDE, Parse, Span
from cannops.tiling._clang.source import identifiers

_FIELD_PREFIX = re.compile(r"^cannops_(scalar|struct)_")
_BODY_START = re.compile(r"[\s\w]*(:[^;{}]*)?\{")
_LIKE_A_MACRO = re.compile(r"__\w+|[A-Z][A-Z0-9_]{2,}")
_HEAP_CONTAINER = re.compile(
    r"'(vector|string|list|(unordered_)?(map|set)|\w+_ptr|function)' in namespace 'std'"
)
_SCOPES = (*RECORDS, *TEMPLATES, "ENUM_DECL")


class _Findings(NamedTuple):
    doubt: Doubt | None
    dependencies: list[Cursor]


def field_name(field: Cursor) -> str:
    """Returns the name that the header gave to `field`, without the prelude's prefix."""
    return _FIELD_PREFIX.sub("", field.spelling)


class Doubts:
    """Judges whole declarations of a namespace: a member shares the fate of its class."""

    def __init__(self, parse: Parse) -> None:
        self.parse, self.conditions = parse, Conditions(parse)
        self._findings: dict[Cursor, _Findings] = {}
        self._by_name: dict[str, list[Cursor]] = {}
        for declaration in parse.declarations:
            enumerators = declaration.get_children() if kind_of(declaration) == "ENUM_DECL" else ()
            for named in (declaration, *enumerators):
                self._by_name.setdefault(named.spelling, []).append(declaration)

    def about(self, declaration: Cursor) -> Doubt | None:
        """Returns the first reason not to trust `declaration`, or None."""
        queue = [_outermost(declaration)]
        seen = set(queue)
        for each in queue:
            if each not in self._findings:
                self._findings[each] = self._examine(each)
            doubt, dependencies = self._findings[each]
            if doubt:
                return doubt if each is queue[0] else doubt._replace(settled=False)
            fresh = [dependency for dependency in dependencies if dependency not in seen]
            seen.update(fresh)
            queue += fresh
        for each in filter(is_invalid, queue):
            return Doubt(self.parse.place(each), f"{each.spelling} is not understood")
        return None

    def _examine(self, declaration: Cursor) -> _Findings:
        span = self.parse.span(declaration)
        if span.source.path == PRELUDE:  # Only the header's rival definition can spoil one of ours.
            problems = self.parse.problems_in(*span)
            return _Findings(Doubt(self.parse.path, problems[0].message) if problems else None, [])
        statement, methods = self._statement(declaration, span), self._methods(declaration)
        included = self._included_within(span)
        doubts = itertools.chain(
            self._doubts_within(span, statement, methods),
            *(self._doubts_within(file, file, []) for file in included),
            self._trailing_macro(declaration, span, statement),
        )
        if doubt := next(doubts, None):
            return _Findings(doubt, [])

        code = span.source.code
        starts = [span.start, *(method.end for method in methods)]
        ends = [*(method.start for method in methods), statement.end]
        pieces = [code[start:end] for start, end in zip(starts, ends, strict=True)]
        pieces += [file.source.code for file in included]
        names = self.conditions.closure(identifiers(" ".join(pieces)))
        for name in names + self.conditions.closure(identifiers(code[statement.start : span.start])):
            if name in self.conditions.macros:
                return _Findings(self.conditions.macros[name], [])
        return _Findings(None, self._declarations_named(names, declaration))

    def _doubts_within(self, span: Span, statement: Span, methods: list[Span]) -> Iterator[Doubt]:
        """Yields the errors, missing files and doubtful conditions of a declaration, outside its `methods`."""
        source = span.source

        def in_a_method(start: int, end: int) -> bool:
            return any(method.start <= start and end <= method.end for method in methods)

        for offset, message in self.parse.problems_in(*statement):
            if in_a_method(offset, offset + 1):
                continue
            if container := _HEAP_CONTAINER.search(message):
                yield Doubt(source.place(offset), f"std::{container[1]} is not plain data", settled=True)
            else:
                yield Doubt(source.place(offset), message)
        for offset, name in self.parse.missing.get(source, []):
            if span.start <= offset < span.end:
                yield Doubt(source.place(offset), f"it includes {name}")
        for start, end, doubt in self.conditions.regions.get(source, []):
            if start < statement.end and span.start < end and not in_a_method(start, end):
                yield doubt

    def _trailing_macro(self, declaration: Cursor, span: Span, statement: Span) -> Iterator[Doubt]:
        """Yields a doubt for `struct S {...} PACKED;`, which libclang takes to declare a variable."""
        code = span.source.code
        if kind_of(declaration) in _SCOPES and "typedef" not in code[statement.start : span.start]:
            for name in identifiers(code[span.end : statement.end])[:1]:
                is_known = name in self.conditions.known or name == "__attribute__"
                if _LIKE_A_MACRO.fullmatch(name) and not is_known:
                    cause = f"{name} looks like a macro, but is not defined; pass it with -D"
                    yield Doubt(span.source.place(span.end), cause)

    def _included_within(self, span: Span) -> list[Span]:
        """Returns the files that are included in the middle of a declaration, as a list of members may be."""
        files: list[Span] = []
        for outer in (queue := [span]):
            for offset, source in self.conditions.entered.get(outer.source, []):
                whole = Span(source, 0, len(source.data))
                if outer.start <= offset < outer.end and whole not in files:
                    files.append(whole)
                    queue.append(whole)
        return files

    def _statement(self, declaration: Cursor, span: Span) -> Span:
        """Returns the span widened to the semicolons around it, to take in what libclang could not parse."""
        code = span.source.code
        if code.startswith("BEGIN_TILING_DATA_DEF", span.start):
            return span._replace(end=span.end - 1)
        start = max(code.rfind(mark, 0, span.start) for mark in ";{}#") + 1
        ends_itself = kind_of(declaration) in ("FUNCTION_DECL", "FUNCTION_TEMPLATE")
        end = span.end if ends_itself else code.find(";", span.end)
        return Span(span.source, start, len(code) if end < 0 else end)

    def _methods(self, record: Cursor) -> list[Span]:
        """Returns the methods of `record` that are defined in place, and cannot be part of a constant."""
        spans = []
        for member in record.get_children() if kind_of(record) in (*RECORDS, *TEMPLATES) else ():
            if kind_of(member) in METHODS:
                source, start, end = self.parse.span(member)
                body = _BODY_START.match(source.code, end)
                if body and "constexpr" not in source.code[start:end] and not member.is_virtual_method():
                    name = identifiers(source.code[start:end].partition("(")[0])[-1:]
                    if name and not _LIKE_A_MACRO.fullmatch(name[0]):
                        spans.append(Span(source, start, _closing_brace(source.code, body.end())))
        return spans

    def _declarations_named(self, names: list[str], user: Cursor) -> list[Cursor]:
        """Returns what `names` may mean within `user`. Where the syntax tree says which namesake is meant, that one."""
        meant: dict[str, list[Cursor]] = {}
        for node in user.walk_preorder():
            kind = kind_of(node)
            if kind in ("TYPE_REF", "DECL_REF_EXPR") and (target := node.referenced) is not None:
                if kind_of(target) != "FUNCTION_DECL":
                    definition = target.get_definition() or target
                    meant.setdefault(target.spelling, []).append(_outermost(definition))
            elif kind in ("FIELD_DECL", "PARM_DECL", "ENUM_CONSTANT_DECL", *METHODS) or node == user:
                meant.setdefault(field_name(node), [])
        if kind_of(user) in TEMPLATES:  # Any of its specialisations may be the one in use.
            del meant[user.spelling]
        found = [target for targets in meant.values() for target in targets]
        return found + [each for name in names if name not in meant for each in self._by_name.get(name, [])]


def _outermost(declaration: Cursor) -> Cursor:
    while (parent := declaration.lexical_parent) is not None and kind_of(parent) in _SCOPES:
        declaration = parent
    return declaration


def _closing_brace(code: str, start: int) -> int:
    """Returns the end of the block whose opening brace lies just before `start`."""
    depth = 1
    for brace in re.compile(r"[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return start
