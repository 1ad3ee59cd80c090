"""`cannops case`: inputs and the golden output, in a folder."""

import argparse
import dataclasses
import functools
from pathlib import Path

from cannops._base.checks import checked_int
from cannops._base.dtypes import FLOATS
from cannops._ext.tiles.instructions import BY_NAME, ROUNDING_MODES
from cannops.cli import options
from cannops.testing.cases import Case
from cannops.testing.datafiles import stored_dtype
from cannops.testing.golden import golden_outputs
from cannops.testing.rules import Tolerance
from cannops.testing.subjects import COMPUTES, UNPLANNED, PlanSubject, Subject, TileSubject
from cannops.testing.tile_calls import SETTINGS, settings_of
from cannops.tiling.plan import LaunchPlan


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "case", "write a kernel test's inputs and golden output", execute)
    add = parser.add_argument
    add("plan", help=f"a plan file, or one of {', '.join(sorted(UNPLANNED))}")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--force", action="store_true", help="overwrite a case that is there")
    add("--seed", type=int, default=0, help="of the random inputs (default: 0)")
    add("--inputs", type=Path, nargs="+", metavar="FILE", help="your own inputs, in place of random ones")
    add("--compute", choices=COMPUTES, help="what an element-wise plan computes")
    add("--golden", metavar="FILE.py:FUNCTION", help="your function from the inputs to the golden outputs")
    add("--shape", type=options.integers, help="for a tile instruction or sigmoid")
    add("--dtype", help="for a tile instruction or sigmoid; float and int are 32 bits wide, as in C")

    file_names = parser.add_argument_group("file names", "One for each tensor, as in input1.bin,input2.bin.")
    add = file_names.add_argument
    for role, default in ("input", "NAME.bin"), ("golden", "golden.bin"), ("output", "output.bin"):
        add(f"--{role}-names", type=options.names, metavar="NAMES", help=f"default: {default}")
    tolerance = parser.add_argument_group("tolerance", "For float outputs, in place of the default.")
    options.add_tolerance_options(tolerance)
    options.add_tile_options(parser)
    instructions = parser.add_argument_group("tile instructions", "Each is for those that have the argument.")
    add = instructions.add_argument
    add("--dst-dtype", help="of a conversion, a product or taxpy (default: the first that goes with --dtype)")
    add("--scalar", metavar="NUMBER", help="default: 3")
    add("--mode", choices=ROUNDING_MODES, help="of a conversion (default: rint)")
    add("--saturate", action=argparse.BooleanOptionalAction, help="in a conversion (default: as the NPUs do)")
    add(
        "--window",
        type=options.integers,
        metavar="ROW,COL,ROWS,COLS",
        help="default: the lower right quarter",
    )
    add(
        "--width",
        type=int,
        help="of a narrow src1 (default: 1), or of a product's b (default: the rows of a)",
    )


def execute(args: argparse.Namespace) -> int:
    subject = _subject(args)
    names = {"inputs": args.input_names, "golden": args.golden_names, "outputs": args.output_names}
    case = Case.of(subject).renamed(**{role: given for role, given in names.items() if given is not None})
    tolerances, seed = _tolerances(case, args), checked_int(args.seed, "--seed")
    case = dataclasses.replace(case, tolerances=tolerances, seed=seed)
    golden = None if args.golden is None else functools.partial(golden_outputs, args.golden, subject.outputs)
    paths = case.write(args.output, args.force, args.inputs, golden)

    if args.json:
        bounds = list(map(dataclasses.asdict, tolerances))
        options.print_json({"files": list(map(str, paths)), "tolerance": bounds[0], "tolerances": bounds})
    else:
        named = "; ".join(f"{y.operand.name} {y.tolerance}" for y in case.outputs)
        text = named if len(tolerances) > 1 else tolerances[0]
        print(f"wrote {', '.join(path.name for path in paths)} to {args.output}; tolerance: {text}")
    return 0


def _subject(args: argparse.Namespace) -> Subject:
    kind = UNPLANNED.get(args.plan)
    settings = settings_of(BY_NAME[args.plan]) if args.plan in BY_NAME else ()
    options.refuse_options(args, [name for name in SETTINGS if name not in settings], args.plan)
    if kind is None:
        options.refuse_options(args, ["shape", "dtype", *options.TILE_OPTIONS], "a plan, which has its own")
        subject = PlanSubject(LaunchPlan.load(args.plan), args.compute)
        if args.golden is not None:
            options.refuse_options(args, ["compute"], "a case with --golden")
        elif not subject.runs_on_cpu:
            raise ValueError(
                f"a plan for {subject.op} does not say what is computed, so it needs --compute, one of "
                f"{', '.join(COMPUTES)}, or --golden FILE.py:FUNCTION"
            )
        return subject
    options.refuse_options(args, ["compute", "golden"], args.plan)
    if args.shape is None or args.dtype is None:
        raise ValueError(f"a {args.plan} case needs --shape and --dtype")
    dtype = stored_dtype(args.dtype, "--dtype")
    if issubclass(kind, TileSubject):
        given = {name: getattr(args, name) for name in settings}
        return kind(args.plan, args.shape, dtype, *options.tile_options(args), **given)
    options.refuse_options(args, options.TILE_OPTIONS, args.plan)
    return kind(args.plan, args.shape, dtype)


def _tolerances(case: Case, args: argparse.Namespace) -> list[Tolerance]:
    """Returns each output's tolerance. Indices and counts beside a float output stay exact."""
    if not any(y.dtype in FLOATS for y in case.subject.outputs):
        options.refuse_options(args, options.TOLERANCE_OPTIONS, "a case without a float output")
    given = options.given_options(args, options.TOLERANCE_OPTIONS)
    return [Tolerance(**given) if given and y.operand.dtype in FLOATS else y.tolerance for y in case.outputs]
