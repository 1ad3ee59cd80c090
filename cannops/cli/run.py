"""`cannops run`: executes a case or a plan on files."""

import argparse
import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cannops._base import files
from cannops._base.dtypes import Array
from cannops.cli import options
from cannops.npu import Device, Kernel, inspect
from cannops.ops.devices import npu_index
from cannops.testing.cases import OUTPUT, TILING, Case, bin_and_npy
from cannops.testing.datafiles import array_contents, split_reference
from cannops.testing.staleness import stale_unless_finished
from cannops.testing.subjects import COMPUTES, PlanSubject
from cannops.tiling.plan import LaunchPlan

VECTOR_MAGIC = "RT_DEV_BINARY_MAGIC_ELF_AIVEC"


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "run", "execute a case or a plan, and write its output", execute)
    add = parser.add_argument
    add("source", type=Path, metavar="DIR|PLAN", help="a case's folder, or a plan file")
    add("inputs", type=Path, nargs="*", default=[], help=".npy or headerless files (default: the case's own)")
    add("--device", default="cpu", help="cpu (the default), npu, npu:1 or auto")
    add(
        "-o",
        "--output",
        type=Path,
        action="append",
        metavar="FILE",
        help=f".npy or headerless; once for each output (default: the case's own, such as {OUTPUT})",
    )
    add("--force", action="store_true", help="let the output overwrite an input or a case's own file")
    add("--compute", choices=COMPUTES, help="what an element-wise plan computes on the CPU")
    add(
        "--kernel",
        type=Path,
        metavar="FILE",
        help="the manifest, binary or host library to launch on the NPU",
    )
    add("--kernel-name", metavar="NAME", help="which kernel, if the binary has several")


def execute(args: argparse.Namespace) -> int:
    folder = args.source if args.source.is_dir() else None
    own_outputs = [(folder or Path()) / name for name in _output_names(args.source)]
    outputs = args.output or own_outputs
    if not args.force:
        inputs = [split_reference(reference)[0] for reference in args.inputs]
        for output in outputs:
            sources = [args.source, *inputs, args.kernel, *_case_files(output.parent, args.source)]
            options.refuse_overwriting(output, sources, "name another file, or use --force")

    # If this run fails, `compare` must not mistake an old output, as .bin or as .npy, for its result.
    stand_ins = [names for names in map(bin_and_npy, own_outputs) if folder and set(names) & set(outputs)]
    with stale_unless_finished(set(outputs).union(*stand_ins)):
        if folder:
            options.refuse_options(args, ["compute"], "a case, which has its own")
            case = with_blob_of_folder(Case.load(folder), folder)
            paths = args.inputs or case.input_files(folder)
        else:
            case, paths = Case.of(PlanSubject(LaunchPlan.load(args.source), args.compute)), args.inputs
        if len(outputs) != len(case.outputs):
            names = ", ".join(y.name for y in case.subject.outputs)
            raise ValueError(f"give -o once for each output ({names}); got {len(outputs)}")
        results = list(zip(outputs, _execute(case, case.read_inputs(paths), args), strict=True))
        options.write_outputs([(path, array_contents(path, result)) for path, result in results])
    if args.json:
        written = [{"output": str(path), "shape": y.shape, "dtype": y.dtype.name} for path, y in results]
        options.print_json(written[0] if len(written) == 1 else {"outputs": written})
    else:
        for path, result in results:
            print(f"wrote {path}: {result.dtype} {list(result.shape)}")
    return 0


def _output_names(source: Path) -> Sequence[str]:
    """Returns the default names of the outputs. A source that cannot be read is reported later, once they are stale."""
    with contextlib.suppress(OSError, ValueError):
        if source.is_dir():
            return Case.load(source).names.outputs
        if source.is_file():  # A pipe can be read only once.
            return Case.of(PlanSubject(LaunchPlan.load(source))).names.outputs
    return [OUTPUT]


def _case_files(*folders: Path) -> list[Path]:
    """Returns the files that make up the case in each of `folders`, where there is one."""
    paths = []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            paths += Case.load(folder).defining_files(folder)
    return paths


def _execute(case: Case, inputs: list[Array], args: argparse.Namespace) -> tuple[Array, ...]:
    if args.kernel is None:
        options.refuse_options(args, ["kernel_name"], "a run without --kernel")
        return case.subject.execute(inputs, args.device)
    index = npu_index(args.device)
    if index is None:
        raise ValueError(f"--kernel needs --device npu or npu:<index>; got {args.device!r}")
    with Device(index) as device, _load(device, args.kernel, args.kernel_name) as kernel:
        return case.subject.launch(device, kernel, inputs)


def _load(device: Device, path: Path, name: str | None) -> Kernel:
    """Loads a kernel. One that is named is taken for a vector kernel unless its file says otherwise."""
    is_vector = name is not None
    if is_vector:
        with contextlib.suppress(ValueError):  # If the file is damaged, `load` says so.
            is_vector = all(kernel.core in ("vector", None) for kernel in inspect(path))
    return device.load(path, name=name, magic=VECTOR_MAGIC if is_vector else None)


def with_blob_of_folder(case: Case, folder: Path) -> Case:
    """Returns the case with the tiling in its folder's blob. A host program launches with that, edits included."""
    if (plan := case.subject.plan) is None:
        return case
    path = folder / TILING
    data = files.read_small_file(path)
    with files.naming_file(path):
        tiling = plan.tiling.from_bytes(data)
    if changes := tiling.diff(plan.tiling):
        options.print_note(f"using {path}, which differs from the plan in {', '.join(changes)}")
    subject = PlanSubject(dataclasses.replace(plan, tiling=tiling), case.subject.compute)
    return dataclasses.replace(case, subject=subject)
