# The parts of DLPack 1 (dlpack.h) through which a library describes a tensor without any Python call.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    DL_MAJOR_VERSION = 1
    DL_CPU = 1  # A device type.
    DL_COMPLEX = 5  # A type code.

cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t type_code
    uint8_t type_bits
    uint16_t type_lanes
    const int64_t* shape
    const int64_t* strides  # In elements.
    uint64_t byte_offset

ctypedef int (*DLDescribe)(PyObject* tensor, DLTensor* description) noexcept

cdef struct DLPackExchangeAPI:
    uint32_t major_version
    uint32_t minor_version
    void* previous_api
    void* managed_tensor_functions[3]
    DLDescribe describe  # It may be NULL. On failure it sets a Python error and returns non-zero.
