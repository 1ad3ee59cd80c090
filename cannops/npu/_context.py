"""One open device and all that it owns, with the rules for when each thing may be used and released.

The runtime's context is per thread, and neither freeing nor copying waits for kernels. So every call is
made inside `Context.bound()`, and whatever a kernel may touch is released only while the stream is idle.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from cannops.npu import _acl
from cannops.npu._errors import NpuError


@dataclass(eq=False)
class Resource:
    """A handle from the runtime, and the name of the function that takes it back."""

    handle: int
    destructor: str
    source: bytes = b""  # host memory that the runtime reads for as long as the handle lives


@contextmanager
def thread_context_kept(acl: _acl.Runtime) -> Iterator[None]:
    """Give the thread its context back afterwards: it may be torch_npu's."""
    earlier = acl.fetch("aclrtGetCurrentContext", ..., accept=(_acl.NO_CONTEXT,))
    try:
        yield
    finally:
        if earlier is not None:  # it is refused if its device has been reset meanwhile
            acl.call("aclrtSetCurrentContext", earlier, accept=(_acl.NO_CONTEXT, _acl.BAD_PARAMETER))


class Context:
    """A device's context and one stream on it. Threads take turns."""

    def __init__(self, acl: _acl.Runtime, index: int, timeout_ms: int) -> None:
        self.acl = acl
        self.index = index
        self.closed = False
        self.fault: NpuError | None = None
        self._timeout_ms = timeout_ms
        self._lock = threading.RLock()
        self._busy = False
        self._owned: dict[Resource, None] = {}  # an ordered set
        self._dropped: deque[Resource] = deque()
        self._stream: int | None = None
        with ExitStack() as undo:
            with thread_context_kept(acl):
                acl.call("aclrtSetDevice", index)
                undo.callback(acl.call, "aclrtResetDevice", index)
                self._handle: int = acl.fetch("aclrtGetCurrentContext", ...)
            self._teardown = undo.pop_all()

    @contextmanager
    def bound(self) -> Iterator[None]:
        """Take the device's turn, with its context current in this thread."""
        self.acl.refuse_if_inherited()  # before the lock, which may have been held at the fork
        with self._lock:
            if self.closed:
                raise ValueError(f"NPU {self.index} has been closed, with its buffers and kernels")
            if self.fault is not None:
                message = f"NPU {self.index} must be closed and opened again after this: {self.fault}"
                raise NpuError(message, self.fault.code)
            with thread_context_kept(self.acl):
                self.acl.call("aclrtSetCurrentContext", self._handle)
                yield

    def create(self, function: str, *arguments: Any, destructor: str, source: bytes = b"") -> Resource:
        """Call a function that makes a handle, and own the handle until it is dropped."""
        self.collect()
        resource = Resource(self.acl.fetch(function, *arguments), destructor, source)
        self._owned[resource] = None
        return resource

    def tie(self, resource: Resource, owner: object) -> "weakref.finalize[..., object]":
        """Drop `resource` when `owner` is collected, or when the result is called."""
        return weakref.finalize(owner, self.drop, resource)

    def drop(self, resource: Resource) -> None:
        """Give a resource up. This takes no lock, since the garbage collector calls it from anywhere."""
        self._dropped.append(resource)

    def drop_now(self, drop: Callable[[], object]) -> None:
        """Call the result of `tie` between other threads' turns, and release at once if no kernel runs."""
        if self.acl.inherited:
            drop()
            return
        with self._lock:
            drop()
            if not (self.closed or self.fault or self._busy):
                with self.bound():
                    self.collect()

    def collect(self) -> None:
        """Release what has been dropped, first waiting for the kernels that may be using it."""
        if self._dropped:
            self.wait()

    def stream(self) -> int:
        """The stream, for a call that puts work on it."""
        if self._stream is None:
            self._stream = self.create("aclrtCreateStream", ..., destructor="aclrtDestroyStream").handle
        self._busy = True
        return self._stream

    def wait(self) -> None:
        """Wait until the stream is idle. This is where a kernel's fault shows."""
        if self._busy:
            try:
                self.acl.call("aclrtSynchronizeStreamWithTimeout", self._stream, self._timeout_ms)
            except NpuError as error:
                if error.code != _acl.WAIT_TIMED_OUT:
                    # Any buffer may now hold half a result, and other threads must hear of it too.
                    self.fault, self._busy = NpuError(str(error), error.code), False
                raise
            self._busy = False
        while self._dropped:
            self._release(self._dropped.popleft())

    def _release(self, resource: Resource) -> None:
        del self._owned[resource]
        self.acl.call(resource.destructor, resource.handle)

    def close(self) -> None:
        """Release everything, going on past failures. While a kernel still runs, raise and stay open."""
        if self.acl.inherited:
            return
        with self._lock:
            if self.closed:
                return
            with thread_context_kept(self.acl):
                self.acl.call("aclrtSetCurrentContext", self._handle)
                try:
                    self.wait()
                finally:
                    if not self._busy:
                        self.closed = True
                        for resource in self._owned:
                            self._teardown.callback(self._release, resource)
                        self._teardown.close()  # last in, first out: the device is reset at the end

    def close_quietly(self) -> None:
        """For the garbage collector and for exit, by when torch_npu may have stopped the runtime."""
        with suppress(NpuError):
            self.close()
