"""The `cannops` command."""

import os
import sys
from collections.abc import Sequence

import cannops
from cannops.cli import case, compare, decode, info, plan, run
from cannops.cli.options import Parser
from cannops.npu import NpuError

__all__ = ["main"]

ERROR = 2  # 1 is a verdict: the outputs differ, or a blob fails a check


def build_parser() -> Parser:
    parser = Parser(prog="cannops", description="Plan, decode and test Ascend NPU kernels.")
    parser.add_argument("--version", action="version", version=f"cannops {cannops.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in info, plan, decode, case, run, compare:
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status: 0, 1 for a failed check or comparison, 2 for an error.

    >>> import cannops.cli
    >>> cannops.cli.main(["plan", "sigmoid", "128", "--dtype", "float32"])
    max  512
    min  256
    0
    """
    try:
        args = build_parser().parse_args(argv)
        status: int = args.execute(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough; keep the final flush quiet
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OverflowError, OSError, MemoryError, NpuError) as error:
        print("cannops: error:", _one_line(error), file=sys.stderr)
        return ERROR
    return status


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__
