"""`cannops case`: seeded inputs and the golden output, in a folder."""

import argparse
import dataclasses
from pathlib import Path

from cannops.cli import options
from cannops.testing.cases import COMPUTES, TILE_OPS, Case
from cannops.testing.datafiles import stored_dtype
from cannops.tiling import LaunchPlan
from cannops.tiling.arguments import checked_int


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "case", "write a kernel test's inputs and golden output", execute)
    add = parser.add_argument
    add("plan", help=f"a plan file, or one of {', '.join(TILE_OPS)} and sigmoid")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--seed", type=int, default=0, help="default: 0")
    add("--force", action="store_true", help="overwrite a case that is there")
    add("--compute", choices=COMPUTES, help="what an element-wise plan computes")
    add("--shape", type=options.integers, help="for a tile operation or sigmoid")
    add("--dtype", help="for a tile operation or sigmoid; float and int are 32 bits wide, as in C")
    options.add_tile_options(parser)


def execute(args: argparse.Namespace) -> int:
    case = dataclasses.replace(_describe(args), seed=checked_int(args.seed, "--seed"))
    paths = case.write(args.output, overwrite=args.force)
    if args.json:
        options.print_json({"files": list(map(str, paths)), "tolerance": vars(case.tolerance)})
    else:
        print(f"wrote {', '.join(path.name for path in paths)} to {args.output}; tolerance: {case.tolerance}")
    return 0


def _describe(args: argparse.Namespace) -> Case:
    if args.plan not in (*TILE_OPS, "sigmoid"):
        options.refuse_options(args, "shape dtype order fractal_size valid", "a plan, which has its own")
        plan = LaunchPlan.load(args.plan)
        if plan.op == "elewise" and args.compute is None:
            raise ValueError(f"an element-wise plan needs --compute, one of {', '.join(COMPUTES)}")
        return Case.of_plan(plan, args.compute)
    options.refuse_options(args, "compute", args.plan)
    if args.shape is None or args.dtype is None:
        raise ValueError(f"a {args.plan} case needs --shape and --dtype")
    dtype = stored_dtype(args.dtype, "--dtype")
    if args.plan == "sigmoid":
        options.refuse_options(args, "order fractal_size valid", args.plan)
        return Case.of_sigmoid(args.shape, dtype)
    return Case.of_tiles(args.plan, args.shape, dtype, *options.tile_options(args))
