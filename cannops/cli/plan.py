"""`cannops plan`: a tiling and launch parameters from shapes and dtypes."""

import argparse
import inspect
from pathlib import Path
from typing import Any

from cannops import tiling
from cannops._specs import SPECS
from cannops._specs.spec import PlannedKernel
from cannops.cli import options
from cannops.cli.options import integers, names
from cannops.tiling.plan import LAUNCH_LIMITS

# How argparse reads each kind of a planner's option.
_KINDS: dict[str, dict[str, Any]] = {
    "integer": {"type": int, "metavar": "N"},
    "integers": {"type": integers, "metavar": "N,N"},
    "real": {"type": float, "metavar": "X"},
    "dtype": {"metavar": "DTYPE"},
    "dtypes": {"type": names, "metavar": "DTYPES"},
    "flag": {"action": "store_const"},
}


def register(commands: options.Commands) -> None:
    summary = "plan a launch from shapes and dtypes"
    parser = commands.add_parser("plan", help=summary, description=summary)
    ops = parser.add_subparsers(metavar="OP", required=True)

    for spec in SPECS.values():
        _add_planner(ops, spec)

    add = options.add_command(ops, "sigmoid", "size sigmoid's temporary buffer", size_sigmoid).add_argument
    add("shape", type=integers)
    add("--dtype", required=True, help="float16 or float32")


def _add_planner(ops: options.Commands, spec: PlannedKernel) -> None:
    """Adds a command whose arguments go to the kernel's planner by name."""
    parser = options.add_command(ops, spec.op, f"plan the {spec.op} kernel", execute)
    parser.set_defaults(planner=spec.planner)
    for option in spec.options:
        keywords = {**_KINDS[option.kind], "help": option.help}
        if option.kind == "flag":
            keywords["const"] = option.value
        if option.name.startswith("-"):
            parser.add_argument(option.name, dest=option.parameter, required=option.required, **keywords)
        else:
            keywords["metavar"] = option.name
            parser.add_argument(option.parameter or option.name, **keywords)
    add = parser.add_argument
    add("--soc", type=options.soc, required=True, help="a chip's name, or CORES,UB_BYTES")
    add("-o", "--output", type=Path, metavar="FILE", help="write the plan, as JSON")
    add("--blob", type=Path, metavar="FILE", help="write the raw tiling bytes")


def execute(args: argparse.Namespace) -> int:
    given = {name: getattr(args, name, None) for name in inspect.signature(args.planner).parameters}
    plan = args.planner(**{name: value for name, value in given.items() if value is not None})
    outputs = (args.output, plan.to_json().encode()), (args.blob, bytes(plan.tiling))
    options.write_outputs([(path, data) for path, data in outputs if path])
    if args.json:
        print(plan.to_json(), end="")
    else:
        _print_plan(plan)
    return 0


def _print_plan(plan: tiling.LaunchPlan) -> None:
    chip = plan.soc
    figures = f"{chip.vector_cores} cores, {chip.ub_bytes} UB bytes"
    print(f"{plan.op} on {chip.name or 'a custom chip'} ({figures})")
    sections = {
        "operands": {name: f"{dtype} {list(shape)}" for name, shape, dtype in plan.inputs + plan.outputs},
        "launch": {field: getattr(plan, field) for field in LAUNCH_LIMITS},
        f"{type(plan.tiling).__name__} ({len(bytes(plan.tiling))} bytes)": plan.tiling.to_dict(),
    }
    for title, rows in sections.items():
        print(title)
        options.print_table(rows, indent="  ")


def size_sigmoid(args: argparse.Namespace) -> int:
    sizes = tiling.sigmoid_tmp_size(args.shape, args.dtype)._asdict()
    (options.print_json if args.json else options.print_table)(sizes)
    return 0
