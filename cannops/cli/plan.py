"""`cannops plan`: a tiling and launch parameters from shapes and dtypes."""

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path

from cannops import tiling
from cannops.cli import options
from cannops.cli.options import integers, names
from cannops.tiling.plan import LAUNCH_LIMITS


def register(commands: options.Commands) -> None:
    summary = "plan a launch from shapes and dtypes"
    ops = commands.add_parser("plan", help=summary, description=summary).add_subparsers(
        metavar="OP", required=True
    )

    add = _add_planner(ops, "gcd", tiling.plan_gcd).add_argument
    add("x1_shape", type=integers, help='such as 8,1024; "()" is a scalar')
    add("x2_shape", type=integers)
    add("--dtype", dest="x1_dtype", metavar="DTYPE", required=True, help="of x1, and by default of x2 and y")
    add("--x2-dtype", metavar="DTYPE")
    add("--y-dtype", dest="dtype", help="needed when x1 and x2 differ")

    add = _add_planner(ops, "sparse_bincount", tiling.plan_sparse_bincount).add_argument
    add("num_values", type=int)
    add("dense_shape", type=integers, help="such as 4,100; one axis gives one row of bins")
    add("size", type=int, help="bins per row")
    for option in "--values-dtype", "--size-dtype":
        add(option, metavar="DTYPE", help="int32 (the default) or int64")
    for flag in "--weighted", "--binary-output", "--deterministic", "--precise":
        add(flag, action="store_true", help="set this bit of the tiling key")
    add(
        "--auto-precise", dest="precise", action="store_const", const="auto", help="choose as the vendor does"
    )

    parser = _add_planner(ops, "elewise", tiling.plan_elewise)
    add = parser.add_argument
    add("count", type=int, help="elements per tensor")
    add("--inputs", type=names, required=True, metavar="DTYPES", help="such as float16,float16")
    add("--outputs", type=names, required=True, metavar="DTYPES")
    add("--temps", type=names, metavar="DTYPES")
    add = parser.add_argument_group("ATVC's hyper-parameters").add_argument
    defaults = inspect.signature(tiling.plan_elewise).parameters
    for name, parameter in list(defaults.items())[list(defaults).index("soc") + 1 :]:
        kind = integers if isinstance(parameter.default, tuple) else type(parameter.default)
        add(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=f"default: {parameter.default}")

    add = options.add_command(ops, "sigmoid", "size sigmoid's temporary buffer", size_sigmoid).add_argument
    add("shape", type=integers)
    add("--dtype", required=True, help="float16 or float32")


def _add_planner(ops: options.Commands, op: str, planner: Callable[..., tiling.LaunchPlan]) -> options.Parser:
    """A command whose further arguments go to `planner` by name."""
    parser = options.add_command(ops, op, f"plan the {op} kernel", execute)
    parser.set_defaults(planner=planner)
    add = parser.add_argument
    add("--soc", type=options.soc, required=True, help="a chip's name, or CORES,UB_BYTES")
    add("-o", "--output", type=Path, metavar="FILE", help="write the plan, as JSON")
    add("--blob", type=Path, metavar="FILE", help="write the raw tiling bytes")
    return parser


def execute(args: argparse.Namespace) -> int:
    given = {name: getattr(args, name) for name in inspect.signature(args.planner).parameters}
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
    print(
        f"{plan.op} on {chip.name or 'a custom chip'} ({chip.vector_cores} cores, {chip.ub_bytes} UB bytes)"
    )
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
