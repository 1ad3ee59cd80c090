# Bincount's PARTITION strategy. Each thread distributes its part of the entries to a bucket for each range of
# bins. A bucket is a list of chunks, which needs no counting pass. Each range then reads its buckets part by part,
# and so in input order. An entry with a vector of weights leaves them where they are, and brings its number.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from cannops._ext.bincount.columns cimport fetch, widen_integers
from cannops._ext.bincount.groups cimport add_vectors
from cannops._ext.bincount.job cimport (
    BLOCK, BincountJob, Window, block_end, first_bin, has_groups, payload_bytes, window_bins,
)
from cannops._ext.bincount.pairs cimport add_pairs, most_entries_for_pairs
from cannops._ext.bincount.pattern cimport keys_of
from cannops._ext.bincount.results cimport flush_own, seed
from cannops._ext.bincount.schedule cimport (
    CURSOR_BYTES, KEY_BYTES, LEDGER_BYTES, LINK_BYTES, SPARSE, Schedule, has_wide_bins,
)
from cannops._ext.bincount.strategies cimport Counting, scratch
from cannops._ext.bincount.tables cimport Table, add_block
from cannops._ext.core.machine cimport CACHE_LINE, trailing_zeros, unlikely
from cannops._ext.core.numbers cimport U32, U64, ceil_div, part_start, word
from cannops._ext.core.threads cimport TASKS_PER_THREAD, Worker, share_out, should_stop

cdef struct Buckets:  # One part's entries. Range r begins in chunk r; the last range takes dropped entries.
    uint16_t* keys
    char* weights
    int64_t* cursors  # They say where each range's next entry goes.
    uint32_t* next_chunk
    int64_t used_chunks

cdef struct Partition:
    Counting* run
    Buckets* part_buckets
    int parts
    int64_t ranges
    int range_bits, chunk_bits
    uint32_t* ledgers  # Each thread has three numbers for each bin of a range. The first are zero between uses.

cdef struct Reading:  # A run of n entries of a range, which is read in input order.
    const Buckets* buckets
    int64_t bin_range, chunk, start, n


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


cdef inline const char* payloads(const BincountJob* job, const Window* window, int64_t start, int64_t n,
                                 uint64_t* buffer) noexcept nogil:
    cdef int64_t i
    if not has_groups(job):
        return fetch(&window.weights, start, n, buffer)
    if payload_bytes(job) == 4:
        for i in range(n):
            (<uint32_t*>buffer)[i] = <uint32_t>(start + i)
    else:
        for i in range(n):
            buffer[i] = start + i
    return <const char*>buffer


cdef inline void distribute_part(void* context, int64_t part, Worker* worker) noexcept nogil:
    cdef const Partition* partition = <const Partition*>context
    cdef const BincountJob* job = partition.run.job
    cdef const Window* window = &partition.run.window
    cdef Buckets buckets = partition.part_buckets[part]
    cdef uint32_t keys[BLOCK]
    cdef uint64_t buffer[BLOCK]
    cdef const char* weights = NULL
    cdef int64_t k, n, item = payload_bytes(job)
    cdef int64_t start = window.start + part_start(window.stop - window.start, partition.parts, part)
    cdef int64_t stop = window.start + part_start(window.stop - window.start, partition.parts, part + 1)
    cdef int findings = 0
    buckets.used_chunks = partition.ranges + 1
    for k in range(buckets.used_chunks):
        buckets.cursors[k] = k << partition.chunk_bits
    while start < stop and not should_stop(worker, BLOCK):
        n = block_end(job, window, start, stop) - start
        findings |= keys_of(job, window, start, n, partition.ranges << partition.range_bits, keys)
        if item:
            weights = payloads(job, window, start, n, buffer)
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


cdef inline Reading start_reading(const Partition* partition, int64_t bin_range) noexcept nogil:
    return Reading(partition.part_buckets, bin_range, bin_range, bin_range << partition.chunk_bits, 0)


cdef inline bint read_on(const Partition* partition, Reading* reading, int64_t most) noexcept nogil:
    """Moves to the next run of at most `most` of the range's entries. Returns False after the last."""
    cdef int64_t cursor, start = reading.start + reading.n
    cdef int bits = partition.chunk_bits
    while reading.buckets < partition.part_buckets + partition.parts:
        cursor = reading.buckets.cursors[reading.bin_range]
        if start == cursor and reading.chunk == cursor >> bits:
            reading.buckets, reading.chunk = reading.buckets + 1, reading.bin_range
        elif start == (reading.chunk + 1) << bits:
            reading.chunk = reading.buckets.next_chunk[reading.chunk]
        else:
            reading.start = start
            reading.n = min((cursor if reading.chunk == cursor >> bits else (reading.chunk + 1) << bits) - start, most)
            return True
        start = reading.chunk << bits
    return False


cdef inline int64_t range_entries(const Partition* partition, int64_t bin_range, int64_t enough) noexcept nogil:
    """Returns the number of a range's entries, or any number above `enough` if there are more."""
    cdef Reading reading = start_reading(partition, bin_range)
    cdef int64_t entries = 0
    while entries <= enough and read_on(partition, &reading, INT64_MAX):
        entries += reading.n
    return entries


cdef inline void count_entries_of_bins(const Partition* partition, int64_t bin_range, uint32_t* counts) noexcept nogil:
    cdef Reading reading = start_reading(partition, bin_range)
    cdef const uint16_t* keys
    cdef int64_t i
    memset(counts, 0, sizeof(uint32_t) << partition.range_bits)
    while read_on(partition, &reading, INT64_MAX):
        keys = reading.buckets.keys + reading.start
        for i in range(reading.n):
            counts[keys[i]] += 1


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


cdef inline void add_payloads(const BincountJob* job, Table* table, uint32_t* keys, const char* payloads,
                              int64_t n) noexcept nogil:
    cdef uint64_t entries[BLOCK]
    if has_groups(job):
        widen_integers(payloads, U32 if payload_bytes(job) == 4 else U64, n, entries)
        add_vectors(job, table, keys, 0, entries, n)
    else:
        add_block(job, table, keys, payloads, n)


cdef inline void count_range(const Partition* partition, int64_t bin_range, Worker* worker) noexcept nogil:
    cdef const Counting* run = partition.run
    cdef Table* table = &run.tables[worker.index]
    cdef Reading reading = start_reading(partition, bin_range)
    cdef uint32_t keys[BLOCK]
    cdef uint64_t crowded[BLOCK]
    cdef const char* weights
    cdef int64_t i, n, room = run.schedule.table_bins, offset = bin_range << partition.range_bits
    cdef uint32_t* numbers = partition.ledgers + worker.index * room * (LEDGER_BYTES // sizeof(uint32_t))
    cdef uint32_t* places = numbers + room
    cdef uint32_t* entry_counts = places + room
    cdef uint32_t hit_before, hit = 0
    cdef int64_t most_for_pairs = most_entries_for_pairs(run.job, room)
    cdef int64_t entries = range_entries(partition, bin_range, max(most_for_pairs, room // SPARSE))
    cdef bint pairs = room // (SPARSE * SPARSE) < entries <= most_for_pairs
    cdef bint sparse = pairs or has_wide_bins(run.job) or entries <= room // SPARSE
    cdef int64_t first = first_bin(run.job, &run.window) + offset, bins = min(room, window_bins(&run.window) - offset)
    if pairs:
        count_entries_of_bins(partition, bin_range, entry_counts)
    if not sparse:
        seed(run.job, table, 0, bins, first, NULL)
    while read_on(partition, &reading, BLOCK):
        n, weights = reading.n, reading.buckets.weights + reading.start * payload_bytes(run.job)
        for i in range(n):
            keys[i] = reading.buckets.keys[reading.start + i]
        if pairs:
            n, weights = add_pairs(run.job, first, entry_counts, keys, weights, n, crowded), <const char*>crowded
        if sparse:
            hit_before, hit = hit, renumber(keys, n, numbers, places, hit)
            seed(run.job, table, hit_before, hit, first, places)
        add_payloads(run.job, table, keys, weights, n)
        if should_stop(worker, reading.n * run.job.groups.strip):
            return
    flush_own(run.job, table, hit if sparse else bins, first, places if sparse else <uint32_t*>NULL)
    for i in range(hit):
        numbers[places[i]] = 0


cdef inline void count_ranges(void* context, int64_t task, Worker* worker) noexcept nogil:
    cdef const Partition* partition = <const Partition*>context
    cdef int64_t bin_range, tasks = partition.run.tasks
    for bin_range in range(part_start(partition.ranges, tasks, task), part_start(partition.ranges, tasks, task + 1)):
        count_range(partition, bin_range, worker)
        if should_stop(worker, partition.run.schedule.table_bins):
            return


cdef inline int count_by_partition(Counting* run, list owner) except -1:
    cdef const Schedule* schedule = &run.schedule
    cdef Partition partition
    cdef Buckets* buckets
    cdef int64_t item = payload_bytes(run.job), chunks, slots, part_bytes
    cdef char* memory
    cdef int part
    partition.run, partition.parts, partition.chunk_bits = run, schedule.parts, schedule.chunk_bits
    partition.range_bits = trailing_zeros(schedule.table_bins)
    partition.ranges = ceil_div(window_bins(&run.window), schedule.table_bins)
    chunks = ceil_div(run.window.stop - run.window.start, partition.parts) >> partition.chunk_bits
    chunks += partition.ranges + 1
    slots = chunks << partition.chunk_bits
    part_bytes = slots * (item + KEY_BYTES) + (partition.ranges + 1) * CURSOR_BYTES + chunks * LINK_BYTES
    part_bytes += -part_bytes & (CACHE_LINE - 1)
    partition.ledgers = <uint32_t*>scratch(owner, schedule.threads * schedule.table_bins * LEDGER_BYTES, True)
    partition.part_buckets = <Buckets*>scratch(owner, partition.parts * sizeof(Buckets), False)
    memory = scratch(owner, partition.parts * part_bytes, False)
    for part in range(partition.parts):
        buckets = &partition.part_buckets[part]
        buckets.weights = memory + part * part_bytes
        buckets.keys = <uint16_t*>(buckets.weights + slots * item)
        buckets.cursors = <int64_t*>(buckets.keys + slots)
        buckets.next_chunk = <uint32_t*>(buckets.cursors + partition.ranges + 1)
    run.tasks = min(partition.ranges, <int64_t>schedule.threads * TASKS_PER_THREAD)
    with nogil:
        share_out(distribute_part, &partition, partition.parts, schedule.threads, run.job.interruptible)
        share_out(count_ranges, &partition, run.tasks, schedule.threads, run.job.interruptible)
    return 0
