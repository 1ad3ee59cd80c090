"""The table of tile instructions. The compiled loops, the dtype checks, the tests and the benchmarks read it.

The build runs this file before cannops can be imported, so it imports nothing of cannops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Form(NamedTuple):
    """How an instruction takes its operands."""

    sources: tuple[str, ...]  # The formula calls an element of each source by these names.


BINARY = Form(("a", "b"))

INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = INTEGERS + FLOATS


class Instruction(NamedTuple):
    name: str
    form: Form
    dtypes: tuple[str, ...]
    formula: str  # A Cython expression. 16-bit floats are computed in float32, and rounded once more.
    reference: Callable[..., Any]  # The same result from NumPy arrays.
    ulps: int = 0  # A float result may be so many last places from the reference.
    wraps: bool = False  # Signed integers give the bits that unsigned ones do, and so share their loops.


INSTRUCTIONS = (
    Instruction("tadd", BINARY, NUMBERS, "a + b", np.add, wraps=True),
    Instruction("tsub", BINARY, NUMBERS, "a - b", np.subtract, wraps=True),
    Instruction("tmul", BINARY, NUMBERS, "a * b", np.multiply, wraps=True),
    Instruction("tmax", BINARY, NUMBERS, "b if a < b else a", lambda a, b: np.where(a < b, b, a)),
    Instruction("tmin", BINARY, NUMBERS, "b if b < a else a", lambda a, b: np.where(b < a, b, a)),
)

# The compiled leaves know an instruction by its row's number.
CODES = {row.name: code for code, row in enumerate(INSTRUCTIONS)}
