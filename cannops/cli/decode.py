"""`cannops decode`: a blob's fields, its failed checks, and its differences from another."""

import argparse
import os
import re
import sys

from cannops._base import files
from cannops._specs import SPECS
from cannops.cli import options
from cannops.tiling import LaunchPlan
from cannops.tiling.blobs import FORMS
from cannops.tiling.structs import Struct


def register(commands: options.Commands) -> None:
    add = options.add_command(
        commands, "decode", "show and check the fields of a tiling blob", execute
    ).add_argument
    add("op", choices=SPECS)
    add("blob", help="a file, a plan's .json, the text itself, or - for standard input")
    add("other", nargs="?", help="a second blob to compare it with")
    add("--format", choices=FORMS, help="of the first blob; needed only where it is ambiguous")
    add("--other-format", choices=FORMS, help="of the second blob")
    add("--offset", type=int, metavar="BYTES", help="where the first blob starts in a longer dump")


def execute(args: argparse.Namespace) -> int:
    blob = _read(args.op, args.blob, args.format, args.offset)
    problems = list(blob._problems())
    differences = None if args.other is None else blob.diff(_read(args.op, args.other, args.other_format))
    if args.json:
        failed = [{"field": problem.field, "message": str(problem)} for problem in problems]
        options.print_json({"fields": blob.to_dict(), "failed_checks": failed, "differences": differences})
    else:
        options.print_table(blob.to_dict())
        print("\n".join(f"failed: {problem}" for problem in problems) or "all checks pass")
        if differences is not None:
            lines = (f"differs: {path} is {a} here, {b} there" for path, (a, b) in differences.items())
            print("\n".join(lines) or "the blobs are equal")
    return 1 if problems or differences else 0


def _read(op: str, source: str, form: str | None, offset: int | None = None) -> Struct:
    struct = SPECS[op].struct
    if source == "-":
        return struct.parse(sys.stdin.buffer.read(files.MAX_FILE_BYTES + 1), form, offset=offset)
    # No form of blob has a slash or an extension, so a mistyped file name is reported as one.
    if not os.path.exists(source) and not re.fullmatch(r"\S*(/\S*|\.\w+)", source):
        return struct.parse(source, form, offset=offset)
    if source.lower().endswith(".json"):
        plan = LaunchPlan.load(source)
        if plan.op != op:
            raise ValueError(f"{source} is a plan for {plan.op}, not {op}")
        return struct.from_bytes(plan.tiling)
    data = files.read_small_file(source)
    with files.naming_file(source):
        return struct.parse(data, form, offset=offset)
