"""Argument buffers: the bytes from which a kernel reads its parameters. All of this is pure."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SLOT = 8
TILING_PADDING = 32


class Parameter(NamedTuple):
    data: bytes
    alignment: int


class Arguments(NamedTuple):
    data: bytes
    # Where the runtime is to write a device address, and the byte of `data` that it is to point to.
    placeholder: tuple[int, int] | None = None


def pointer(address: int) -> Parameter:
    return Parameter(struct.pack("<Q", address), SLOT)


NULL = pointer(0)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def padded(data: bytes, multiple: int) -> bytes:
    return data.ljust(round_up(len(data), multiple), b"\0")


def lay_out(parameters: Iterable[Parameter]) -> bytes:
    """Each parameter at its own alignment, and never at less than 4."""
    data = b""
    for parameter in parameters:
        data = padded(data, max(parameter.alignment, 4)) + parameter.data
    return data


def with_tiling(before: Sequence[Parameter], after: Sequence[Parameter], tiling: bytes) -> Arguments:
    """`before`, a pointer to the tiling, `after`, and then the tiling itself."""
    slots = lay_out([*before, NULL, *after])
    address_offset = len(lay_out([*before, NULL])) - SLOT
    return Arguments(slots + padded(tiling, TILING_PADDING), (address_offset, len(slots)))


def pack_direct(parameters: Sequence[Parameter]) -> Arguments:
    """For a kernel built on its own: its parameters, then an overflow address that only debug builds use."""
    return Arguments(lay_out([*parameters, NULL]))


def pack_operator(
    parameters: Sequence[Parameter], workspace: int, tiling: bytes, *, overflow_slot: bool = True
) -> Arguments:
    """For an operator build: tensors, workspace, tiling pointer, overflow address if it takes one, tiling."""
    return with_tiling([*parameters, pointer(workspace)], [NULL] if overflow_slot else [], tiling)
