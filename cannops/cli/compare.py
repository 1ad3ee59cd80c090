"""`cannops compare`: an output file against the golden one."""

import argparse
import contextlib
import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

from cannops._base.checks import checked_int
from cannops._base.dtypes import DType
from cannops._base.writing import same_file
from cannops._specs import spec_of
from cannops.cli import options
from cannops.cli.run import with_blob_of_folder
from cannops.testing import report
from cannops.testing.cases import OUTPUT, Case, Output, stored_file
from cannops.testing.datafiles import DataFile, stored_dtype
from cannops.testing.errormap import ErrorMap
from cannops.testing.measures import COMPARABLE
from cannops.testing.owners import Owners
from cannops.testing.pairs import FilePair
from cannops.testing.rules import Rule, Tolerance, chosen_rule
from cannops.testing.staleness import refuse_stale
from cannops.testing.subjects import tile_region
from cannops.testing.verdict import Comparison
from cannops.tiling.plan import LaunchPlan

QUIET_SECONDS = 1.0  # A comparison that is over sooner shows no progress.


class _Check(NamedTuple):
    """One output to compare, the tolerance that holds if none is given, and the plan that it came from."""

    name: str
    files: FilePair
    tolerance: Tolerance
    plan: LaunchPlan | None


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "compare", "check an output against the golden one", execute)
    parser.epilog = (
        "A file is headerless, .npy, .npz, .pt, .safetensors or the text that DumpTensor prints. "
        "FILE:NAME picks one of its arrays."
    )
    add = parser.add_argument
    add("first", type=Path, metavar="DIR|OUTPUT", help="a case's folder, or an output file")
    add(
        "second",
        type=Path,
        nargs="?",
        metavar="FILE",
        help=f"after a folder, the output (default: its {OUTPUT}); after a file, the golden one",
    )
    add("--only", metavar="NAME", help="the one output to compare, of a case that has several")
    add("--dtype", help="of headerless files; float and int are 32 bits wide, as in C")
    add("--golden-dtype", metavar="DTYPE", help="of a headerless golden file that is wider than the output")
    add("--shape", type=options.integers, help="of headerless files (default: flat)")
    add("--start", type=int, metavar="INDEX", help="the output is only a part, which begins at this element")
    add("--plan", type=Path, metavar="FILE", help="name the cores and tiles that own the mismatches")
    add("--plot", type=Path, metavar="FILE", help="draw where the errors lie, as .png, .svg or .pdf")
    tolerance = parser.add_argument_group("tolerance", "Exact, or the case's own, unless one is given.")
    options.add_tolerance_options(tolerance)
    tolerance.add_argument(
        "--vendor-eps",
        type=float,
        metavar="EPS",
        help="the vendor's looser rule instead: an element fails if its absolute and relative errors "
        "both exceed EPS, and a share EPS of them may fail",
    )
    options.add_tile_options(parser)


def execute(args: argparse.Namespace) -> int:
    given = _given_rule(args)
    checks = _checks_of_case(args, given) if args.first.is_dir() else [_check_of_two_files(args)]
    verdicts = {check.name: _compare(check, given, args.plot) for check in checks}
    match, several = all(comparison.passed for comparison, _ in verdicts.values()), len(verdicts) > 1
    if args.plan and verdicts[checks[0].name][1] is None:
        options.print_note(f"{args.plan} does not tie elements of the output to cores, so none is named")
    if not args.json:
        for name, verdict in verdicts.items():
            text = report.as_text(*verdict)
            print(f"{name}: {text}" if several else text)
    elif several:
        outputs = [{"name": name, **report.as_json(*verdict)} for name, verdict in verdicts.items()]
        options.print_json({"match": match, "outputs": outputs})
    else:
        options.print_json(report.as_json(*verdicts[checks[0].name]))
    return 0 if match else 1


def _compare(check: _Check, given: Rule | None, plot: Path | None) -> tuple[Comparison, Owners | None]:
    from tqdm import tqdm  # It is slow to import, and no other command needs it.

    files = check.files
    refuse_stale(files.output.path)
    rule = _allowing_for_storage(given or check.tolerance, files)
    owners, picture = _owners(check.plan) if check.plan else None, None
    if plot:
        options.refuse_overwriting(plot, [files.output.path, files.golden.path])
        picture = ErrorMap(files.compared_shape, files.compared_range, plot)

    # With disable=None, only a terminal shows the bar.
    with tqdm(
        desc="comparing",
        total=files.size,
        unit="",
        unit_scale=True,
        delay=QUIET_SECONDS,
        leave=False,
        disable=None,
    ) as bar:
        comparison = files.compare(rule, [each for each in (owners, picture) if each], bar.update)
    if plot and picture:
        options.write_outputs([(plot, picture.draw(report.headline(comparison)))])
    if same_file(files.output.path, files.golden.path) and files.output.name == files.golden.name:
        options.print_warning(f"{files.output.label} was compared with itself")
    return comparison, owners


def _given_rule(args: argparse.Namespace) -> Rule | None:
    """Returns the rule that the options ask for, or None if they ask for none."""
    bounds = options.given_options(args, options.TOLERANCE_OPTIONS)
    if not bounds and args.vendor_eps is None:
        return None
    return chosen_rule(Tolerance(**bounds), args.vendor_eps)


def _checks_of_case(args: argparse.Namespace, given: Rule | None) -> list[_Check]:
    """Returns a check for each of the case's outputs, or for the one that was asked for."""
    fixed_by_case = ["dtype", "golden_dtype", "shape", "plan", *options.TILE_OPTIONS]
    options.refuse_options(args, fixed_by_case, "a case, which has its own")
    folder, case = args.first, Case.load(args.first)
    outputs = [output for output in case.outputs if args.only in (None, output.operand.name)]
    if not outputs or ((args.second or args.plot) and len(outputs) > 1):
        names = ", ".join(y.name for y in case.subject.outputs)
        raise ValueError(f"--only must name one of the case's outputs: {names}")
    plan, tile = None, case.subject.tile
    with contextlib.suppress(OSError, ValueError):  # A bad blob only leaves the cores unnamed.
        plan = with_blob_of_folder(case, folder).subject.plan

    def check(of: Output) -> _Check:
        name, shape, dtype = of.operand
        output = DataFile.find(args.second or stored_file(folder / of.file))
        output = output.completed(dtype, shape if args.start is None else None)
        golden = DataFile.find(stored_file(folder / of.golden_file)).completed(dtype, shape)
        if given is None:  # The case's tolerance counts ulp of its own dtype.
            output.check_dtype(dtype)
        if args.second is None and same_file(output.path, golden.path):
            raise ValueError(f"{output.path} is a link to {golden.path}, so the two cannot differ")
        return _Check(name, FilePair(output, golden, shape, tile, _start(args, tile)), of.tolerance, plan)

    return list(map(check, outputs))


def _check_of_two_files(args: argparse.Namespace) -> _Check:
    if args.second is None:
        raise ValueError(f"{args.first} is not a case's folder; give one, or an output and a golden file")
    options.refuse_options(args, ["only"], "two files")
    plan = args.plan and LaunchPlan.load(args.plan)
    output, golden = DataFile.find(args.first), DataFile.find(args.second)
    output_dtype, golden_dtype = _dtypes(args, output, golden, plan)

    # The shape is the golden file's, unless only the output has a header.
    shape = args.shape
    if shape is None and golden.stored:
        shape = golden.stored.shape
    elif shape is None and output.stored and args.start is None:
        shape = output.stored.shape
    golden = golden.completed(golden_dtype, shape)
    shape = golden.array.shape if shape is None else shape
    if plan:
        shape = _planned_shape(plan, shape, args.plan)
    output = output.completed(output_dtype, shape if args.start is None else None)

    tile = None
    if options.given_options(args, options.TILE_OPTIONS):
        options.refuse_options(args, ["plan"], "tiles")
        tile = tile_region(shape, output.array.dtype, *options.tile_options(args))
    return _Check("", FilePair(output, golden, shape, tile, _start(args, tile)), Tolerance(), plan)


def _dtypes(
    args: argparse.Namespace, output: DataFile, golden: DataFile, plan: LaunchPlan | None
) -> tuple[DType | None, DType | None]:
    """Returns the dtype to assume for each file if it states none: the one given, the other file's or the plan's."""
    dtype, golden_dtype = (
        None if spelling is None else stored_dtype(spelling, option, COMPARABLE)
        for option, spelling in (("--dtype", args.dtype), ("--golden-dtype", args.golden_dtype))
    )
    # An option that no file needs is still a claim about one of them.
    if golden_dtype is not None and golden.stated_dtype is not None:
        golden.check_dtype(golden_dtype)
    is_golden_known = golden.stated_dtype is not None or golden_dtype is not None
    if dtype is not None and output.stated_dtype is not None and is_golden_known:
        output.check_dtype(dtype)

    def first_known(*choices: DType | None) -> DType | None:
        return next((choice for choice in choices if choice is not None), None)

    planned = plan.outputs[0].dtype if plan and len({each.dtype for each in plan.outputs}) == 1 else None
    return (
        first_known(dtype, planned, golden.stated_dtype, golden_dtype),
        first_known(golden_dtype, dtype, output.stated_dtype, planned),
    )


def _planned_shape(plan: LaunchPlan, shape: tuple[int, ...], path: Path) -> tuple[int, ...]:
    """Checks that files of `shape` can be the plan's output, and gives flat ones its shape."""
    spec_of(plan).check_bounds(plan)
    for output in plan.outputs:
        if output.size == math.prod(shape):
            return shape if len(shape) > 1 else output.shape
    raise ValueError(
        f"{path} plans an output of shape {plan.outputs[0].shape}, and the golden one has {shape}"
    )


def _start(args: argparse.Namespace, tile: object) -> int:
    if tile is not None:
        options.refuse_options(args, ["start"], "tiles")
    return checked_int(args.start or 0, "--start")


def _owners(plan: LaunchPlan) -> Owners | None:
    shares = spec_of(plan).output_shares(plan)
    return None if shares is None else Owners(shares)


def _allowing_for_storage(rule: Rule, files: FilePair) -> Rule:
    """Returns the rule, widened by the digits that a file of printed numbers has lost."""
    if not files.storage_error or not isinstance(rule, Tolerance):
        return rule
    options.print_note(f"DumpTensor prints six decimals, so {files.storage_error:g} is added to atol")
    return dataclasses.replace(rule, atol=rule.atol + files.storage_error)
