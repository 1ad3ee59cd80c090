"""A kernel's test case: what it computes, its inputs and golden output, and the folder that holds them."""

import dataclasses
import json
import os
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cannops._base import files
from cannops._base.dtypes import FLOATS, Array, DType
from cannops._base.errors import suggestion
from cannops._base.memory import allocate
from cannops._base.writing import write_files
from cannops._specs import samples, spec_of
from cannops.ops.formats.layout import TileLayout
from cannops.ops.run import run
from cannops.ops.sigmoid import sigmoid
from cannops.ops.tiles import instructions
from cannops.ops.tiles.tile import Tile
from cannops.testing.comparison import Tolerance
from cannops.testing.datafiles import DataFile, TileRegion, array_contents
from cannops.tiling.arguments import checked_dtype, checked_int, checked_sequence, checked_shape
from cannops.tiling.plan import LaunchPlan, Operand, checked_operand, operand_as_json
from cannops.tiling.sigmoid import DTYPES as SIGMOID_DTYPES

FORMAT, VERSION = "cannops-case", 1
MANIFEST, GOLDEN, OUTPUT, TILING = "manifest.json", "golden.bin", "output.bin", "tiling.bin"
_KEYS = ("op", "seed", "inputs", "output", "tolerance", "tile", "compute", "plan")

TILE_OPS = ("tadd", "tsub", "tmul", "tmax", "tmin")

# Where exp overflows in float16 and float32, and where the result leaves each of them.
SIGMOID_TAILS = (-11.1, -17.5, -20.0, -88.0, -89.0, -104.0, 17.5, 100.0)

# What an element-wise case can compute, and from how many inputs. A manifest holds a name, never code.
COMPUTES: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (np.add, 2),
    "subtract": (np.subtract, 2),
    "multiply": (np.multiply, 2),
    "divide": (np.divide, 2),
    "maximum": (np.maximum, 2),
    "minimum": (np.minimum, 2),
    "abs": (np.abs, 1),
    "negative": (np.negative, 1),
    "sigmoid": (sigmoid, 1),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A plan, a tile operation or sigmoid, with the tolerance that its output is held to."""

    op: str
    inputs: tuple[Operand, ...]
    output: Operand
    tolerance: Tolerance
    seed: int = 0
    plan: LaunchPlan | None = None
    compute: str | None = None
    tile: TileRegion | None = None

    @classmethod
    def of_plan(cls, plan: LaunchPlan, compute: str | None) -> "Case":
        spec_of(plan).check_bounds(plan)
        if len(plan.outputs) != 1:
            raise ValueError(f"a case has one output, and the plan has {len(plan.outputs)}")
        if compute is not None:
            if not isinstance(compute, str) or compute not in COMPUTES:
                raise ValueError(
                    f"unknown compute {reprlib.repr(compute)}; choose from {', '.join(COMPUTES)}"
                )
            if not spec_of(plan).takes_compute:
                raise ValueError(f"compute is for element-wise plans, and this one is for {plan.op}")
            if (count := COMPUTES[compute][1]) != len(plan.inputs):
                raise ValueError(f"{compute} takes {count} inputs, and the plan has {len(plan.inputs)}")
        tolerance = _plan_tolerance(plan, compute)
        return cls(plan.op, plan.inputs, plan.outputs[0], tolerance, plan=plan, compute=compute)

    @classmethod
    def of_sigmoid(cls, shape: Any, dtype: Any) -> "Case":
        x = checked_operand(("x", shape, checked_dtype(dtype, "dtype", SIGMOID_DTYPES)), "inputs")
        return cls("sigmoid", (x,), x._replace(name="y"), _sigmoid_tolerance(x.dtype))

    @classmethod
    def of_tiles(cls, op: str, shape: Any, dtype: Any, order: str, fractal_size: int, valid: Any) -> "Case":
        dst = checked_operand(("dst", shape, dtype), "output")
        sources = dst._replace(name="src0"), dst._replace(name="src1")
        return cls(
            op, sources, dst, Tolerance(), tile=tile_region(dst.shape, dst.dtype, order, fractal_size, valid)
        )

    def sample_inputs(self) -> list[Array]:
        for _, shape, dtype in (*self.inputs, self.output):
            allocate(shape, dtype)  # a prompt MemoryError, before any is filled
        rng = np.random.default_rng(self.seed)
        if "sigmoid" in (self.op, self.compute):
            return samples.elementwise_inputs(self.inputs, rng, SIGMOID_TAILS)
        if self.plan is not None:
            return spec_of(self.plan).sample_inputs(self.plan, rng)
        return samples.elementwise_inputs(self.inputs, rng)

    def execute(self, inputs: Sequence[Array], device: str = "cpu") -> Array:
        if self.plan is not None:
            compute = COMPUTES[self.compute][0] if self.compute else None
            with np.errstate(all="ignore"):  # edge values overflow on purpose
                return np.asarray(run(self.plan, *inputs, device=device, compute=compute))
        if device not in ("cpu", "auto"):
            hint = "name yours with --kernel" if self.tile else "make the case from an element-wise plan"
            raise ValueError(f"{self.op} has no device kernel of its own to run on {device!r}; {hint}")
        if self.tile is None:
            return np.asarray(sigmoid(inputs[0]))
        result = np.zeros(self.output.shape, self.output.dtype)
        *batch, rows, cols = result.shape
        layout, valid = self.tile.layout, self.tile.valid
        tiles = [Tile(layout, each.reshape(*batch, rows * cols), valid) for each in (result, *inputs)]
        getattr(instructions, self.op)(*tiles)
        return result

    def input_files(self, folder: Path) -> list[Path]:
        """Where the inputs are in `folder`."""
        return [stored_file(folder / f"{operand.name}.bin") for operand in self.inputs]

    def defining_files(self, folder: Path) -> list[Path]:
        """Every name in `folder` that says what the case is, which is all but those of its output."""
        arrays = [GOLDEN, *(f"{operand.name}.bin" for operand in self.inputs)]
        return [folder / MANIFEST, folder / TILING, *(p for name in arrays for p in spellings(folder / name))]

    def read_inputs(self, paths: Sequence[Path]) -> list[Array]:
        """Reads one file per input. Empty inputs at the end, which absent weights are, need none."""
        if len(paths) > len(self.inputs) or any(operand.size for operand in self.inputs[len(paths) :]):
            names = ", ".join(operand.name for operand in self.inputs)
            raise ValueError(f"{self.op} takes {len(self.inputs)} input files ({names}); got {len(paths)}")
        arrays = [np.empty(shape, dtype) for _, shape, dtype in self.inputs[len(paths) :]]
        given = zip(paths, self.inputs, strict=False)
        return [
            DataFile.inspect(path, x.dtype, x.shape).read().reshape(x.shape) for path, x in given
        ] + arrays

    def write(self, folder: Path, overwrite: bool) -> list[Path]:
        """Writes the inputs, golden output, blob and manifest, and returns their paths."""
        names = [f"{operand.name}.bin" for operand in self.inputs]
        own_files = [MANIFEST, *names, GOLDEN, OUTPUT, TILING]
        if len(set(own_files)) != len(own_files):
            raise ValueError(f"the inputs' names give clashing files: {', '.join(names)}")
        # An old output goes too: it would be compared with the wrong golden file.
        stand_in = spellings(folder / OUTPUT)[-1].name
        existing = [folder / name for name in (*own_files, stand_in) if os.path.lexists(folder / name)]
        if existing and not overwrite:
            raise FileExistsError(
                f"{folder} already holds {existing[0].name}; use --force to overwrite the case"
            )

        inputs = self.sample_inputs()
        contents = dict(zip(names, inputs, strict=True)) | {GOLDEN: self.execute(inputs)}
        if self.plan is not None:
            contents[TILING] = np.frombuffer(self.plan.tiling, np.uint8)
        new = [(folder / name, array_contents(folder / name, array)) for name, array in contents.items()]
        # The manifest goes first and comes last, so a folder that a crash left half replaced is no case.
        new.append((folder / MANIFEST, self._manifest().encode()))
        write_files(new, remove=existing, folder=folder)
        return [path for path, _ in new]

    def _manifest(self) -> str:
        tile = self.tile and {
            "order": self.tile.layout.order,
            "fractal_size": self.tile.layout.fractal_size,
            "valid": self.tile.valid,
        }
        body = {
            "op": self.op,
            "seed": self.seed,
            "inputs": list(map(operand_as_json, self.inputs)),
            "output": operand_as_json(self.output),
            "tolerance": dataclasses.asdict(self.tolerance),
            "tile": tile,
            "compute": self.compute,
            "plan": self.plan and json.loads(self.plan.to_json()),
        }
        return files.dump_document(FORMAT, VERSION, body)

    @classmethod
    def load(cls, folder: Path) -> "Case":
        path = folder / MANIFEST
        text = files.read_small_file(path)
        with files.naming_file(path):
            body = files.load_document(text, FORMAT, {VERSION: _KEYS})
            op, output = body["op"], checked_operand(body["output"], "output")
            inputs = tuple(
                checked_operand(each, "inputs") for each in checked_sequence(body["inputs"], "inputs")
            )
            if body["plan"] is not None:
                case = cls.of_plan(LaunchPlan.from_json(json.dumps(body["plan"])), body["compute"])
            elif op in TILE_OPS:
                tile = files.checked_object(body["tile"], "tile", ("order", "fractal_size", "valid"))
                case = cls.of_tiles(op, output.shape, output.dtype, **tile)
            elif op == "sigmoid":
                case = cls.of_sigmoid(output.shape, output.dtype)
            else:
                hint = suggestion(reprlib.repr(op), (*TILE_OPS, "sigmoid"))
                raise ValueError(f"{reprlib.repr(op)} is not an op that runs without a plan; {hint}")
            if (case.op, case.inputs, case.output) != (op, inputs, output):
                raise ValueError(f"op, inputs and output disagree with each other or with the {case.op} plan")
            for key in "tile", "compute":
                if body[key] is not None and getattr(case, key) is None:
                    raise ValueError(f"{key} must be null in a {op} case")
            tolerance = Tolerance(
                **files.checked_object(body["tolerance"], "tolerance", ("ulp", "rtol", "atol"))
            )
            return dataclasses.replace(case, tolerance=tolerance, seed=checked_int(body["seed"], "seed"))


def spellings(raw: Path) -> tuple[Path, Path]:
    """The two names that an array of a case may have: NAME.bin, and NAME.npy, which may stand in for it."""
    return raw, raw.with_suffix(".npy")


def stored_file(raw: Path) -> Path:
    """Whichever of an array's two names is in use."""
    raw, npy = spellings(raw)
    if raw.exists() and npy.exists():
        raise ValueError(f"both {raw} and {npy} exist; remove the one that is not meant")
    return npy if npy.exists() else raw


def tile_region(
    shape: tuple[int, ...], dtype: DType, order: str, fractal_size: int, valid: Any
) -> TileRegion:
    if len(shape) < 2:
        raise ValueError(f"a tile's shape ends in its rows and columns; got {shape}")
    layout = TileLayout(shape[-2], shape[-1], dtype, order, fractal_size)
    corner: Any = shape[-2:] if valid is None else checked_shape(valid, "valid")
    return TileRegion(layout, corner)


def _plan_tolerance(plan: LaunchPlan, compute: str | None) -> Tolerance:
    dtype = plan.outputs[0].dtype
    if dtype not in FLOATS:
        return Tolerance()
    return (
        _sigmoid_tolerance(dtype) if compute == "sigmoid" else Tolerance(spec_of(plan).tolerance_in_ulp(plan))
    )


def _sigmoid_tolerance(dtype: DType) -> Tolerance:
    """The device rounds each step of 1 / (1 + exp(-x)), and gives 0 once the exponential overflows."""
    if dtype == np.float16:
        return Tolerance(ulp=4, atol=2.0**-16)
    return Tolerance(ulp=4 if dtype.itemsize == 2 else 16, atol=2.0**-126)
