"""Chooses the struct of a header that a blob, a log or a set of values is meant for. It never guesses."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cannops._base.errors import TilingError
from cannops.tiling.headers import Header
from cannops.tiling.logs import FailedLaunch
from cannops.tiling.structs import Struct

MOST_LISTED = 12

# The vendor registers a key's struct under the operator's name and that key.
_KEYED = re.compile(r"(\w+)_(\d+)")


class Choice(NamedTuple):
    name: str
    struct: type[Struct]
    reason: str


def choose_struct(
    header: Header, fits: Callable[[type[Struct]], bool], launch: FailedLaunch | None = None
) -> Choice:
    """Returns the struct that is registered, is the only one, or alone `fits`. Otherwise an error lists the candidates.

    The registered struct of a `launch` need not fit, since a log may be cut short.
    """
    registered = _registered(header, launch)
    # This raises if one is refused, since it may be the right one.
    structs = {name: header[name] for name in registered}
    if launch is not None and len(registered) == 1:
        [(name, reason)] = registered.items()
        return Choice(name, structs[name], reason)
    fitting = [name for name in structs if fits(structs[name])]
    if len(fitting) == 1:
        reason = registered[fitting[0]] + (", and alone of those fits" if len(registered) > 1 else "")
        return Choice(fitting[0], structs[fitting[0]], reason)
    if fitting or (launch is not None and registered):
        raise _ambiguity(header, structs, fitting)
    return _choose_among_all(header, fits, list(registered), is_launch=launch is not None)


def _choose_among_all(
    header: Header, fits: Callable[[type[Struct]], bool], misfits: list[str], *, is_launch: bool
) -> Choice:
    """Chooses where no registered struct fits. `misfits` names those that are registered."""
    structs = _candidates(header)
    held = {inner for struct in structs.values() for inner in _held_by(struct)}
    outermost = [name for name, struct in structs.items() if struct not in held]
    fitting = [name for name in outermost if fits(structs[name])]
    if not fitting and not is_launch:  # A blob may be one part of a tiling, but a launch has the whole.
        fitting = [name for name in structs if fits(structs[name])]
    # A struct that could not be laid out may be the right one, so no other wins in its absence.
    if header._undecided and (len(fitting) < 2 or not structs):
        doubtful = header._undecided[-1]
        others = f"; or choose {_listing(structs, fitting)} with --struct" if fitting else ""
        raise TilingError(f"{doubtful} cannot be laid out: {header.refused[doubtful]}{others}")
    if len(fitting) == 1 and len(outermost) + len(misfits) > 1 and fitting != misfits:
        passed_over = f"; {misfits[0]} is registered, but does not" if misfits else ""
        return Choice(fitting[0], structs[fitting[0]], f"alone fits{passed_over}")
    if len(outermost) == 1 and fitting in ([], outermost):
        reason = "the header's only struct" if len(structs) == 1 else "holds the header's other structs"
        return Choice(outermost[0], structs[outermost[0]], reason)
    if len(fitting) == 1:
        return Choice(fitting[0], structs[fitting[0]], "alone fits")
    if not structs:
        raise header._no_structs()
    raise _ambiguity(header, structs, fitting)


def _registered(header: Header, launch: FailedLaunch | None) -> dict[str, str]:
    """Returns the registered structs that may be the launch's, each with the reason."""
    # A struct that is only ever nested must be registered too, under its own name and "Op".
    entries = [(op, name) for op, name in header.registered if op != f"{name.rpartition('::')[2]}Op"]
    if launch is not None and launch.kernel_name:
        entries = _of_kernel(entries, launch.kernel_name) or entries
    if launch is not None and launch.tiling_key is not None:
        keys = [int(keyed[2]) if (keyed := _KEYED.fullmatch(op)) else None for op, _ in entries]
        wanted = launch.tiling_key if launch.tiling_key in keys else None
        entries = [entry for entry, key in zip(entries, keys, strict=True) if key == wanted] or entries
    return {name: f"registered for {op}" if op else "registered as the default" for op, name in entries}


def _of_kernel(entries: Sequence[tuple[str, str]], kernel_name: str) -> list[tuple[str, str]]:
    """Returns the entries of the operator with the longest name that starts `kernel_name`, in any style of spelling."""
    words = kernel_name.lower().removeprefix("te_").split("_")
    for count in range(len(words), 0, -1):
        start = "".join(words[:count])
        if matching := [each for each in entries if re.sub(r"_\d+$|_", "", each[0]).lower() == start]:
            return matching
    return []


def _candidates(header: Header) -> dict[str, type[Struct]]:
    """Returns the structs that could be a tiling, each under one name. The host keeps a CompileInfo to itself."""
    names = {struct: name for name, struct in reversed(header.structs.items())}
    return {
        name: struct
        for struct, name in reversed(names.items())
        if struct._fields and not name.endswith("CompileInfo")
    }


def _held_by(struct: type[Struct]) -> Iterator[type[Struct]]:
    return (field.kind for field in struct._fields.values() if isinstance(field.kind, type))


def _listing(structs: Mapping[str, type[Struct]], names: Sequence[str]) -> str:
    shown = ", ".join(f"{name} ({structs[name]._layout.itemsize} bytes)" for name in names[:MOST_LISTED])
    return shown + (f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else "")


def _ambiguity(header: Header, structs: Mapping[str, type[Struct]], fitting: Sequence[str]) -> TilingError:
    verdict = "several structs fit" if fitting else "no struct is sure to fit"
    listing = _listing(structs, fitting or list(structs))
    return TilingError(f"{header.path}: {verdict}; choose one with --struct: {listing}", "struct")
