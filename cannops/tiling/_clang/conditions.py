"""Finds the stretches of text that the preprocessor might treat otherwise in the real build.

An #if gives no error when the header that defines its macro is missing: it takes the other branch. So after a
missing file, a condition on an undefined macro is in doubt, and with it all that its branches hold or define.
"""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from cannops.tiling._clang.parsing import MAIN, Parse
from cannops.tiling._clang.source import Directive, Source, identifiers

# No header defines these: they are C++'s own words, or come from a compiler or its command line.
_NOT_FROM_HEADERS = re.compile(
    r"defined|true|false|and|or|not|NDEBUG|_MSC_VER|_?WIN(32|64)|ASCENDC_CPU_DEBUG|__VA_ARGS__"
    r"|__(cplusplus|has_\w+|(CCE|NPU|DAV|ASC|GNUC|CUDA|ARM|STDC)\w*|(aarch64|arm|i386|APPLE)__)"
)
_HAS_INCLUDE = re.compile(r"""__has_include\s*\(\s*["<]([^">]*)[">]\s*\)""")
_TESTS_UNDEFINED = re.compile(r"ifndef (\w+)|if !\s*defined[\s(]*(\w+)[\s)]*")
_NAMED_LIKE_A_GUARD = re.compile(r"_H(PP)?(_+INCLUDED)?_*$")
_END_OF_DECLARATION = re.compile(r"\}|.\s*;", re.DOTALL)
_FIRST_WORD = re.compile(r"[ \t]*([A-Z_][A-Z0-9_]*)\b")
_PACK = re.compile(r"\bpack\s*\(\s*(\w*)")
_NAMED_FOR_PACKING = re.compile(r"(?i)(?<!un)pack(?!age|et)")


class Doubt(NamedTuple):
    """Why a struct is refused. It is `settled` if it would be refused whatever else the user passed."""

    place: str
    cause: str
    settled: bool = False


class Region(NamedTuple):
    start: int
    end: int
    doubt: Doubt


@dataclasses.dataclass
class _OpenCondition:
    start: int
    doubt: Doubt | None


class Conditions:
    """Follows the directives in the order in which libclang read them, and collects `regions` and `macros`."""

    def __init__(self, parse: Parse) -> None:
        self.parse = parse
        self.regions: dict[Source, list[Region]] = {}
        self.macros: dict[str, Doubt] = {}  # The value or existence of these is in doubt.
        self.bodies: dict[str, set[str]] = {}  # Each macro maps to the identifiers in its definitions.
        self.known = set(parse.define)  # These macros were defined, or were named by the user.
        self._after_missing = False
        self._packing: Doubt | None = None  # Once the packing is in doubt, it is for all that follows.

        self._definitions: dict[Source, list[int]] = {}
        for definition in parse.macro_definitions:
            location = definition.location
            if location.file is None:
                self.known.add(definition.spelling)
            else:
                self._definitions.setdefault(parse.source(location.file.name), []).append(location.offset)
        # Each file maps to the files that it includes, with their offsets.
        self.entered: dict[Source, list[tuple[int, Source]]] = {}
        for inclusion in parse.unit.get_includes():
            entry = inclusion.location.offset, parse.source(inclusion.include.name)
            self.entered.setdefault(parse.source(inclusion.source.name), []).append(entry)
        self._unvisited = {source: list(entries) for source, entries in self.entered.items()}
        self._walk(parse.source(MAIN), None)

    def closure(self, names: Iterable[str]) -> list[str]:
        """Returns `names`, and the identifiers that the macros among them may expand to."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            fresh = sorted(self.bodies.get(name, set()) - seen)
            seen.update(fresh)
            found += fresh
        return found

    def _walk(self, source: Source, inherited: Doubt | None) -> None:
        regions = self.regions.setdefault(source, [])
        stack: list[_OpenCondition] = []
        guards, previous_end, packing_noted = _include_guards(source), 0, False
        # The last entry stands for the end of the file.
        for directive in [*source.directives, Directive(len(source.data), len(source.data), "", "")]:
            unknown = None if self._packing else self._unknown_packing(source, previous_end, directive.start)
            if unknown:
                previous_end, self._packing = unknown
            if self._packing and not packing_noted:
                regions.append(Region(previous_end, len(source.data), self._packing))
                packing_noted = True
            previous_end = directive.end

            if directive.name in ("if", "ifdef", "ifndef"):
                stack.append(_OpenCondition(directive.start, None))
            if directive.name.startswith(("if", "elif")) and stack and directive not in guards:
                stack[-1].doubt = stack[-1].doubt or self._condition_doubt(source, directive)
            doubt = inherited or next((each.doubt for each in stack if each.doubt), None)
            if directive.name == "endif" and stack:
                self._close(source, stack.pop(), directive.end)
            elif directive.name in ("define", "undef"):
                self._define(source, directive, doubt)
            elif directive.name.startswith("include"):
                self._include(source, directive, doubt)
            elif directive.name == "pragma" and _PACK.match(directive.rest):
                self._packing = self._packing or self._pack_doubt(source, directive)
            elif directive.name == "error":
                for problem in self.parse.problems_in(source, directive.start, directive.end):
                    cause = f"the header stops with #error {problem.message}"
                    regions.append(Region(0, len(source.data), Doubt(source.place(directive.start), cause)))
        for condition in *stack, _OpenCondition(0, inherited):
            self._close(source, condition, len(source.data))

    def _condition_doubt(self, source: Source, directive: Directive) -> Doubt | None:
        place = source.place(directive.start)
        for problem in self.parse.problems_in(source, directive.start, directive.end):
            return Doubt(place, problem.message)
        for name in _HAS_INCLUDE.findall(directive.rest):
            # libclang looks for the file as a compiler does, and not by the tail of its path.
            folders = os.path.dirname(source.path), *self.parse.includes.roots
            if not any(os.path.exists(os.path.join(folder, name)) for folder in folders):
                return Doubt(place, f"it depends on whether {name} exists; pass -I with its folder")
        for name in self.closure(identifiers(_HAS_INCLUDE.sub("", directive.rest))):
            if name in self.macros:
                return self.macros[name]
            if self._after_missing and name not in self.known and not _NOT_FROM_HEADERS.fullmatch(name):
                advice = f"say with -D {name}=VALUE or -U {name}"
                return Doubt(place, f"it depends on {name}, which a missing header may define; {advice}")
        return None

    def _close(self, source: Source, condition: _OpenCondition, end: int) -> None:
        if condition.doubt:
            self.regions[source].append(Region(condition.start, end, condition.doubt))
            # Branches that restore the packing which they set leave the rest of the file alone.
            arguments = _PACK.findall(source.text, condition.start, end)
            is_balanced = arguments.count("push") == arguments.count("pop")
            restores = is_balanced and (not arguments or arguments[-1] in ("", "pop"))
            has_branches = re.search(r"#\s*el", source.text[condition.start : end])
            if arguments and (has_branches or not restores or len(arguments) == 1):
                self._packing = self._packing or condition.doubt

    def _define(self, source: Source, directive: Directive, doubt: Doubt | None) -> None:
        definition = re.match(r"([\w$]+)(\([^)]*\))?(.*)", directive.rest, re.DOTALL)
        if definition is None:
            return
        name, parameters, body = definition.groups("")
        if doubt:
            self.macros.setdefault(name, doubt)
            if _PACK.search(body):
                self._packing = self._packing or doubt
        offsets = self._definitions.get(source, [])
        if doubt or any(directive.start <= offset < directive.end for offset in offsets):
            self.known.add(name)
            self.bodies.setdefault(name, set()).update(set(identifiers(body)) - set(identifiers(parameters)))

    def _include(self, source: Source, directive: Directive, doubt: Doubt | None) -> None:
        for offset, name in self.parse.missing.get(source, []):
            if directive.start <= offset < directive.end:
                self._after_missing = True
                if _NAMED_FOR_PACKING.search(name.rpartition("/")[2]):
                    cause = f"{name} may set the packing"
                    self._packing = self._packing or Doubt(source.place(offset), cause)
        entries = self._unvisited.get(source, [])
        for entry in entries:
            if directive.start <= entry[0] < directive.end:
                entries.remove(entry)
                self._walk(entry[1], doubt)
                return

    def _unknown_packing(self, source: Source, start: int, end: int) -> tuple[int, Doubt] | None:
        """Finds an unknown macro such as PACK_BEGIN, which changes structs far from the error that it gives."""
        for offset, _ in self.parse.problems_in(source, start, end):
            name = _FIRST_WORD.match(source.code, source.code.rfind("\n", 0, offset) + 1)
            if name and name[1] not in self.known and _NAMED_FOR_PACKING.search(name[1]):
                cause = f"{name[1]} is not defined, and may set the packing"
                return offset, Doubt(source.place(offset), cause)
        return None

    def _pack_doubt(self, source: Source, directive: Directive) -> Doubt | None:
        for name in self.closure(identifiers(directive.rest)):
            if name in self.macros:
                return self.macros[name]
        # An undefined name in place of the number is taken for a label.
        label = re.search(r"push\s*,\s*([A-Za-z_]\w*)\s*\)", directive.rest)
        if label and label[1] not in self.known:
            return Doubt(source.place(directive.start), f"{label[1]} is not defined; pass it with -D")
        problems = self.parse.problems_in(source, 0, directive.end)
        if not problems:
            return None
        # After an error libclang skips text, pragmas too, until it can end a declaration.
        last = problems[-1]
        for declaration in self.parse.declarations:
            span = self.parse.span(declaration)
            between = span.source is source and last.offset < span.end <= directive.start
            if between and _END_OF_DECLARATION.match(source.code, span.end - 1, directive.start):
                return None
        return Doubt(source.place(last.offset), f"{last.message}, so the #pragma pack after it may be lost")


def _include_guards(source: Source) -> set[Directive]:
    """Returns the conditions that define their own macro at once, and are named like a guard or span the whole file."""
    guards = set()
    for test, definition in itertools.pairwise(source.directives):
        tested = _TESTS_UNDEFINED.fullmatch(f"{test.name} {test.rest}")
        if tested and definition.name == "define":
            name, words = tested[1] or tested[2], definition.rest.split()
            by_name = _NAMED_LIKE_A_GUARD.search(name) and words in ([name], [name, "1"])
            if by_name or (words == [name] and _spans_the_file(source, test)):
                guards.add(test)
    return guards


def _spans_the_file(source: Source, condition: Directive) -> bool:
    depth = 0
    for directive in source.directives:
        if depth == 0 and directive.name.startswith("if") and directive is not condition:
            return False
        depth += directive.name.startswith("if") - (directive.name == "endif")
        if depth == 0 and directive.name == "endif":
            return not (source.code[: condition.start] + source.code[directive.end :]).strip("# \t\r\n")
    return False
