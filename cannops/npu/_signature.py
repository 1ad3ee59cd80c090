"""The tensors that an operator build takes, and how a call's arguments are matched to them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cannops._base.dtypes import INTEGERS, SCALARS, DType


class Declared(NamedTuple):
    """One tensor, as a manifest describes it."""

    dtype: str
    format: str | None  # None if the kernel takes any plain one.
    takes_any_dtype_of_its_width: bool

    def accepts(self, dtype: DType) -> bool:
        if dtype.name == self.dtype:
            return True
        if self.takes_any_dtype_of_its_width and bits_of(self.dtype) == 8 * dtype.itemsize:
            return True
        # No Buffer has dtypes such as int4 or complex32, so their bytes travel as integers.
        return self.dtype not in SCALARS.names and (dtype in INTEGERS or dtype.type is np.void)


def bits_of(dtype_name: str) -> int:
    """Returns the width that a dtype's name states. Of the names that state none, only bool's occurs."""
    digits = re.search(r"[0-9]{1,3}", dtype_name)
    return int(digits[0]) if digits else 8


@dataclass(frozen=True)
class TensorParameter:
    """An input or output of an operator."""

    name: str
    is_output: bool
    # There are none if the kernel was built without it, and several only in a list.
    members: tuple[Declared, ...]
    is_list: bool = False
    # A folded list has any length, and is passed as one pointer to its shapes and addresses.
    is_folded: bool = False
    is_optional: bool = False
    is_null_when_absent: bool = False

    @property
    def slots(self) -> int:
        """The number of pointers that it takes among the kernel's arguments."""
        if not self.members:
            return int(self.is_null_when_absent)
        return 1 if self.is_folded else len(self.members)

    def __str__(self) -> str:
        dtypes = ", ".join(member.dtype for member in self.members)
        if self.is_folded:
            return f"[{self.members[0].dtype}, ...]"
        if self.is_list:
            return f"[{dtypes}]"
        return f"{dtypes} or None" if dtypes and self.is_null_when_absent else dtypes or "None"


class Match(NamedTuple):
    parameter: TensorParameter
    tensors: Sequence[Any]  # There are none if the parameter is absent.


class Mismatch(Exception):
    """Arguments that the build was not compiled for. The message is the rest of a sentence that names it."""


def match(parameters: Sequence[TensorParameter], arguments: Sequence[Any]) -> list[Match]:
    """Gives each parameter its tensors, which are anything with a dtype, or raises Mismatch.

    An argument is a tensor, a list of them, or None. Every None that stands for a tensor that the kernel was
    built without may be left out, and so may the brackets of every list that has the manifest's length.
    """
    try:
        matches = _group(parameters, arguments)
        for each in matches:
            _check(*each)
    except Mismatch as reason:
        wanted, given = ", ".join(map(str, parameters)), ", ".join(map(_describe, arguments))
        raise Mismatch(f"takes ({wanted}), not ({given}): {reason}") from None
    return matches


def _group(parameters: Sequence[TensorParameter], arguments: Sequence[Any]) -> list[Match]:
    has_brackets = any(isinstance(argument, list) for argument in arguments)
    counts = [min(len(each.members), 1) if has_brackets else len(each.members) for each in parameters]
    if len(arguments) != sum(counts):
        counts = [max(count, 1) for count in counts]
    if len(arguments) != sum(counts):
        raise Mismatch(f"that is {len(arguments)} tensors for {sum(counts)}")
    matches, start = [], 0
    for parameter, count in zip(parameters, counts, strict=True):
        tensors = list(arguments[start : start + count])
        start += count
        if tensors and isinstance(tensors[0], list):
            if not parameter.is_list:
                raise Mismatch(f"{parameter.name} is not a list")
            tensors = tensors[0]
        matches.append(Match(parameter, [tensor for tensor in tensors if tensor is not None]))
    return matches


def _check(parameter: TensorParameter, tensors: Sequence[Any]) -> None:
    name, members = parameter.name, parameter.members
    if not tensors:
        if members and not parameter.is_null_when_absent:
            if not parameter.is_optional:
                raise Mismatch(f"{name} is required")
            advice = "load the build whose manifest has null there"
            raise Mismatch(f"it was built with {name}, and needs it; {advice}")
        return
    if not members:
        raise Mismatch(f"it was built without {name}, which must be None")
    if not parameter.is_folded and len(tensors) != len(members):
        raise Mismatch(f"it was built for {len(members)} tensors in {name}")
    for index, tensor in enumerate(tensors):
        declared = members[0 if parameter.is_folded else index]
        if not declared.accepts(tensor.dtype):
            raise Mismatch(f"{name} must be {declared.dtype}")


def _describe(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_describe, argument))}]"
    return "None" if argument is None else str(argument.dtype.name)
