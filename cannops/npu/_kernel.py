"""A binary loaded on a device, and its launches."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cannops._base.arrays import as_array
from cannops._base.dtypes import SCALARS, Array
from cannops._base.errors import NpuError, NpuUnavailable
from cannops._specs import spec_of, spec_of_build
from cannops._specs.spec import KernelSpec
from cannops.npu import _acl, _arguments, _operators
from cannops.npu._arguments import Arguments, Parameter
from cannops.npu._buffer import Buffer
from cannops.npu._manifest import Manifest
from cannops.tiling.arguments import MAX_BLOCK_DIM, checked_int
from cannops.tiling.plan import LaunchPlan, Operand
from cannops.tiling.structs import Struct

if TYPE_CHECKING:
    from cannops.npu._device import Device


@dataclass(frozen=True)
class Build:
    """A kernel's code and how to call it. Only operator builds have a manifest; the others are "direct"."""

    code: bytes
    name: str
    magic: int
    synchronises_cores: bool
    manifest: Manifest | None = None


class Kernel:
    """A kernel on a device, from `Device.load`. It is unloaded when closed or collected, or with its device.

    >>> with device.load("add/AddCustom.json") as kernel:
    ...     kernel
    <Kernel AddCustom on NPU 0>
    """

    def __init__(self, device: "Device", build: Build) -> None:
        self._device, self._build = device, build
        self._spec = KernelSpec(build.name) if build.manifest is None else spec_of_build(build.manifest)
        self._functions: dict[int, int] = {}
        context = device._context
        with context.bound():
            options = _acl.options({_acl.LOAD_MAGIC: build.magic})
            arguments = (build.code, len(build.code), options, ...)
            self._binary = context.create(
                self, "aclrtBinaryLoadFromData", *arguments, destructor="aclrtBinaryUnLoad"
            )

    def run(self, plan: LaunchPlan, *inputs: Any) -> Any:
        """Launches `plan`, waits, and returns its output, or a tuple of its outputs.

        `inputs` match `plan.inputs`. If any is a Buffer, the outputs stay on the device as Buffers.
        Unlike `cannops.run`, this does not refuse values that the kernel gets wrong.

        >>> plan = cannops.tiling.plan_elewise(3, ["float32"] * 2, ["float32"], soc=device.soc)
        >>> device.load("add/AddCustom.json").run(plan, np.float32([1, 2, 3]), np.float32([4, 5, 6]))
        array([5., 7., 9.], dtype=float32)
        """
        device, spec = self._device, spec_of(plan)
        self._check_plan(plan)
        tensors = spec.bind_inputs(plan, inputs, _as_tensor, _to_host)
        # One turn for it all, so that a fault is raised by the call that caused it.
        with device._context.bound(), ExitStack() as temporaries, ExitStack() as results:
            buffers = [
                each if isinstance(each, Buffer) else temporaries.enter_context(device.to_device(each))
                for each in tensors
            ]
            outputs = [results.enter_context(device.empty(each.shape, each.dtype)) for each in plan.outputs]
            by_value = self._build.manifest is None
            self.launch(
                *buffers,
                *outputs,
                *([plan.tiling] if by_value else []),
                tiling=None if by_value else plan.tiling,
                block_dim=plan.block_dim,
                tiling_key=plan.tiling_key,
                workspace_size=spec.workspace_size(plan),
                schedule_mode=plan.schedule_mode,
                local_memory_size=plan.local_memory_size,
            )
            device.synchronize()
            if any(isinstance(each, Buffer) for each in tensors):
                results.pop_all()
                return outputs[0] if len(outputs) == 1 else tuple(outputs)
            arrays = [output.to_host() for output in outputs]
            return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def launch(
        self,
        *args: Any,
        block_dim: int,
        tiling: Any = None,
        tiling_key: int = 0,
        workspace_size: int = 0,
        schedule_mode: int = 0,
        local_memory_size: int = 0,
    ) -> None:
        """Queues the kernel on `block_dim` cores and returns without waiting.

        `args` are Buffers, and NumPy scalars and structs passed by value, in the kernel's own order.
        `tiling`, a struct or bytes, is passed by pointer after a workspace, as operator builds expect.
        Nothing can check that the kernel stays inside the buffers.

        >>> a = device.to_device(np.ones((64, 64), np.float32))
        >>> out = device.empty(a.shape, a.dtype)
        >>> kernel = device.load("tadd.o", name="tadd", magic="RT_DEV_BINARY_MAGIC_ELF_AIVEC")
        >>> kernel.launch(out, a, a, block_dim=1)
        >>> float(out.to_host()[0, 0])
        2.0
        """
        device, context = self._device, self._device._context
        block_dim = checked_int(block_dim, "block_dim", 1, MAX_BLOCK_DIM)
        tiling_key = checked_int(tiling_key, "tiling_key", 0, 2**64 - 1)
        workspace_size = checked_int(workspace_size, "workspace_size")
        attributes = self._attributes(block_dim, schedule_mode, local_memory_size)
        blob = None if tiling is None else tiling_bytes(tiling)

        with context.bound(), ExitStack() as temporaries:
            parameters = [self._parameter(argument, position) for position, argument in enumerate(args)]
            pack = self._packer(args, blob, tiling_key, workspace_size)
            function = self._function(tiling_key)
            if self._build.synchronises_cores and device.soc.family in _operators.A2_A3_FAMILIES:
                parameters.insert(0, _arguments.pointer(context.acl.fetch("aclrtGetHardwareSyncAddr", ...)))
            workspace = 0
            if workspace_size:  # closing it leaves it allocated until the kernel has ended
                workspace = temporaries.enter_context(self._workspace(workspace_size))._address()
            arguments = pack(parameters, workspace)

            # The runtime writes the placeholder's address into this buffer, so it cannot be `bytes`.
            data = ctypes.create_string_buffer(arguments.data, len(arguments.data))
            placeholder = _acl.PlaceHolder(*arguments.placeholder) if arguments.placeholder else None
            context.acl.call(
                "aclrtLaunchKernelWithHostArgs",
                *(function, block_dim, context.stream(), attributes),
                *(data, len(data), placeholder, 0 if placeholder is None else 1),
            )

    def close(self) -> None:
        """Unloads the kernel once its launches have ended. Closing again does nothing.

        >>> device.load("add/AddCustom.json").close()
        """
        self._device._context.drop(self._binary)

    def _check_plan(self, plan: LaunchPlan) -> None:
        _operators.check_plan(plan, self._device.soc)
        if self._build.manifest is not None:
            _operators.check_build(self._build.manifest, plan)
        elif spec_of(plan).needs_own_build:
            raise NpuUnavailable(f"{plan.op} is an operator build; load its manifest, not the bare binary")

    def _attributes(self, block_dim: int, schedule_mode: int, local_memory_size: int) -> _acl.Options | None:
        chip = self._device.soc
        together = checked_int(schedule_mode, "schedule_mode", 0, 1)
        if together and block_dim > chip.vector_cores:
            raise ValueError(f"{block_dim} blocks can never start together on {chip.vector_cores} cores")
        limit = _operators.MAX_DYNAMIC_UB if chip.family in _operators.A5_FAMILIES else 0
        dynamic_ub = checked_int(local_memory_size, "local_memory_size", 0, limit)
        return _acl.options({_acl.LAUNCH_SCHEDULE_MODE: together, _acl.LAUNCH_DYNAMIC_UB: dynamic_ub})

    def _parameter(self, argument: Any, position: int) -> Parameter:
        if isinstance(argument, Buffer):
            if argument._device is not self._device:
                raise ValueError(f"argument {position} belongs to another Device than {self!r}")
            return _arguments.pointer(argument._address())
        if isinstance(argument, Struct):
            return Parameter(bytes(argument), argument._alignment)
        if isinstance(argument, np.generic) and argument.dtype in SCALARS:
            return Parameter(argument.tobytes(), argument.dtype.itemsize)
        raise TypeError(
            f"argument {position} must be a Buffer, a struct, or a NumPy scalar such as np.uint32(5), "
            f"which has a size; got {type(argument).__name__}"
        )

    def _packer(
        self, args: Sequence[Any], tiling: bytes | None, key: int, workspace_size: int
    ) -> Callable[[Sequence[Parameter], int], Arguments]:
        """Checks the call against the build, and returns what lays out its parameters and workspace."""
        manifest = self._build.manifest
        if manifest is None and key:
            raise ValueError(f"{self!r} was loaded by name, so it has no tiling key {key}")
        if manifest is not None:
            if tiling is None or not all(isinstance(argument, Buffer) for argument in args):
                raise TypeError(f"{self!r} is an operator build: it takes only Buffers, and needs tiling=")
            _operators.check_call(manifest, [argument.dtype for argument in args], key, len(tiling))
        if tiling is None:
            if workspace_size:
                raise ValueError("without tiling= there is no workspace slot; pass a Buffer as an argument")
            return lambda parameters, _: _arguments.pack_direct(parameters)
        return functools.partial(
            _arguments.pack_operator, tiling=tiling, overflow_slot=self._spec.has_overflow_slot
        )

    def _function(self, key: int) -> int:
        if self._binary.dropped:
            raise ValueError(f"{self!r} has been closed")
        if key not in self._functions:
            acl, build, binary = self._device._context.acl, self._build, self._binary.handle
            if build.manifest is not None and build.manifest.keys is not None:
                self._functions[key] = acl.fetch("aclrtBinaryGetFunctionByEntry", binary, key, ...)
            else:
                self._functions[key] = acl.fetch("aclrtBinaryGetFunction", binary, build.name.encode(), ...)
        return self._functions[key]

    def _workspace(self, size: int) -> Buffer:
        try:
            return self._device.empty(size, "uint8")
        except NpuError as error:
            if error.code == _acl.OUT_OF_MEMORY and self._spec.workspace_advice:
                raise NpuUnavailable(
                    f"{self._spec.op}'s workspace of {size} bytes does not fit the device. "
                    + self._spec.workspace_advice,
                    error.code,
                ) from error
            raise

    def __enter__(self) -> "Kernel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Kernel {self._build.name} on NPU {self._device.index}>"


def tiling_bytes(tiling: Any) -> bytes:
    if not isinstance(tiling, Struct | bytes | bytearray | memoryview):
        raise TypeError(f"tiling must be a struct or bytes; got {type(tiling).__name__}")
    if not (blob := bytes(tiling)):
        raise ValueError("tiling is empty; a kernel's tiling has at least one byte")
    return blob


def _as_tensor(given: Any, operand: Operand) -> Buffer | Array:
    return given if isinstance(given, Buffer) else as_array(given, operand.name)


def _to_host(tensor: Buffer | Array) -> Array:
    return tensor.to_host() if isinstance(tensor, Buffer) else tensor
