"""Launches kernels on an Ascend NPU. The runtime library is loaded on first use, not on import.

Launches are tested against a stand-in for the runtime, and have not run on an NPU.
"""

from cannops._base import public as _public
from cannops._base.errors import NpuError, NpuUnavailable
from cannops.npu._buffer import Buffer
from cannops.npu._builds import KernelInfo, inspect
from cannops.npu._device import Device, is_available
from cannops.npu._kernel import Kernel

__all__ = [
    "Buffer",
    "Device",
    "Kernel",
    "KernelInfo",
    "NpuError",
    "NpuUnavailable",
    "inspect",
    "is_available",
]

_public.publish(__name__)
