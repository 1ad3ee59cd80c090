"""An `npu` device for PyTorch, in the stand-in's memory. Importing it changes PyTorch for good.

As in torch_npu, operators wait in a queue, which is put on the stream when someone reads `npu_stream`.
"""

import ctypes
import math
import os
import sys
import types
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

DLPACK_EXTENSION_DEVICE, DLPACK_UNSIGNED = 12, 1
ALLOCATION_GRANULE = 512
ND_FORMAT = 2

acl = ctypes.CDLL(os.environ["CANNOPS_ACL_LIBRARY"])
formats = {}  # by address
queue, streams, allocations, descriptors = [], [], [], []


def start():
    acl.aclInit(None)
    acl.aclrtSetDevice(0)
    streams.append(Stream())


def stop():
    for stream in streams:
        stream.synchronize()
        acl.aclrtDestroyStream(stream.handle)
    for address in allocations:
        acl.aclrtFree(address)
    streams.clear()
    allocations.clear()
    formats.clear()
    acl.aclrtResetDevice(0)
    acl.aclFinalizeReference(None)


class Stream:
    """The last one in `streams` is current."""

    def __init__(self):
        self.handle = c_void_p()
        acl.aclrtCreateStream(byref(self.handle))

    @property
    def npu_stream(self):
        while queue:
            queue.pop(0)()
        return self.handle.value

    def synchronize(self):
        assert acl.aclrtSynchronizeStreamWithTimeout(c_void_p(self.npu_stream), 1000) == 0


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("rank", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16), ("shape", POINTER(c_int64))],
        *[("strides", c_void_p), ("offset", c_uint64), ("manager", c_void_p), ("deleter", c_void_p)],
    )


def new_storage(size):
    address = c_void_p()
    if size:
        padded = size + -size % ALLOCATION_GRANULE
        assert acl.aclrtMalloc(byref(address), c_size_t(padded), 0) == 0
        allocations.append(address)
    descriptor = ManagedTensor(
        address, DLPACK_EXTENSION_DEVICE, 0, 1, DLPACK_UNSIGNED, 8, 1, (c_int64 * 1)(size)
    )
    descriptors.append(descriptor)
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(
        ctypes.addressof(descriptor), b"dltensor", None
    )
    return torch.utils.dlpack.from_dlpack(capsule)


def empty(size, *, dtype=None, **_):
    dtype = dtype or torch.float32
    return new_storage(math.prod(size) * dtype.itemsize).view(dtype).view(size)


def copy(source, target, non_blocking=False):
    size, to_device = c_size_t(source.numel() * source.element_size()), source.is_cpu
    source = source.clone() if to_device else source

    def transfer():
        acl.aclrtSynchronizeStreamWithTimeout(streams[-1].handle, 1000)
        if size.value:
            addresses = c_void_p(target.data_ptr()), c_void_p(source.data_ptr())
            assert acl.aclrtMemcpy(addresses[0], size, addresses[1], size, 1 if to_device else 2) == 0

    queue.append(transfer)
    if not to_device:
        streams[-1].synchronize()
    return target


class Module:
    """torch.npu."""

    current_stream = staticmethod(lambda device=None: streams[-1])
    is_available = is_initialized = staticmethod(lambda: True)
    current_device = staticmethod(lambda: 0)
    device_count = staticmethod(lambda: 1)
    _is_in_bad_fork = staticmethod(lambda: False)
    manual_seed_all = staticmethod(lambda seed: None)


_setup_privateuseone_for_python_backend("npu", backend_module=Module())
library = torch.library.Library("aten", "IMPL")
library.impl("empty.memory_format", empty, "PrivateUse1")
library.impl("empty_strided", lambda size, stride, **options: empty(size, **options), "PrivateUse1")
library.impl("_copy_from", copy, "PrivateUse1")
for view in "view", "as_strided", "_reshape_alias":  # these touch no memory, so the CPU's kernels serve
    kernel = torch.library.get_kernel(f"aten::{view}", "CPU")
    library.impl(view, kernel.call_boxed, "PrivateUse1", with_keyset=True)

sys.modules["torch_npu"] = torch_npu = types.ModuleType("torch_npu")
torch_npu.get_npu_format = lambda tensor: formats.get(tensor.data_ptr(), ND_FORMAT)
