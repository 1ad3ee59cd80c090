# Counts of few bins, in less than one addition in memory for each entry: by comparing vectors, or in pairs.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cannops._ext.bincount.stretches cimport STRETCH, UNROLLED, Stretches, all_up_to
from cannops._ext.core.lookahead cimport prefetch_bytes
from cannops._ext.core.machine cimport never_inlined, prefetch
from cannops._ext.core.numbers cimport ceil_div, word
from cannops._ext.core.vectors cimport VECTOR_BYTES, bytes_equal, bytes_of, sums_of_bytes, vuint64, vuint8

cdef enum:
    FEW_BINS = VECTOR_BYTES // 2  # Comparing with each of so few is faster than an addition in memory.
    COMPARED = 2048  # So many entries are compared at a time. A byte lane can count its share of them.
    PAIRED_BINS = 64  # With so few, one addition counts two entries, in a table of all pairs of bins.
    FEWEST_PAIRED = 4096  # So many entries repay clearing and summing that table.
    PAIRED_AHEAD = 1024  # Memory is asked for the entry so far on.


cdef inline void count_bytes(const uint8_t* values, int n, int bins, uint32_t* counts) noexcept nogil:
    """Counts n <= COMPARED bytes, in whole vectors, by comparing them with four bins at a time."""
    cdef vuint8 hits[4]
    cdef vuint8 lanes
    cdef vuint64 sums
    cdef uint64_t parts[VECTOR_BYTES >> 3]
    cdef int i, k, four
    for four in range(ceil_div(bins, 4)):
        for k in range(4):
            hits[k] = bytes_of(0)
        for i in range(n // VECTOR_BYTES):
            memcpy(&lanes, values + i * VECTOR_BYTES, VECTOR_BYTES)
            prefetch(values + i * VECTOR_BYTES + <int>COMPARED)
            for k in range(4):
                hits[k] = hits[k] - bytes_equal(lanes, bytes_of(4 * four + k))
        for k in range(4):
            sums = sums_of_bytes(hits[k])
            memcpy(parts, &sums, VECTOR_BYTES)
            if 4 * four + k < bins:
                for i in range(VECTOR_BYTES >> 3):
                    counts[4 * four + k] += parts[i]


cdef inline int64_t count_few_bins(const word* values, int64_t n, word last, uint32_t* counts) noexcept nogil:
    """Counts whole stretches until one has a value above `last`, which is below FEW_BINS. Returns the entries done."""
    cdef uint8_t narrowed[COMPARED]
    cdef int64_t done = 0
    cdef int i, count = min(n, <int64_t>COMPARED) // STRETCH * STRETCH
    while count and all_up_to(values + done, count, last):
        if word is uint8_t:
            count_bytes(values + done, count, last + 1, counts)
        else:
            for i in range(count):
                narrowed[i] = <uint8_t>values[done + i]
            count_bytes(narrowed, count, last + 1, counts)
        done += count
        count = min(n - done, <int64_t>COMPARED) // STRETCH * STRETCH
    return done


cdef inline bint suits_pairs(const word* values, int64_t n, word last) noexcept nogil:
    """Pairs have no copies, so they do not suit values that repeat themselves, nor ones that soon leave the bins."""
    cdef int i, repeats = 0
    if last >= PAIRED_BINS or n < FEWEST_PAIRED:
        return False
    for i in range(STRETCH):
        repeats += values[i] == values[i + 2]
    return repeats < STRETCH // 2 and all_up_to(values, FEWEST_PAIRED // 8, last)


cdef inline void sum_pairs(const uint32_t* pairs, int bins, uint32_t* counts) noexcept nogil:
    """A bin's count is the sum of its row and its column in the table of pairs."""
    cdef uint32_t columns[PAIRED_BINS]
    cdef uint32_t of_row
    cdef int64_t row, column
    memset(columns, 0, sizeof(columns))
    for row in range(bins):
        of_row = 0
        for column in range(PAIRED_BINS):
            of_row += pairs[row * PAIRED_BINS + column]
            columns[column] += pairs[row * PAIRED_BINS + column]
        counts[row] += of_row
    for column in range(bins):
        counts[column] += columns[column]


cdef inline never_inlined count_in_pairs(const word* _word, Stretches* work) noexcept nogil:
    """Counts stretches until one has a value above the last. Entry i of each pairs with the one half a stretch on."""
    cdef uint32_t pairs[PAIRED_BINS * PAIRED_BINS]
    cdef uint16_t keys[STRETCH >> 1]
    cdef uint32_t two_keys
    cdef const word* values = <const word*>work.values
    cdef int64_t _stretch, part, i
    memset(pairs, 0, (work.last + 1) * PAIRED_BINS * sizeof(pairs[0]))
    for _stretch in range(work.count):
        if not all_up_to(values, STRETCH, <word>work.last):
            break
        for i in range(STRETCH // 2):
            keys[i] = <uint16_t>(values[i] * PAIRED_BINS + values[i + STRETCH // 2]) % (PAIRED_BINS * PAIRED_BINS)
        for part in range(STRETCH // UNROLLED):
            prefetch_bytes(<const char*>(values + part * UNROLLED + <int>PAIRED_AHEAD), UNROLLED * sizeof(word))
            for i in range(UNROLLED // 4):
                memcpy(&two_keys, keys + part * (UNROLLED // 2) + 2 * i, 4)
                pairs[<uint16_t>two_keys] += 1
                pairs[two_keys >> 16] += 1
        values += STRETCH
    work.done = values - <const word*>work.values
    sum_pairs(pairs, work.last + 1, <uint32_t*>work.cells)
