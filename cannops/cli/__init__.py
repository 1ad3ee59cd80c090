"""The `cannops` command."""

import contextlib
import importlib
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import TextIO

import cannops
from cannops._base.writing import descriptor_of
from cannops.cli.options import STDOUT, Parser
from cannops.npu import NpuError

__all__ = ["main"]

# Each is a module of this package.
COMMANDS = ("info", "plan", "layout", "decode", "encode", "log", "case", "run", "compare", "inspect")

ERROR = 2  # 1 is a verdict: the outputs differ, or a blob fails a check
KILLED_BY = 128  # plus a signal's number, as a shell reports it


def build_parser(names: Sequence[str] = COMMANDS) -> Parser:
    parser = Parser(prog="cannops", description="Plan, decode and test Ascend NPU kernels.")
    parser.add_argument("--version", action="version", version=f"cannops {cannops.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in names:
        importlib.import_module(f"cannops.cli.{name}").register(commands)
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
        with _standard_streams(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            words = sys.argv[1:] if argv is None else argv
            # Loading only the command that is named spares it the libraries of the others.
            args = build_parser([name for name in words[:1] if name in COMMANDS] or COMMANDS).parse_args(
                words
            )
            status: int = args.execute(args)
    except KeyboardInterrupt:
        return KILLED_BY + signal.SIGINT
    except (ValueError, TypeError, OverflowError, OSError, MemoryError, ImportError, NpuError) as error:
        if isinstance(error, BrokenPipeError) and descriptor_of(error.filename or "/dev/stdout") == STDOUT:
            return KILLED_BY + signal.SIGPIPE  # the reader, such as `head`, has seen enough
        return _fail(f"cannops: error: {_one_line(error)}\n")
    except Exception:  # a bug; left to Python it would exit with 1, which is a verdict
        return _fail(traceback.format_exc())
    return status


@contextlib.contextmanager
def _standard_streams() -> Iterator[None]:
    """Makes a standard output that is closed or full an error, and lets the other two streams be closed."""
    stdin, stdout, stderr = sys.stdin, sys.stdout, sys.stderr
    if stdout is None:
        raise ValueError("standard output is closed")
    if isinstance(stdout, io.TextIOWrapper) and stdout.errors == "strict":
        stdout.reconfigure(errors="backslashreplace")  # a file's name need not be in the terminal's encoding
    sys.stdin, sys.stderr = stdin or io.TextIOWrapper(io.BytesIO()), stderr or io.StringIO()
    try:
        yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = stdin, stdout, stderr
        try:
            stdout.flush()
        except OSError as error:
            _abandon(stdout)
            raise OSError(error.errno, error.strerror, "/dev/stdout") from None


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"cannops: warning: {message}", file=sys.stderr)


def _fail(message: str) -> int:
    if sys.stderr is not None:
        try:
            print(message, end="", file=sys.stderr, flush=True)
        except OSError:
            _abandon(sys.stderr)
    return ERROR


def _abandon(stream: TextIO) -> None:
    """Drops what a broken stream still holds. Python would try it again at exit, and change the status."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__
