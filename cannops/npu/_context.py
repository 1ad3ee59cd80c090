"""One open device and all that it owns, with the rules for when each thing may be used and released.

The runtime's context is per thread, and neither freeing nor copying waits for kernels. So every call is
made inside `Context.bound()`, and whatever a kernel may touch is released only while no kernel runs.

Ctrl-C can strike between any two steps. A resource is therefore listed before it is acquired and struck off
after it is released, and every release may safely be repeated.
"""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from cannops._base.dtypes import Array
from cannops._base.errors import NpuError
from cannops.npu import _acl

FILL_CHUNK_BYTES = 1 << 24


class Resource(weakref.ref[object]):
    """A handle from the runtime. It is a weak reference to its owner, and is dropped when the owner dies."""

    cell: _acl.Handle  # The runtime writes the handle here.
    claim: _acl.Claim
    dropped = False

    @property
    def handle(self) -> int:
        return self.cell.value or 0

    def acquire(self, function: str, *arguments: Any) -> None:
        """Calls a function that makes the handle, in the parameter given as `...`."""
        self.claim.acquire(function, *(self.cell if each is ... else each for each in arguments))


class Context:
    """A device's context and a stream on it. Threads take turns."""

    def __init__(self, acl: _acl.Runtime, index: int, timeout_ms: int) -> None:
        self.acl = acl
        self.index = index
        self.closed = False
        self.fault: NpuError | None = None
        self.foreign_launches = 0  # This counts the launches on PyTorch's streams.
        self._timeout_ms = timeout_ms
        self._lock = threading.RLock()
        self._device = _acl.Claim(acl, "aclrtResetDevice", index)
        self._handle: int | None = None
        # The keys are ids, in the order in which the resources were made.
        self._owned: dict[int, Resource] = {}
        self._dropped: deque[Resource] = deque()
        self._busy_streams: set[int] = set()
        self._stream = self.reserve(self, "aclrtDestroyStream")

    def open(self) -> None:
        """Opens the device. Whatever stops this, `close` undoes the part that was done."""
        earlier = self.acl.current_context()
        try:
            self._device.acquire("aclrtSetDevice", self.index)
            self._handle = self.acl.fetch("aclrtGetCurrentContext", ...)
            if self._handle != earlier:
                self.acl.contexts_opened_here.add(self._handle)
        finally:
            self.acl.restore_context(earlier)

    @contextmanager
    def bound(self) -> Iterator[None]:
        """Locks the device and makes its context current. Afterwards the thread gets its own context back."""
        self.acl.refuse_if_inherited()  # This comes before the lock, which may have been held at the fork.
        with self._lock:
            if self.closed:
                raise ValueError(f"NPU {self.index} has been closed, with its buffers and kernels")
            if self.fault is not None:
                message = f"NPU {self.index} must be closed and opened again after this: {self.fault}"
                raise NpuError(message, self.fault.code)
            earlier = self.acl.current_context()
            if earlier == self._handle:
                yield
                return
            try:
                self.acl.call("aclrtSetCurrentContext", self._handle)
                yield
            finally:
                self.acl.restore_context(earlier)

    def reserve(self, owner: object, destructor: str) -> Resource:
        """Returns a resource that is yet to be acquired, and that `destructor` will release."""
        # The garbage collector may call back from anywhere, so the callback takes no lock and runs no Python.
        resource = Resource(owner, self._dropped.append)
        resource.cell = _acl.Handle()
        resource.claim = _acl.Claim(self.acl, destructor, resource.cell)
        self._owned[id(resource)] = resource
        return resource

    def create(self, owner: object, function: str, *arguments: Any, destructor: str) -> Resource:
        """Makes a handle that lives until it is dropped or `owner` is collected."""
        self._release_dropped_now()
        resource = self.reserve(owner, destructor)
        resource.acquire(function, *arguments)
        return resource

    def drop(self, resource: Resource) -> None:
        """Gives a resource up, once no other thread uses the device. It is released at once unless a kernel runs."""
        if self.acl.inherited:
            resource.dropped = True
            return
        with self._lock:
            if not resource.dropped:
                self._dropped.append(resource)
                resource.dropped = True
            if not (self.closed or self.fault or self._busy_streams):
                with self.bound():
                    self._release_dropped_now()

    def stream(self) -> int:
        """Returns the device's own stream, for a call that puts work on it."""
        if not self._stream.handle:
            self._stream.acquire("aclrtCreateStream", ...)
        self._busy_streams.add(self._stream.handle)
        return self._stream.handle

    def foreign_stream(self, stream: int) -> int:
        """Returns a stream of PyTorch's, for a call that puts work on it. `wait` then waits for it too."""
        self.foreign_launches += 1
        self._busy_streams.add(stream)
        return stream

    def wait_for_other_streams(self, stream: int) -> None:
        """Waits for our launches on every stream but this one, since no two streams keep any order."""
        for other in self._busy_streams - {stream}:
            self._synchronize(other)

    def copy_to_device(self, address: int, array: Array) -> None:
        """Copies a contiguous array. Like every copy, it does not wait for kernels."""
        if size := array.nbytes:
            self.acl.call("aclrtMemcpy", address, size, array.ctypes.data, size, _acl.HOST_TO_DEVICE)

    def copy_to_host(self, array: Array, address: int) -> None:
        if size := array.nbytes:
            self.acl.call("aclrtMemcpy", array.ctypes.data, size, address, size, _acl.DEVICE_TO_HOST)

    def fill(self, address: int, size: int, element: bytes) -> None:
        """Writes `element` again and again over `size` bytes of device memory."""
        chunk = np.frombuffer(element * (min(size, FILL_CHUNK_BYTES) // len(element) + 1), np.uint8)
        for start in range(0, size, FILL_CHUNK_BYTES):
            self.copy_to_device(address + start, chunk[: min(size - start, FILL_CHUNK_BYTES)])

    def wait(self) -> None:
        """Waits for every launch, and releases what has been dropped. This is where a kernel's fault shows."""
        for stream in list(self._busy_streams):
            self._synchronize(stream)
        while self._dropped:
            self._dropped[0].claim.release()
            self._owned.pop(id(self._dropped[0]), None)
            self._dropped.popleft()

    def _synchronize(self, stream: int) -> None:
        try:
            self.acl.call("aclrtSynchronizeStreamWithTimeout", stream, self._timeout_ms)
        except NpuError as error:
            if error.code != _acl.WAIT_TIMED_OUT:
                # Any buffer may now hold half a result, and other threads must hear of it too.
                self.fault = NpuError(str(error), error.code)
                self._busy_streams.discard(stream)
            raise
        self._busy_streams.discard(stream)

    def _release_dropped_now(self) -> None:
        """Releases what has been dropped, first waiting for the kernels that may be using it."""
        if not self._busy_streams or any(resource.claim.held for resource in list(self._dropped)):
            self.wait()

    def close(self) -> None:
        """Releases everything, going on past failures. While a kernel still runs, it raises and stays open."""
        if self.acl.inherited:
            return
        with self._lock:
            if not self._device.held:
                return
            earlier = self.acl.current_context()
            try:
                if self._handle not in (None, earlier):
                    self.acl.call("aclrtSetCurrentContext", self._handle)
                try:
                    self.wait()
                finally:
                    if not self._busy_streams:
                        self._release_all()
            finally:
                # Our reset may have ended the context, and the runtime logs an error if it is set again.
                if earlier != self._handle or earlier not in self.acl.contexts_opened_here:
                    self.acl.restore_context(earlier)

    def _release_all(self) -> None:
        self.closed = True
        failures = []
        for claim in [*(resource.claim for resource in reversed(self._owned.values())), self._device]:
            try:
                claim.release()
            except NpuError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def close_quietly(self) -> None:
        """Closes for the garbage collector and for exit, by when torch_npu may have stopped the runtime."""
        with suppress(NpuError):
            self.close()
