# Bincount with `accumulate`, which takes time for the entries, and leaves `out` as it was if it raises.
#
# There are three ways, of which the first that applies is taken:
#   - A few entries are added in place, with a journal from which they can be taken back.
#   - If `out` is far larger than the entries, the bins that they hit are copied, added to, and swapped back.
#   - Otherwise all of `out` is.

cimport numpy as cnp
from libc.stdint cimport int64_t

from cannops._ext.calls.call cimport kernel
from cannops._ext.calls.entries cimport Entries, bin_range
from cannops._ext.calls.views cimport shape_of
from cannops._ext.core.operands cimport size_of

import numpy as np

from cannops._base.dtypes import INT64
from cannops._base.memory import allocate

cnp.import_array()

cdef enum:
    FEW_ENTRIES = 512  # So many take less time than the copy of even a small `out`.
    JOURNAL_ENTRIES = 1 << 22  # More need the threads, and too long to go without a look for Ctrl-C.
    JOURNAL_BYTES = 16  # An entry in the journal takes as long as copying so many bytes, and no more memory.
    PATTERN_BYTES = 96  # Finding an entry's bin among those hit takes as long as copying so many.


cdef add_into(cnp.ndarray out, Entries entries, cnp.dtype dtype):
    """Adds the entries to what `out` holds. `dtype` is that of `out`, in this machine's byte order."""
    cdef int axis, bins_axis = out.ndim - 1 - entries.trailing_rank()
    cdef int64_t count = size_of(entries.values), out_bytes = size_of(out) * dtype.itemsize, bin_bytes = dtype.itemsize
    for axis in range(bins_axis + 1, out.ndim):
        bin_bytes *= out.shape[axis]
    cdef bint journals = bins_axis == out.ndim - 1 and (
        count <= FEW_ENTRIES or (count <= JOURNAL_ENTRIES and count * JOURNAL_BYTES <= out_bytes)
    )
    cdef bint is_sparse = count <= out_bytes // (PATTERN_BYTES + bin_bytes)
    if not count or not out_bytes:
        entries.check()
        return
    if journals or is_sparse:
        places, drops = kernel("find_places")(entries.values, entries.rows, entries.row_starts, out, bins_axis)
        if drops:
            entries.check()
    if journals:
        weights = None if entries.weights is None else kernel("apart_from")(entries.weights, out, False)
        if kernel("add_at_places")(places, weights, out, entries.summation):
            return
    if is_sparse:
        add_to_hit_bins(out, bins_axis, entries, dtype, places, drops)
        return
    places = weights = None  # The copy needs their share of the scratch memory.
    sums = copy_of(out, bins_axis, None, shape_of(out), dtype)
    entries.count_into(sums, True)
    swap_in(out, bins_axis, None, sums)


cdef add_to_hit_bins(cnp.ndarray out, int bins_axis, Entries entries, cnp.dtype dtype, cnp.ndarray places, bint drops):
    pattern = []

    def allocate_pattern(count):
        pattern.extend([np.empty(2, INT64), allocate((count,), INT64)])
        return *pattern, None

    least, end = bin_range(places)
    if not end:
        return
    kernel("find_pattern")(places, None, None, 1, max(least, 0), end, drops, False, allocate_pattern)
    starts, hit = pattern
    sums = copy_of(out, bins_axis, hit, (len(hit), *shape_of(out)[bins_axis + 1 :]), dtype)
    entries.check_verdicts(
        kernel("bincount_into_pattern")(
            places, entries.weights, sums, entries.summation, None, None, True, starts, hit
        ),
        dtype,
    )
    swap_in(out, bins_axis, hit, sums)


cdef cnp.ndarray copy_of(cnp.ndarray out, int bins_axis, cnp.ndarray places, tuple shape, cnp.dtype dtype):
    """Returns what `out` holds at these places, or everywhere, packed and native."""
    copy = allocate(shape, dtype)
    kernel("fetch_places")(out, bins_axis, places, copy)
    return copy.byteswap(True) if cnp.PyArray_ISBYTESWAPPED(out) else copy


cdef swap_in(cnp.ndarray out, int bins_axis, cnp.ndarray places, cnp.ndarray sums):
    kernel("swap_places")(out, bins_axis, places, sums.byteswap(True) if cnp.PyArray_ISBYTESWAPPED(out) else sums)
