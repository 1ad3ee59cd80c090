# The one source of all kernels. Each _kernels_*.pyx includes it and is compiled for its own level.

cimport numpy as cnp
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, NAN, copysign, fabs, fabsf, frexp, isfinite, ldexp, rint, rintf, trunc
from libc.stdint cimport (
    INT64_MAX, INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
)
from libc.stdlib cimport llabs
from libc.string cimport memchr, memcpy, memset

from ._cpu cimport MAX_THREADS, team_size
from .structs cimport GCD_MAX_RANK, GcdTilingData, SparseBincountTilingData

import ml_dtypes
import numpy as np

cnp.import_array()

include "machine.pxi"
include "numbers.pxi"
include "convert.pxi"
include "parallel.pxi"
include "box.pxi"
include "walk.pxi"
include "extremes.pxi"

include "binary_gcd.pxi"
include "euclid.pxi"
include "euclid_pairs.pxi"
include "gcd_magnitudes.pxi"
include "gcd.pxi"
include "sigmoid.pxi"
include "tiles.pxi"

include "limbs.pxi"
include "bincount_entries.pxi"
include "bincount_tables.pxi"
include "bincount_strategies.pxi"
include "bincount_partition.pxi"
include "bincount.pxi"
