"""Locks that a fork waits for.

A forked child has only the thread that forked. A lock that another thread held would stay locked for good, and
what it guards would be half changed. The locks are reentrant, because on Python 3.14 a Ctrl-C at the start of `with`
can leave one held.
"""

import os
import threading
import weakref

_registry = threading.RLock()
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_held_for_fork: "list[threading.RLock]" = []


def fork_safe_lock() -> "threading.RLock":
    """Returns a new reentrant lock. Whoever needs several of these must take them in the order of their ids."""
    lock = threading.RLock()
    with _registry:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    _registry.acquire()
    for lock in sorted(_locks, key=id):
        lock.acquire()
        _held_for_fork.append(lock)


def _release_all() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _registry.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
