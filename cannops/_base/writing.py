"""Writes files whole or not at all. Everything that cannops stores goes through `write_files`.

Each file is written to a draft in its folder. Only when all drafts are on the disk do they take their
places, by renaming. A pipe, a device or an open descriptor cannot be replaced, so it is written as it is.
"""

import contextlib
import errno
import os
import shutil
import signal
import stat
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

from cannops._base.files import StrPath

Contents: TypeAlias = bytes | Sequence[bytes | memoryview]  # A file may be given in pieces.

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MAX_LINKS = 40  # Linux follows no more than this.


def write_files(
    files: Sequence[tuple[StrPath, Contents]],
    *,
    remove: Collection[StrPath] = (),
    folder: StrPath | None = None,
) -> None:
    """Writes every (path, contents) pair, or raises an error that names the path and changes no file.

    A file keeps its permissions, and a symbolic link is followed. The names in `remove` go, in their order,
    just before the new files arrive in theirs; a link among them goes itself, and what it leads to stays.
    `folder` is made first, if it is missing.
    """
    for index, (path, _) in enumerate(files):
        for earlier, _ in files[:index]:
            if path not in remove and same_file(earlier, path):
                raise ValueError(f"two outputs are both {os.fspath(path)}")
    for path in remove:
        if os.path.isdir(path) and not os.path.islink(path):
            raise _os_error(errno.EISDIR, path)

    with _orderly_stop() as hold_signals, contextlib.ExitStack() as cleanup:
        if folder is not None:
            _make_folder(folder, cleanup)
        renames, streams = [], []
        for path, contents in files:
            with _naming(path):
                target = os.fspath(path) if path in remove else _file_to_replace(path)
                if target is None:
                    streams.append((path, contents))
                    continue
                draft = os.path.join(os.path.dirname(target), f".cannops-{uuid.uuid4().hex}")
                cleanup.callback(_discard, draft)
                _write_draft(draft, target, contents)
                renames.append((path, draft, target))
        for path, contents in streams:
            with _naming(path), _open_stream(path) as stream:
                _write(stream, contents)

        hold_signals()
        for path in remove:
            os.unlink(path)
        for path, draft, target in renames:
            with _naming(path):
                os.replace(draft, target)


def same_file(first: StrPath, second: StrPath) -> bool:
    """Returns whether two paths name one stored file, now or once it is written. A pipe or device stores nothing."""
    try:
        return os.path.samefile(first, second) and os.path.isfile(first)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def descriptor_of(path: StrPath) -> int | None:
    """Returns the descriptor of this process that a path such as /dev/stdout or /dev/fd/3 stands for, if any."""
    descriptors, step = os.path.realpath("/proc/self/fd"), os.fspath(path)
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(step)
        if name.isdecimal() and os.path.realpath(folder) == descriptors:
            return int(name)
        if not os.path.islink(step):
            break
        step = os.path.join(folder, os.readlink(step))
    return None


def _make_folder(path: StrPath, cleanup: contextlib.ExitStack) -> None:
    """Makes a folder and its parents. The cleanup removes those that are new and have stayed empty."""
    for folder in reversed([Path(path), *Path(path).parents]):
        if not os.path.lexists(folder):
            cleanup.callback(_discard, folder, os.rmdir)
    os.makedirs(path, exist_ok=True)


def _file_to_replace(path: StrPath) -> str | None:
    """Returns the real path of the regular file that `path` names or will name, or None for anything else."""
    if descriptor_of(path) is not None or os.path.basename(path) in ("", ".", ".."):
        return None
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        if not os.access(path, os.W_OK):  # Renaming would get round the file's own protection.
            raise _os_error(errno.EACCES, path)
    return os.path.realpath(path)


def _write_draft(draft: str, target: str, contents: Contents) -> None:
    replaces = os.path.isfile(target)
    # The draft of a private file must never be readable by others.
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if replaces else 0o666)
    with open(descriptor, "wb") as file:
        _write(file, contents)
        if replaces:
            old = os.stat(target)
            for owner in (-1, old.st_gid), (old.st_uid, -1):
                with contextlib.suppress(OSError):  # Only root may give a file away.
                    os.chown(descriptor, *owner)
            with contextlib.suppress(OSError):  # Some file systems have no permissions.
                shutil.copystat(target, draft)
                os.utime(descriptor)
        os.fsync(descriptor)


def _open_stream(path: StrPath) -> BinaryIO:
    descriptor = descriptor_of(path)
    # Opened again by name, a log that the shell appends to would be emptied.
    return open(path, "wb") if descriptor is None else open(descriptor, "wb", closefd=False)


def _write(file: BinaryIO, contents: Contents) -> None:
    for piece in [contents] if isinstance(contents, bytes) else contents:
        file.write(piece)
    file.flush()


def _discard(path: StrPath, remove: Callable[[StrPath], None] = os.unlink) -> None:
    with contextlib.suppress(OSError):  # It was renamed or never made, and must not hide the first error.
        remove(path)


def _os_error(code: int, path: StrPath) -> OSError:
    return OSError(code, os.strerror(code), os.fspath(path))


@contextlib.contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    """Makes an OSError name `path`, where it would name a draft or nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


class _Stopped(BaseException):
    """Unwinds the stack for a signal that would otherwise end the process on the spot."""


@contextlib.contextmanager
def _orderly_stop() -> Iterator[Callable[[], None]]:
    """Lets the block clean up before a signal to stop takes its usual effect.

    Once the block has called the function that it is given, such a signal waits for the block's end.
    """
    previous = {}
    received: list[int] = []
    held = False

    def hold() -> None:
        nonlocal held
        held = True

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        if not held:
            hold()  # A second signal must not interrupt the cleanup.
            raise _Stopped

    try:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                handler = signal.getsignal(number)
                # A handler of the program's own may mean to carry on, so it is left in place.
                if handler in (signal.SIG_DFL, signal.default_int_handler):
                    previous[number] = handler
                    signal.signal(number, on_signal)
        yield hold
    finally:
        hold()
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
