cimport cython
cimport numpy as cnp

from cannops._ext.calls.dlpack cimport DLDescribe


@cython.final
cdef class Torch:
    cdef DLDescribe describe
    cdef dict numpy_dtypes, forward_ad
    cdef tuple tracer_tests
    cdef object allocate, increment_version, is_neg, is_inference, is_grad_enabled, is_inference_mode_enabled
    cdef object strided, wants_determinism

    cdef bint may_be_recording(self) except -1
    cdef bint is_ordinary(self, tensor) except -1
    cdef bint is_writable(self, tensor) except -1
    cdef cnp.ndarray view(self, tensor)
    cdef cnp.ndarray new_tensor(self, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
                                const cnp.npy_intp* strides)
    cdef mark_modified(self, tensor)


cdef Torch torch_of(obj)
cdef Torch bind_torch()
