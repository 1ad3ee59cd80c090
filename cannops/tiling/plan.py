"""LaunchPlan: all that a launch needs but the data, and its file format."""

import dataclasses
import math
import re
import reprlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from cannops._base import files
from cannops._base.dtypes import INT64_MAX, SCALARS, UINT32_MAX, UINT64_MAX, DType
from cannops._base.errors import TilingError, suggestion, wrong_type
from cannops._base.memory import is_addressable
from cannops._base.writing import write_files
from cannops.tiling import struct_json
from cannops.tiling.arguments import (
    MAX_BLOCK_DIM,
    checked_dtype,
    checked_int,
    checked_sequence,
    checked_shape,
)
from cannops.tiling.soc import Soc
from cannops.tiling.structs import Struct
from cannops.tiling.vendor_structs import EleWiseParam, GcdTilingData, SparseBincountTilingData

FORMAT = "cannops-plan"

# A file of version 1 names one of these operators, which implies its struct. Any other operator's file has
# version 2 and carries the struct's layout.
STRUCTS: dict[str, type[Struct]] = {
    "gcd": GcdTilingData,
    "sparse_bincount": SparseBincountTilingData,
    "elewise": EleWiseParam,
}

_OPERATOR_NAME = re.compile(r"\w[\w.:+ -]{0,199}")  # It is printed, and becomes a folder's name in a search.

# What the runtime's launch call can carry.
LAUNCH_LIMITS = {
    "tiling_key": (0, UINT64_MAX),
    "block_dim": (1, MAX_BLOCK_DIM),
    "workspace_size": (0, INT64_MAX),
    "local_memory_size": (0, UINT32_MAX),
    "schedule_mode": (0, 1),
}


class _OperandFields(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType


class Operand(_OperandFields):
    """A C-contiguous input or output of a kernel. Its dtype may be named as for a planner.

    >>> cannops.tiling.Operand("x", [2, 3], "fp16")
    Operand(name='x', shape=(2, 3), dtype=dtype('float16'))
    """

    __slots__ = ()

    def __new__(cls, name: str, shape: Any, dtype: Any) -> "Operand":
        if not isinstance(name, str) or not name.isidentifier():  # Names become file names in a test case.
            raise wrong_type("name", "an identifier", name)
        shape, dtype = checked_shape(shape, f"{name}.shape"), checked_dtype(dtype, f"{name}.dtype")
        if not is_addressable(shape, dtype):
            raise TilingError(f"{name} of shape {shape} is more than can be addressed", name)
        return super().__new__(cls, name, shape, dtype)

    @classmethod
    def _make(cls, fields: Iterable[Any]) -> "Operand":  # type: ignore[override]
        """Builds the result of `_replace` through `__new__`, so that no Operand escapes the checks."""
        return cls(*fields)

    @property
    def size(self) -> int:
        """The number of elements.

        >>> cannops.tiling.Operand("x", (2, 3), "int8").size
        6
        """
        return math.prod(self.shape)


def operand_as_json(operand: Operand) -> dict[str, Any]:
    return {"name": operand.name, "shape": list(operand.shape), "dtype": operand.dtype.name}


def checked_operand(operand: Any, role: str) -> Operand:
    """Returns an Operand from a (name, shape, dtype) triple, or from the JSON object that stands for one."""
    if isinstance(operand, Operand):
        return operand
    from_file = not isinstance(operand, tuple) or len(operand) != len(Operand._fields)
    if from_file:
        members = files.checked_object(operand, role, Operand._fields)
        operand = [members[key] for key in Operand._fields]
    name, shape, dtype = operand
    if not isinstance(name, str) or not name.isidentifier():
        raise wrong_type(role, "named by identifiers", name)
    # A file takes none of NumPy's other spellings, which can state a byte order or depend on the platform.
    if from_file and dtype not in SCALARS.names:
        raise wrong_type(f"{name}.dtype", f"one of {', '.join(SCALARS.names)}", dtype)
    return Operand(name, shape, dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaunchPlan:
    """A kernel's tiling, launch parameters and operands. `bytes(plan.tiling)` is the raw blob.

    `inputs` and `outputs` are Operands, in the kernel's argument order. `dataclasses.replace` makes an edited
    copy. A planner makes the plan of a kernel that cannops knows:

    >>> plan = cannops.tiling.plan_gcd((64, 64), (64,), "int32", soc="Ascend910B4")
    >>> plan.op, plan.block_dim, plan.outputs[0].shape
    ('gcd', 16, (64, 64))

    For your own kernel, give any name and any struct. `soc` may be a chip's name.

    >>> from cannops.tiling import LaunchPlan, Operand, define_struct
    >>> tiling = define_struct("ScaleTiling", count="uint32_t", factor="float")(count=100, factor=0.5)
    >>> x, y = Operand("x", (100,), "float32"), Operand("y", (100,), "float32")
    >>> plan = LaunchPlan(op="scale", soc="Ascend910B4", tiling=tiling, block_dim=1, inputs=[x], outputs=[y])
    >>> LaunchPlan.from_json(plan.to_json()).tiling
    ScaleTiling(count=100, factor=0.5)
    """

    op: str
    soc: Soc
    tiling: Any
    tiling_key: int = 0
    block_dim: int
    workspace_size: int = 0
    local_memory_size: int = 0
    schedule_mode: int = 0
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.op, str) or not _OPERATOR_NAME.fullmatch(self.op):
            raise wrong_type("op", "an operator's name, such as 'add_custom'", self.op)
        struct = STRUCTS.get(self.op)
        if struct is not None and not isinstance(self.tiling, struct):
            raise wrong_type("tiling", f"a {struct.__name__} in a plan for {self.op}", self.tiling)
        if not isinstance(self.tiling, Struct):
            raise wrong_type("tiling", "a struct, of a class from define_struct or read_header", self.tiling)
        checked = vars(self)  # The class is frozen, so its attributes cannot be assigned.
        if not isinstance(self.soc, Soc):
            checked["soc"] = Soc.named(self.soc)
        for field, (low, high) in LAUNCH_LIMITS.items():
            checked[field] = checked_int(checked[field], field, low, high)
        for role in "inputs", "outputs":
            operands = checked_sequence(checked[role], role)
            # A user's kernel may make its output from the tiling alone, as one that fills a tensor does.
            if not operands and (role == "outputs" or struct is not None):
                raise TilingError(f"{role} is empty; a kernel needs at least one", role)
            checked[role] = tuple([checked_operand(operand, role) for operand in operands])

    def to_json(self) -> str:
        """Returns the plan as versioned JSON, with the tiling field by field and, for your own struct, its layout.

        >>> plan = cannops.tiling.plan_gcd((4,), (4,), "int8", soc="Ascend910B4")
        >>> '"total_num": 4' in plan.to_json()
        True
        """
        struct = type(self.tiling)
        body = {
            "op": self.op,
            "soc": dataclasses.asdict(self.soc),
            "tiling": struct_json.values_to_json(struct, bytes(self.tiling)),
            **{field: getattr(self, field) for field in LAUNCH_LIMITS},
            "inputs": list(map(operand_as_json, self.inputs)),
            "outputs": list(map(operand_as_json, self.outputs)),
        }
        if self.op in STRUCTS:
            return files.dump_document(FORMAT, 1, body)
        return files.dump_document(FORMAT, 2, {**body, "layout": struct_json.layout_to_json(struct)})

    @classmethod
    def from_json(cls, text: str | bytes) -> "LaunchPlan":
        """Returns the plan that `to_json` wrote. Edited values are kept as they are, and judged when the plan runs.

        >>> plan = cannops.tiling.plan_gcd((4,), (4,), "int8", soc="Ascend910B4")
        >>> cannops.tiling.LaunchPlan.from_json(plan.to_json()) == plan
        True
        """
        keys = _field_names(LaunchPlan)
        body = files.load_document(text, FORMAT, {1: keys, 2: [*keys, "layout"]})
        struct = _pop_struct(body)
        body["soc"] = Soc(**files.checked_object(body["soc"], "soc", _field_names(Soc)))
        values = files.checked_object(body["tiling"], "tiling", struct._fields)
        body["tiling"] = struct_json.values_from_json(struct, values)
        return cls(**body)

    def save(self, path: files.StrPath) -> None:
        """Writes the JSON to `path`. If that fails, a file that was there stays as it was.

        >>> cannops.tiling.plan_gcd((4,), (4,), "int8", soc="Ascend910B4").save("plan.json")
        """
        write_files([(path, self.to_json().encode())])

    @classmethod
    def load(cls, path: files.StrPath) -> "LaunchPlan":
        """Reads the plan that `save` wrote.

        >>> cannops.tiling.plan_gcd((4,), (4,), "int8", soc="Ascend910B4").save("plan.json")
        >>> cannops.tiling.LaunchPlan.load("plan.json").tiling.total_num
        4
        """
        text = files.read_small_file(path)
        with files.naming_file(path):
            return cls.from_json(text)


def _pop_struct(body: dict[str, Any]) -> type[Struct]:
    """Takes the layout out of a file's body and returns its struct. In version 1, the operator implies it."""
    if "layout" in body:
        return struct_json.layout_from_json(body.pop("layout"))
    if not isinstance(op := body["op"], str) or op not in STRUCTS:
        raise TilingError(f"unknown op {reprlib.repr(op)}; {suggestion(reprlib.repr(op), STRUCTS)}", "op")
    return STRUCTS[op]


def _field_names(record: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]
