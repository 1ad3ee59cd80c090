# The tiling structs. Each must match the vendor's C++ struct byte for byte; structs.pyx asserts that.
from libc.stdint cimport int64_t, uint32_t

cdef enum:
    GCD_MAX_RANK = 8

cdef struct GcdTilingData:  # ops-math, experimental/math/gcd
    int64_t total_num
    int64_t rank
    int64_t output_dims[GCD_MAX_RANK]
    int64_t x1_strides[GCD_MAX_RANK]
    int64_t x2_strides[GCD_MAX_RANK]

cdef struct SparseBincountTilingData:  # ops-math, math/sparse_bincount
    int64_t num_values
    int64_t indices_col_num
    int64_t dense_shape_num

cdef struct EleWiseParam:  # ATVC, element-wise template
    uint32_t tail_block_cnt
    uint32_t tail_elem_cnt
    uint32_t num_per_block
    uint32_t tiled_cnt
    uint32_t block_num
    uint32_t total_cnt
    uint32_t n_buffer_num
