"""LaunchPlan: all that a launch needs but the data, and its file format."""

import dataclasses
import math
import reprlib
from typing import Any, NamedTuple

from cannops._base import files
from cannops._base.dtypes import INT64_MAX, SCALARS, UINT32_MAX, DType
from cannops._base.errors import TilingError, suggestion, wrong_type
from cannops._base.writing import write_files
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

FORMAT, VERSION = "cannops-plan", 1

STRUCTS: dict[str, type[Struct]] = {
    "gcd": GcdTilingData,
    "sparse_bincount": SparseBincountTilingData,
    "elewise": EleWiseParam,
}

# A file takes none of NumPy's other spellings, which can state a byte order or depend on the platform.
DTYPE_NAMES = tuple(dtype.name for dtype in SCALARS)

# What the runtime's launch call can carry.
LAUNCH_LIMITS = {
    "tiling_key": (0, INT64_MAX),
    "block_dim": (1, MAX_BLOCK_DIM),
    "workspace_size": (0, INT64_MAX),
    "local_memory_size": (0, UINT32_MAX),
    "schedule_mode": (0, 1),
}


class Operand(NamedTuple):
    """A C-contiguous input or output of a kernel.

    >>> cannops.tiling.plan_gcd((2, 3), (3,), "int8", soc="Ascend910B4").outputs[0]
    Operand(name='y', shape=(2, 3), dtype=dtype('int8'))
    """

    name: str
    shape: tuple[int, ...]
    dtype: DType

    @property
    def size(self) -> int:
        """The number of elements.

        >>> cannops.tiling.plan_gcd((2, 3), (3,), "int8", soc="Ascend910B4").outputs[0].size
        6
        """
        return math.prod(self.shape)


def operand_as_json(operand: Operand) -> dict[str, Any]:
    return {"name": operand.name, "shape": list(operand.shape), "dtype": operand.dtype.name}


def checked_operand(operand: Any, role: str) -> Operand:
    """An Operand from a (name, shape, dtype) triple, or from the JSON object that stands for one."""
    from_file = not isinstance(operand, tuple) or len(operand) != 3
    if from_file:
        members = files.checked_object(operand, role, Operand._fields)
        operand = [members[key] for key in Operand._fields]
    name, shape, dtype = operand
    if not isinstance(name, str) or not name.isidentifier():  # names become file names in a test case
        raise wrong_type(role, "named by identifiers", name)
    if from_file and dtype not in DTYPE_NAMES:
        raise wrong_type(f"{name}.dtype", f"one of {', '.join(DTYPE_NAMES)}", dtype)
    checked = Operand(name, checked_shape(shape, f"{name}.shape"), checked_dtype(dtype, f"{name}.dtype"))
    # NumPy refuses even an empty array whose other axes are too long.
    if math.prod(filter(None, checked.shape)) * checked.dtype.itemsize > INT64_MAX:
        raise TilingError(f"{name} of shape {checked.shape} is more than can be addressed", name)
    return checked


def struct_of(op: Any) -> type[Struct]:
    if not isinstance(op, str) or op not in STRUCTS:
        raise TilingError(f"unknown op {reprlib.repr(op)}; {suggestion(reprlib.repr(op), STRUCTS)}", "op")
    return STRUCTS[op]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaunchPlan:
    """A kernel's tiling, launch parameters and operands. `bytes(plan.tiling)` is the raw blob.

    `inputs` and `outputs` are in the kernel's argument order; each has a `name`, `shape` and `dtype`.
    `dataclasses.replace` makes an edited copy.

    >>> plan = cannops.tiling.plan_gcd((64, 64), (64,), "int32", soc="Ascend910B4")
    >>> plan.op, plan.block_dim, plan.outputs[0].shape
    ('gcd', 16, (64, 64))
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
        if not isinstance(self.tiling, struct := struct_of(self.op)):
            raise wrong_type("tiling", f"a {struct.__name__} in a plan for {self.op}", self.tiling)
        if not isinstance(self.soc, Soc):
            raise wrong_type("soc", "a Soc", self.soc)
        checked = vars(self)  # the way round `frozen`
        for field, (low, high) in LAUNCH_LIMITS.items():
            checked[field] = checked_int(checked[field], field, low, high)
        for role in "inputs", "outputs":
            operands = checked_sequence(checked[role], role)
            if not operands:
                raise TilingError(f"{role} is empty; a kernel needs at least one", role)
            checked[role] = tuple([checked_operand(operand, role) for operand in operands])

    def to_json(self) -> str:
        """The plan as versioned JSON, with the tiling field by field.

        >>> plan = cannops.tiling.plan_gcd((4,), (4,), "int8", soc="Ascend910B4")
        >>> '"total_num": 4' in plan.to_json()
        True
        """
        body = {
            "op": self.op,
            "soc": dataclasses.asdict(self.soc),
            "tiling": self.tiling.to_dict(),
            **{field: getattr(self, field) for field in LAUNCH_LIMITS},
            "inputs": list(map(operand_as_json, self.inputs)),
            "outputs": list(map(operand_as_json, self.outputs)),
        }
        return files.dump_document(FORMAT, VERSION, body)

    @classmethod
    def from_json(cls, text: str | bytes) -> "LaunchPlan":
        """The plan that `to_json` wrote. Edited values are kept as they are, and judged when the plan runs.

        >>> plan = cannops.tiling.plan_gcd((4,), (4,), "int8", soc="Ascend910B4")
        >>> cannops.tiling.LaunchPlan.from_json(plan.to_json()) == plan
        True
        """
        body = files.load_document(text, FORMAT, VERSION, _field_names(LaunchPlan))
        struct = struct_of(body["op"])
        body["soc"] = Soc(**files.checked_object(body["soc"], "soc", _field_names(Soc)))
        body["tiling"] = struct(**files.checked_object(body["tiling"], "tiling", struct._fields))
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


def _field_names(record: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]
