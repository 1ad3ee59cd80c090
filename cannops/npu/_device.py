"""An open NPU."""

import dataclasses
import math
import numbers
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from cannops._base.arrays import as_array
from cannops._base.checks import checked_flag, checked_int, checked_shape
from cannops._base.dtypes import INT32_MAX, SCALARS, as_dtype
from cannops._base.errors import NpuError, NpuUnavailable, TilingError
from cannops.npu import _acl, _operators, _search
from cannops.npu._buffer import Buffer
from cannops.npu._context import Context
from cannops.npu._kernel import Build, Kernel
from cannops.npu._manifest import MAGICS, MAX_BINARY_BYTES, Manifest, read_file, read_manifest
from cannops.tiling.plan import LaunchPlan
from cannops.tiling.soc import Soc


def is_available() -> bool:
    """Whether the Ascend runtime starts and sees an NPU. When it is False, `Device()` raises the reason.

    >>> npu.is_available()
    True
    """
    try:
        return bool(_acl.runtime().fetch("aclrtGetDeviceCount", ...))
    except NpuError:
        return False


class Device:
    """NPU number `index`, with one stream. Threads may share it; a forked child may not use it.

    A wait for kernels raises NpuError after `timeout` seconds.

    >>> with npu.Device(0) as first:
    ...     first.soc.name, first.soc.vector_cores
    ('Ascend910B4', 40)
    """

    def __init__(self, index: int = 0, *, timeout: float = 60.0) -> None:
        index = checked_int(index, "index", 0, INT32_MAX)
        timeout_ms = milliseconds(timeout)
        acl = _acl.runtime()
        try:
            if index >= (count := acl.fetch("aclrtGetDeviceCount", ...)):
                raise NpuUnavailable(f"there is no NPU {index}: the runtime sees {count}")
            with ExitStack() as undo:
                self._context = Context(acl, index, timeout_ms)
                # Buffers and kernels keep the Device alive, so this cannot run under them.
                undo.callback(weakref.finalize(self, self._context.close_quietly))
                self._context.open()
                self._soc = identify(self._context)
                undo.pop_all()
        except NpuUnavailable:
            raise
        except NpuError as error:
            raise NpuUnavailable(f"NPU {index} cannot be opened: {error}", error.code) from error
        self._found: dict[tuple[Any, ...], Kernel] = {}

    @property
    def index(self) -> int:
        """The device's number among those that this process sees.

        >>> device.index
        0
        """
        return self._context.index

    @property
    def soc(self) -> Soc:
        """The chip, with the cores that this process may use. Pass it to a planner as `soc`.

        >>> device.soc.family
        'Ascend910B'
        """
        return self._soc

    def empty(self, shape: Any, dtype: Any) -> Buffer:
        """A Buffer with undefined contents.

        >>> device.empty((2, 3), "float16").shape
        (2, 3)
        """
        return Buffer(self, checked_shape(shape, "shape"), as_dtype(dtype, "dtype", SCALARS))

    def to_device(self, array: Any) -> Buffer:
        """A Buffer with a copy of `array`, in C order. For a Tile, pass its `data`.

        >>> device.to_device(np.arange(6).reshape(2, 3).T).to_host().tolist()
        [[0, 3], [1, 4], [2, 5]]
        """
        host = as_array(array, "array")
        with self._context.bound(), ExitStack() as undo:
            buffer = undo.enter_context(
                self.empty(host.shape, as_dtype(host.dtype, "array's dtype", SCALARS))
            )
            host = np.asarray(host, buffer.dtype, order="C")
            buffer._copy(buffer._address(), host.ctypes.data, _acl.HOST_TO_DEVICE)
            undo.pop_all()
        return buffer

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        magic: str | int | None = None,
        mixed: bool = False,
    ) -> Kernel:
        """Loads an operator build from its manifest (.json), or a bare binary.

        A bare binary needs its function's `name` and its `magic`, as a number or as manifests spell it.
        `mixed` says that it runs on cube and vector cores together, and so takes a sync address on A2 and A3.

        >>> device.load("tadd.o", name="tadd", magic="RT_DEV_BINARY_MAGIC_ELF_AIVEC")
        <Kernel tadd on NPU 0>
        """
        path = Path(path)
        if path.suffix == ".json":
            if name is not None or magic is not None or mixed:
                raise TypeError("name, magic and mixed are for bare binaries; a manifest gives them itself")
            manifest = read_manifest(path)
            _operators.check_folder(manifest, self.soc)
            return self._load_operator(manifest)
        if not isinstance(name, str) or not isinstance(magic, str | int):
            raise TypeError(f"{path} is not a manifest (.json), so load needs name= and magic=")
        if not name or not name.isprintable():
            raise ValueError(f"name must be the kernel's symbol; got {name!r}")
        number = MAGICS.get(magic) if isinstance(magic, str) else magic
        if number is None or number not in MAGICS.values():
            raise ValueError(f"magic must be one of {', '.join(MAGICS)}, or its number; got {magic!r}")
        code = read_file(path, MAX_BINARY_BYTES)
        return Kernel(self, Build(code, name, number, checked_flag(mixed, "mixed")))

    def synchronize(self) -> None:
        """Waits for every launch. A kernel's fault is raised here, and the Device is then of no more use.

        >>> device.synchronize()
        """
        with self._context.bound():
            self._context.wait()

    def time_ms(self, work: Callable[[], object]) -> float:
        """Calls `work`, waits, and returns the milliseconds on the device's clock that its launches took.

        Other threads wait for the device meanwhile, so `work` must launch from this one.

        >>> a = device.to_device(np.ones((64, 64), np.float32))
        >>> kernel = device.load("tadd.o", name="tadd", magic="RT_DEV_BINARY_MAGIC_ELF_AIVEC")
        >>> device.time_ms(lambda: kernel.launch(a, a, a, block_dim=1)) > 0
        True
        """
        context, acl = self._context, self._context.acl
        with context.bound(), ExitStack() as cleanup:
            events = []
            for _ in "start", "end":
                arguments = ("aclrtCreateEventExWithFlag", ..., _acl.EVENT_WITH_TIME)
                event = context.create(cleanup, *arguments, destructor="aclrtDestroyEvent")
                cleanup.callback(context.drop, event)
                events.append(event.handle)
            acl.call("aclrtRecordEvent", events[0], context.stream())
            work()
            with context.bound():  # `work` may have closed the device, or moved the thread to another
                acl.call("aclrtRecordEvent", events[1], context.stream())
                context.wait()
                return float(acl.fetch("aclrtEventElapsedTime", ..., *events))

    def close(self) -> None:
        """Waits for its kernels, then releases the device with its Buffers and Kernels.

        If the wait times out, it raises and the device stays open. Closing again does nothing.

        >>> npu.Device(1).close()
        """
        self._context.close()

    def _load_operator(self, manifest: Manifest) -> Kernel:
        code = manifest.read_binary()
        return Kernel(self, Build(code, manifest.name, manifest.magic, manifest.synchronises_cores, manifest))

    def _kernel_for(self, plan: LaunchPlan) -> Kernel:
        """The installed kernel that runs `plan`. Each binary is loaded once."""
        _operators.check_plan(plan, self.soc)
        dtypes = tuple(operand.dtype for operand in plan.inputs + plan.outputs)
        wanted = (plan.op, plan.tiling_key, dtypes, *map(os.environ.get, _search.SETTINGS))
        with self._context.bound():
            if wanted not in self._found:
                manifest = _search.find_manifest(plan, self.soc)
                loaded = (each for each in self._found.values() if each._build.manifest == manifest)
                self._found[wanted] = next(loaded, None) or self._load_operator(manifest)
            return self._found[wanted]

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Device cannot be copied or pickled; open another, or pass device='npu'")

    def __repr__(self) -> str:
        return f"<Device NPU {self.index}, {self.soc.name}>"


def milliseconds(timeout: float) -> int:
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds; got {timeout!r}")
    if not 0 < timeout <= INT32_MAX // 1000:
        raise ValueError(f"timeout must be above 0 and at most {INT32_MAX // 1000} seconds; got {timeout}")
    return math.ceil(timeout * 1000)


def identify(context: Context) -> Soc:
    """The chip. Its UB size comes from the table, since the runtime's figure is not the one tiling uses."""
    acl = context.acl
    with context.bound():
        name = acl.text("aclrtGetSocName")
        try:
            chip = Soc.named(name)
        except TilingError:
            raise NpuUnavailable(f"the runtime names a chip that cannops does not know: {name!r}") from None
        if chip.family in _operators.A2_A3_FAMILIES + _operators.A5_FAMILIES:
            for query in (
                ("aclrtGetResInCurrentThread", _acl.VECTOR_CORE_LIMIT),
                ("aclrtGetDeviceInfo", context.index, _acl.VECTOR_CORE_COUNT),
            ):
                with suppress(NpuError):
                    if (cores := acl.fetch(*query, ...)) > 0:
                        return dataclasses.replace(chip, vector_cores=cores)
        return chip


_shared: dict[tuple[_acl.Runtime, int], Device] = {}
_opening = threading.Lock()


def shared_device(index: int) -> Device:
    """The Device behind device="npu". It stays open, with its kernels, and is replaced after a fault."""
    key = (_acl.runtime(), index)  # in a forked child this raises, before the lock is touched
    with _opening:
        if key in _shared and _shared[key]._context.fault:
            _shared.pop(key)._context.close_quietly()
        if key not in _shared:
            _shared[key] = Device(index)
        return _shared[key]
