"""The layouts that the C compiler gives the tiling structs, and the storage behind their Python face."""

import numpy as np

from cpython.buffer cimport PyBuffer_FillInfo

# Cython renames the structs in C, so the assertions reach them through macro arguments.
cdef extern from *:
    """
    #include <stddef.h>
    #define ASSERT_SIZE(object, size) _Static_assert(sizeof(object) == (size), "struct size")
    #define ASSERT_OFFSET(object, member, offset) \
        _Static_assert(__builtin_offsetof(__typeof__(object), member) == (offset), "offset of " #member)

    #define ASSERT_GCD_LAYOUT(t) do { \
        ASSERT_SIZE(t, 208); \
        ASSERT_OFFSET(t, total_num, 0); \
        ASSERT_OFFSET(t, rank, 8); \
        ASSERT_OFFSET(t, output_dims, 16); \
        ASSERT_OFFSET(t, x1_strides, 80); \
        ASSERT_OFFSET(t, x2_strides, 144); \
    } while (0)

    #define ASSERT_SPARSE_BINCOUNT_LAYOUT(t) do { \
        ASSERT_SIZE(t, 24); \
        ASSERT_OFFSET(t, num_values, 0); \
        ASSERT_OFFSET(t, indices_col_num, 8); \
        ASSERT_OFFSET(t, dense_shape_num, 16); \
    } while (0)

    #define ASSERT_ELEWISE_LAYOUT(t) do { \
        ASSERT_SIZE(t, 28); \
        ASSERT_OFFSET(t, tail_block_cnt, 0); \
        ASSERT_OFFSET(t, tail_elem_cnt, 4); \
        ASSERT_OFFSET(t, num_per_block, 8); \
        ASSERT_OFFSET(t, tiled_cnt, 12); \
        ASSERT_OFFSET(t, block_num, 16); \
        ASSERT_OFFSET(t, total_cnt, 20); \
        ASSERT_OFFSET(t, n_buffer_num, 24); \
    } while (0)

    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tiling blobs are little-endian");
    """
    void ASSERT_GCD_LAYOUT(GcdTilingData)
    void ASSERT_SPARSE_BINCOUNT_LAYOUT(SparseBincountTilingData)
    void ASSERT_ELEWISE_LAYOUT(EleWiseParam)

cdef GcdTilingData gcd
cdef SparseBincountTilingData sparse_bincount
cdef EleWiseParam elewise

ASSERT_GCD_LAYOUT(gcd)
ASSERT_SPARSE_BINCOUNT_LAYOUT(sparse_bincount)
ASSERT_ELEWISE_LAYOUT(elewise)


cdef layout_of(view):
    """Returns the dtype of a typed view, so that Python reads the very layout that the kernels use."""
    layout = np.asarray(view).dtype
    # A buffer's format tells offsets but not alignment, which a struct needs to be nested in another.
    return np.dtype(dict(layout.fields), align=True)


GCD_LAYOUT = layout_of(<GcdTilingData[:1]> &gcd)
SPARSE_BINCOUNT_LAYOUT = layout_of(<SparseBincountTilingData[:1]> &sparse_bincount)
ELEWISE_LAYOUT = layout_of(<EleWiseParam[:1]> &elewise)


cdef class Blob:
    """Immutable bytes behind the buffer protocol, which a Python class can offer only from 3.12."""

    cdef bytes data

    def __cinit__(self, bytes data not None):
        self.data = data

    def __bytes__(self):
        return self.data

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <char*> self.data, len(self.data), True, flags)
