"""`cannops run`: executes a case or a plan on files."""

import argparse
import contextlib
import dataclasses
import sys
from pathlib import Path

from cannops._base import files
from cannops._base.dtypes import Array
from cannops.cli import options
from cannops.ops.devices import npu_index
from cannops.testing.cases import COMPUTES, OUTPUT, TILING, Case, spellings
from cannops.testing.datafiles import array_contents
from cannops.testing.launch import launch_case
from cannops.testing.staleness import stale_unless_finished
from cannops.tiling import LaunchPlan


def register(commands: options.Commands) -> None:
    add = options.add_command(
        commands, "run", "execute a case or a plan, and write its output", execute
    ).add_argument
    add("source", type=Path, metavar="DIR|PLAN", help="a case's folder, or a plan file")
    add("inputs", type=Path, nargs="*", default=[], help=".npy or headerless files (default: the case's own)")
    add("--device", default="cpu", help="cpu (the default), npu, npu:1 or auto")
    add(
        "-o", "--output", type=Path, metavar="FILE", help=f".npy or headerless (default: the case's {OUTPUT})"
    )
    add("--force", action="store_true", help="let the output overwrite an input or a case's own file")
    add("--compute", choices=COMPUTES, help="what an element-wise plan computes on the CPU")
    add("--kernel", type=Path, metavar="FILE", help="the manifest or bare binary to launch on the NPU")
    add("--kernel-name", metavar="NAME", help="the function in a bare binary")


def execute(args: argparse.Namespace) -> int:
    folder = args.source if args.source.is_dir() else None
    output = args.output or (folder or Path()) / OUTPUT
    if not args.force:
        sources = [args.source, *args.inputs, args.kernel, *_case_files(output.parent, args.source)]
        options.refuse_overwriting(output, sources, "name another file, or use --force")

    # `compare` must take neither the old output nor a file that stands in for it for this run's result.
    old_outputs = spellings(folder / OUTPUT) if folder and output in spellings(folder / OUTPUT) else [output]
    with stale_unless_finished(old_outputs):
        if folder:
            options.refuse_options(args, "compute", "a case, which has its own")
            case = _with_blob_of_folder(Case.load(folder), folder)
            paths = args.inputs or case.input_files(folder)
        else:
            case, paths = Case.of_plan(LaunchPlan.load(args.source), args.compute), args.inputs
        result = _execute(case, case.read_inputs(paths), args)
        options.write_outputs([(output, array_contents(output, result))])
    if args.json:
        options.print_json({"output": str(output), "shape": result.shape, "dtype": result.dtype.name})
    else:
        print(f"wrote {output}: {result.dtype} {list(result.shape)}")
    return 0


def _case_files(*folders: Path) -> list[Path]:
    """The files that make up the case in each of `folders`, where there is one."""
    paths = []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            paths += Case.load(folder).defining_files(folder)
    return paths


def _execute(case: Case, inputs: list[Array], args: argparse.Namespace) -> Array:
    if args.kernel is None:
        options.refuse_options(args, "kernel_name", "a run without --kernel")
        return case.execute(inputs, args.device)
    index = npu_index(args.device)
    if index is None:
        raise ValueError(f"--kernel needs --device npu or npu:<index>; got {args.device!r}")
    if (args.kernel.suffix == ".json") == bool(args.kernel_name):
        raise ValueError("--kernel is either a manifest (.json), or a bare binary with --kernel-name")
    return launch_case(case, inputs, index, args.kernel, args.kernel_name)


def _with_blob_of_folder(case: Case, folder: Path) -> Case:
    """A host program launches with the folder's blob, so an edit to that file counts here too."""
    if case.plan is None:
        return case
    path = folder / TILING
    data = files.read_small_file(path)
    with files.naming_file(path):
        tiling = case.plan.tiling.from_bytes(data)
    if changes := tiling.diff(case.plan.tiling):
        print(
            f"cannops: note: using {path}, which differs from the plan in {', '.join(changes)}",
            file=sys.stderr,
        )
    return dataclasses.replace(case, plan=dataclasses.replace(case.plan, tiling=tiling))
