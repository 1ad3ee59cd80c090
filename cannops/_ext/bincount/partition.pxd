# Bincount's PARTITION strategy. Each thread deals its part of the entries out to the ranges of bins, into
# linked chunks, which needs no counting pass. Each range then reads its chunks part by part: in input order.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.bincount.entries cimport BLOCK, BincountJob, fetch, first_bin, read_keys, window_bins
from cannops._ext.bincount.strategies cimport LEDGER_BYTES, SPARSE, Counting, scratch
from cannops._ext.bincount.tables cimport Table, add_block, flush_own, is_weighted
from cannops._ext.core.machine cimport trailing_zeros, unlikely
from cannops._ext.core.numbers cimport bit_length, ceil_div, part_start, word
from cannops._ext.core.threads cimport TASKS_PER_THREAD, Worker, share_out

cdef enum:
    MIN_CHUNK = 16  # entries
    MAX_CHUNK = 2048
    OPEN_CHUNKS_BYTES = 1 << 24  # the unused ends of all last chunks

cdef struct Buckets:  # one part's entries. Range r begins in chunk r; the last range takes dropped entries.
    uint16_t* keys
    char* weights
    int64_t* cursors  # for each range, where its next entry goes
    uint32_t* next_chunk
    int64_t used_chunks

cdef struct Partition:
    Counting* run
    Buckets* part_buckets
    int parts
    int64_t ranges
    int range_bits, chunk_bits
    uint32_t* ledgers  # for each thread, 2 * table_bins numbers; zero between uses


cdef inline void distribute(const word* weights, bint weighted, const uint32_t* keys, int64_t n,
                            const Partition* partition, Buckets* buckets) noexcept nogil:
    cdef uint16_t* bucket_keys = buckets.keys
    cdef word* bucket_weights = <word*>buckets.weights
    cdef int64_t* cursors = buckets.cursors
    cdef int range_bits = partition.range_bits, chunk_bits = partition.chunk_bits
    cdef int64_t i, cursor, in_chunk = (<int64_t>1 << chunk_bits) - 1
    cdef uint32_t key, in_range = (<uint32_t>1 << range_bits) - 1
    for i in range(n):
        key = keys[i]
        cursor = cursors[key >> range_bits]
        bucket_keys[cursor] = key & in_range
        if weighted:
            bucket_weights[cursor] = weights[i]
        cursor += 1
        if unlikely(cursor & in_chunk == 0):
            buckets.next_chunk[(cursor - 1) >> chunk_bits] = buckets.used_chunks
            cursor = buckets.used_chunks << chunk_bits
            buckets.used_chunks += 1
        cursors[key >> range_bits] = cursor


cdef inline int64_t weight_bytes(const BincountJob* job) noexcept nogil:
    return job.weights.operand.item if is_weighted(job) else 0


cdef inline void distribute_part(void* context, int64_t part, Worker* worker) noexcept nogil:
    cdef const Partition* partition = <const Partition*>context
    cdef const BincountJob* job = partition.run.job
    cdef Buckets buckets = partition.part_buckets[part]
    cdef uint32_t keys[BLOCK]
    cdef uint64_t buffer[BLOCK]
    cdef const char* weights = NULL
    cdef int64_t k, n, item = weight_bytes(job)
    cdef int64_t start = part_start(job.tiling.num_values, partition.parts, part)
    cdef int64_t stop = part_start(job.tiling.num_values, partition.parts, part + 1)
    cdef int findings = 0
    buckets.used_chunks = partition.ranges + 1
    for k in range(buckets.used_chunks):
        buckets.cursors[k] = k << partition.chunk_bits
    while start < stop:
        n = min(stop - start, <int64_t>BLOCK)
        findings |= read_keys(job, &partition.run.window, start, n, partition.ranges << partition.range_bits, keys)
        if item:
            weights = fetch(&job.weights, start, n, buffer)
        if item == 0:
            distribute(<const uint8_t*>weights, False, keys, n, partition, &buckets)
        elif item == 1:
            distribute(<const uint8_t*>weights, True, keys, n, partition, &buckets)
        elif item == 2:
            distribute(<const uint16_t*>weights, True, keys, n, partition, &buckets)
        elif item == 4:
            distribute(<const uint32_t*>weights, True, keys, n, partition, &buckets)
        else:
            distribute(<const uint64_t*>weights, True, keys, n, partition, &buckets)
        start += n
    partition.run.tables[worker.index].findings |= findings


cdef inline int64_t chunk_end(const Partition* partition, const Buckets* buckets, int64_t bin_range,
                              int64_t chunk) noexcept nogil:
    if chunk == buckets.cursors[bin_range] >> partition.chunk_bits:
        return buckets.cursors[bin_range]
    return (chunk + 1) << partition.chunk_bits


cdef inline int64_t chunk_after(const Partition* partition, const Buckets* buckets, int64_t bin_range,
                                int64_t chunk) noexcept nogil:
    """-1 after the last."""
    return -1 if chunk == buckets.cursors[bin_range] >> partition.chunk_bits else <int64_t>buckets.next_chunk[chunk]


cdef inline bint range_is_sparse(const Partition* partition, int64_t bin_range) noexcept nogil:
    cdef int64_t chunk, room = (<int64_t>1 << partition.range_bits) // SPARSE
    cdef int part
    for part in range(partition.parts):
        chunk = bin_range
        while chunk >= 0 and room >= 0:
            room -= chunk_end(partition, &partition.part_buckets[part], bin_range, chunk)
            room += chunk << partition.chunk_bits
            chunk = chunk_after(partition, &partition.part_buckets[part], bin_range, chunk)
    return room >= 0


cdef inline uint32_t renumber(uint32_t* keys, int64_t n, uint32_t* numbers, uint32_t* places,
                              uint32_t hit) noexcept nogil:
    """Gives the bins that are hit consecutive cells. Returns how many are hit so far."""
    cdef int64_t i
    for i in range(n):
        if not numbers[keys[i]]:
            places[hit] = keys[i]
            hit += 1
            numbers[keys[i]] = hit
        keys[i] = numbers[keys[i]] - 1
    return hit


cdef inline void count_range(const Partition* partition, int64_t bin_range, int thread) noexcept nogil:
    cdef const Counting* run = partition.run
    cdef Table* table = &run.tables[thread]
    cdef const Buckets* buckets
    cdef uint32_t keys[BLOCK]
    cdef uint32_t* numbers = partition.ledgers + thread * 2 * run.schedule.table_bins
    cdef uint32_t* places = numbers + run.schedule.table_bins
    cdef uint32_t hit = 0
    cdef bint sparse = range_is_sparse(partition, bin_range)
    cdef int64_t i, n, chunk, start, stop, offset = bin_range << partition.range_bits
    cdef int part
    for part in range(partition.parts):
        buckets, chunk = &partition.part_buckets[part], bin_range
        while chunk >= 0:
            start, stop = chunk << partition.chunk_bits, chunk_end(partition, buckets, bin_range, chunk)
            while start < stop:
                n = min(stop - start, <int64_t>BLOCK)
                for i in range(n):
                    keys[i] = buckets.keys[start + i]
                if sparse:
                    hit = renumber(keys, n, numbers, places, hit)
                add_block(run.job, table, keys, buckets.weights + start * weight_bytes(run.job), n)
                start += n
            chunk = chunk_after(partition, buckets, bin_range, chunk)
    n = hit if sparse else min(run.schedule.table_bins, window_bins(&run.window) - offset)
    flush_own(run.job, table, n, first_bin(run.job, &run.window) + offset, places if sparse else <uint32_t*>NULL)
    for i in range(hit):
        numbers[places[i]] = 0


cdef inline void count_ranges(void* context, int64_t task, Worker* worker) noexcept nogil:
    cdef const Partition* partition = <const Partition*>context
    cdef int64_t bin_range, tasks = partition.run.tasks
    for bin_range in range(part_start(partition.ranges, tasks, task), part_start(partition.ranges, tasks, task + 1)):
        count_range(partition, bin_range, worker.index)


cdef inline int count_by_partition(Counting* run, list owner) except -1:
    cdef Partition partition
    cdef Buckets* buckets
    cdef int64_t entries = run.job.tiling.num_values, item = weight_bytes(run.job)
    cdef int64_t chunk, chunks, slots, open_chunk_bytes
    cdef int part
    partition.run = run
    partition.range_bits = trailing_zeros(run.schedule.table_bins)
    partition.ranges = ceil_div(window_bins(&run.window), run.schedule.table_bins)
    open_chunk_bytes = (partition.ranges + 1) * (2 + item)
    partition.parts = max(min(<int64_t>run.schedule.threads, OPEN_CHUNKS_BYTES // (MIN_CHUNK * open_chunk_bytes)), 1)
    chunk = min(entries // (4 * partition.ranges), OPEN_CHUNKS_BYTES // open_chunk_bytes) // partition.parts
    partition.chunk_bits = bit_length(max(min(chunk, <int64_t>MAX_CHUNK), <int64_t>MIN_CHUNK)) - 1
    chunks = (ceil_div(entries, partition.parts) >> partition.chunk_bits) + partition.ranges + 1
    slots = chunks << partition.chunk_bits
    partition.ledgers = <uint32_t*>scratch(owner, run.schedule.threads * run.schedule.table_bins * LEDGER_BYTES, True)
    partition.part_buckets = <Buckets*>scratch(owner, partition.parts * sizeof(Buckets), False)
    for part in range(partition.parts):
        buckets = &partition.part_buckets[part]
        buckets.weights = scratch(owner, slots * (item + 2) + (partition.ranges + 1) * 8 + chunks * 4, False)
        buckets.keys = <uint16_t*>(buckets.weights + slots * item)
        buckets.cursors = <int64_t*>(buckets.keys + slots)
        buckets.next_chunk = <uint32_t*>(buckets.cursors + partition.ranges + 1)
    run.tasks = min(partition.ranges, <int64_t>run.schedule.threads * TASKS_PER_THREAD)
    with nogil:
        share_out(distribute_part, &partition, partition.parts, run.schedule.threads)
        share_out(count_ranges, &partition, run.tasks, run.schedule.threads)
    return 0
