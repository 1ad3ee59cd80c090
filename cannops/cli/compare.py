"""`cannops compare`: an output file against the golden one."""

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cannops._base.dtypes import native
from cannops._base.writing import same_file
from cannops.cli import options
from cannops.testing.cases import OUTPUT, Case, stored_file
from cannops.testing.comparison import Comparison, Difference, Tolerance
from cannops.testing.datafiles import DataFile, TileRegion, compare_files, stored_dtype
from cannops.testing.staleness import refuse_stale
from cannops.testing.subjects import tile_region

QUIET_SECONDS = 1.0  # a comparison that is over sooner shows no progress


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "compare", "check an output against the golden one", execute)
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
    add("--shape", type=options.integers, help="of two headerless files (default: flat)")
    add = parser.add_argument_group(
        "tolerance", "Exact, or the case's own, unless one is given."
    ).add_argument
    add("--ulp", type=int, help="representable values between the two")
    add("--rtol", type=float, help="relative to the golden value")
    add("--atol", type=float, help="absolute; added to the relative one")
    options.add_tile_options(parser)


def execute(args: argparse.Namespace) -> int:
    if args.first.is_dir():
        comparisons = _compare_case(args)
    else:
        options.refuse_options(args, "only", "two files")
        actual, golden, shape = _two_files(args)
        tile = None
        if (args.order, args.fractal_size, args.valid) != (None, None, None):
            tile = tile_region(shape, native(golden.dtype), *options.tile_options(args))
        comparisons = [("", _compare(args, actual, golden, shape, Tolerance(), tile))]
    match, several = not any(each.mismatches for _, each in comparisons), len(comparisons) > 1
    if not args.json:
        print(*(f"{name}: " * several + str(each) for name, each in comparisons), sep="\n")
    elif several:
        options.print_json(
            {"match": match, "outputs": [{"name": name, **_as_json(each)} for name, each in comparisons]}
        )
    else:
        options.print_json(_as_json(comparisons[0][1]))
    return 0 if match else 1


def _compare_case(args: argparse.Namespace) -> list[tuple[str, Comparison]]:
    """Returns the name and the verdict of each of the case's outputs, or of the one that was asked for."""
    options.refuse_options(args, "dtype shape order fractal_size valid", "a case, which has its own")
    case = Case.load(args.first)
    outputs = [output for output in case.outputs if args.only in (None, output.operand.name)]
    if not outputs or (args.second and len(outputs) > 1):
        names = ", ".join(y.name for y in case.subject.outputs)
        raise ValueError(f"--only must name one of the case's outputs: {names}")
    comparisons = []
    for (name, shape, dtype), file, golden_file, tolerance in outputs:
        actual = DataFile.inspect(args.second or stored_file(args.first / file), dtype, shape)
        golden = DataFile.inspect(stored_file(args.first / golden_file), dtype, shape)
        if args.second is None and same_file(actual.path, golden.path):
            raise ValueError(f"{actual.path} is a link to {golden.path}, so the two cannot differ")
        comparisons.append((name, _compare(args, actual, golden, shape, tolerance, case.subject.tile)))
    return comparisons


def _compare(
    args: argparse.Namespace,
    actual: DataFile,
    golden: DataFile,
    shape: tuple[int, ...],
    tolerance: Tolerance,
    tile: TileRegion | None,
) -> Comparison:
    refuse_stale(actual.path)
    if given := {name: getattr(args, name) for name in vars(tolerance) if getattr(args, name) is not None}:
        tolerance = Tolerance(**given)

    with _progress_line() as progress:
        comparison = compare_files(actual, golden, shape, tolerance, tile, progress)
    if same_file(actual.path, golden.path):
        print(f"cannops: warning: {actual.path} was compared with itself", file=sys.stderr)
    return comparison


def _two_files(args: argparse.Namespace) -> tuple[DataFile, DataFile, tuple[int, ...]]:
    if args.second is None:
        raise ValueError(f"{args.first} is not a case's folder; give one, or an output and a golden file")
    dtype = None if args.dtype is None else stored_dtype(args.dtype, "--dtype")
    # The golden file sets the measure, unless only the output has a header to tell of it.
    told_by_output = args.first.suffix.lower() == ".npy" and args.second.suffix.lower() != ".npy"
    model = DataFile.inspect(args.first if told_by_output else args.second, dtype, args.shape)
    shape = model.shape if args.shape is None else args.shape
    actual, golden = (
        DataFile.inspect(path, native(model.dtype), shape) for path in (args.first, args.second)
    )
    return actual, golden, shape


@contextlib.contextmanager
def _progress_line() -> Iterator[Callable[[float], None]]:
    start, shown = time.monotonic(), ""

    def show(fraction: float) -> None:
        nonlocal shown
        line = f"comparing: {fraction:4.0%}"
        if line != shown and time.monotonic() - start >= QUIET_SECONDS and sys.stderr.isatty():
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            shown = line

    try:
        yield show
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)


def _as_json(comparison: Comparison) -> dict[str, Any]:
    def number(value: Any) -> Any:
        """JSON has no NaN or infinity, so those are strings."""
        plain = value.item() if hasattr(value, "item") else value
        return plain if math.isfinite(plain) else str(plain)

    def entry(difference: Difference) -> dict[str, Any]:
        at, actual, expected, ulp = difference
        return {"at": at, "actual": number(actual), "expected": number(expected), "ulp": number(ulp)}

    return {
        "match": not comparison.mismatches,
        "compared": comparison.compared,
        "mismatches": comparison.mismatches,
        "tolerance": vars(comparison.tolerance),
        "worst_ulp": number(comparison.worst_ulp),
        "worst": comparison.worst and entry(comparison.worst),
        "first": list(map(entry, comparison.first)),
    }
