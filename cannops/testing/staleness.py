"""Tells the output that a failed run left untouched from a result of that run.

Deleting the old output would lose a file, and keeping it as it is would let it pass a comparison. So a run
begins by setting its modification time to a mark in the past. That needs no room on a full disk, outlasts a
crash, and is undone by any program that writes the file again.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cannops._base.writing import descriptor_of

# 25 July 1980, in nanoseconds: a time that every file system can hold, and that no archiver gives its files.
_MARK = 333_333_332 * 10**9


@contextlib.contextmanager
def stale_unless_finished(outputs: Iterable[Path]) -> Iterator[None]:
    """Marks those of `outputs` that exist as stale, and lifts the mark only if the block succeeds."""
    marked = {}
    for path in outputs:
        with contextlib.suppress(OSError):  # It is absent, or belongs to another user.
            if path.is_file() and descriptor_of(path) is None:
                before = path.stat()
                os.utime(path, ns=(before.st_atime_ns, _MARK))
                marked[path] = before.st_atime_ns, before.st_mtime_ns
    yield
    for path, times in marked.items():
        if _is_stale(path):
            os.utime(path, ns=times)


def refuse_stale(output: Path) -> None:
    if _is_stale(output):
        raise ValueError(
            f"{output} is older than the last run, which did not finish; "
            "run it again, or touch the file to compare it as it is"
        )


def _is_stale(path: Path) -> bool:
    return path.stat().st_mtime_ns == _MARK
