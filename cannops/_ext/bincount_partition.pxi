# Bincount's PARTITION strategy. Each thread deals its part of the entries out to the ranges of bins, into
# linked chunks, which needs no counting pass. Each range then reads its chunks part by part: in input order.

cdef enum:
    MIN_CHUNK = 16  # entries
    MAX_CHUNK = 2048
    OPEN_CHUNKS_BYTES = 1 << 24  # the unused ends of all last chunks

cdef struct Pile:  # one part's entries. Range r begins in chunk r; the last range takes dropped entries.
    uint16_t* keys
    char* weights
    int64_t* cursors  # for each range, where its next entry goes
    uint32_t* next_chunk
    int64_t used_chunks

cdef struct Partition:
    Run* run
    Pile* piles
    int parts
    int64_t ranges
    int range_bits, chunk_bits
    uint32_t* ledgers  # for each thread, 2 * table_bins numbers; zero between uses


cdef inline void deal(const word* weights, bint weighted, const uint32_t* keys, int64_t n,
                      const Partition* partition, Pile* pile) noexcept nogil:
    cdef uint16_t* dealt_keys = pile.keys
    cdef word* dealt_weights = <word*>pile.weights
    cdef int64_t* cursors = pile.cursors
    cdef int range_bits = partition.range_bits, chunk_bits = partition.chunk_bits
    cdef int64_t i, cursor, in_chunk = (<int64_t>1 << chunk_bits) - 1
    cdef uint32_t key, in_range = (<uint32_t>1 << range_bits) - 1
    for i in range(n):
        key = keys[i]
        cursor = cursors[key >> range_bits]
        dealt_keys[cursor] = key & in_range
        if weighted:
            dealt_weights[cursor] = weights[i]
        cursor += 1
        if unlikely(cursor & in_chunk == 0):
            pile.next_chunk[(cursor - 1) >> chunk_bits] = pile.used_chunks
            cursor = pile.used_chunks << chunk_bits
            pile.used_chunks += 1
        cursors[key >> range_bits] = cursor


cdef inline int64_t weight_bytes(const BincountJob* job) noexcept nogil:
    return job.weights.operand.item if is_weighted(job) else 0


cdef void deal_part(void* context, int64_t part, int thread) noexcept nogil:
    cdef const Partition* partition = <const Partition*>context
    cdef const BincountJob* job = partition.run.job
    cdef Pile pile = partition.piles[part]
    cdef uint32_t keys[BLOCK]
    cdef uint64_t buffer[BLOCK]
    cdef const char* weights = NULL
    cdef int64_t k, n, item = weight_bytes(job)
    cdef int64_t start = part_start(job.tiling.num_values, partition.parts, part)
    cdef int64_t stop = part_start(job.tiling.num_values, partition.parts, part + 1)
    cdef int met = 0
    pile.used_chunks = partition.ranges + 1
    for k in range(pile.used_chunks):
        pile.cursors[k] = k << partition.chunk_bits
    while start < stop:
        n = min(stop - start, <int64_t>BLOCK)
        met |= read_keys(job, &partition.run.window, start, n, partition.ranges << partition.range_bits, keys)
        if item:
            weights = fetch(&job.weights, start, n, buffer)
        if item == 0:
            deal(<const uint8_t*>weights, False, keys, n, partition, &pile)
        elif item == 1:
            deal(<const uint8_t*>weights, True, keys, n, partition, &pile)
        elif item == 2:
            deal(<const uint16_t*>weights, True, keys, n, partition, &pile)
        elif item == 4:
            deal(<const uint32_t*>weights, True, keys, n, partition, &pile)
        else:
            deal(<const uint64_t*>weights, True, keys, n, partition, &pile)
        start += n
    partition.run.tables[thread].met |= met


cdef inline int64_t chunk_end(const Partition* partition, const Pile* pile, int64_t bin_range,
                              int64_t chunk) noexcept nogil:
    if chunk == pile.cursors[bin_range] >> partition.chunk_bits:
        return pile.cursors[bin_range]
    return (chunk + 1) << partition.chunk_bits


cdef inline int64_t chunk_after(const Partition* partition, const Pile* pile, int64_t bin_range,
                                int64_t chunk) noexcept nogil:
    """-1 after the last."""
    return -1 if chunk == pile.cursors[bin_range] >> partition.chunk_bits else <int64_t>pile.next_chunk[chunk]


cdef bint range_is_sparse(const Partition* partition, int64_t bin_range) noexcept nogil:
    cdef int64_t chunk, room = (<int64_t>1 << partition.range_bits) // SPARSE
    cdef int part
    for part in range(partition.parts):
        chunk = bin_range
        while chunk >= 0 and room >= 0:
            room -= chunk_end(partition, &partition.piles[part], bin_range, chunk) - (chunk << partition.chunk_bits)
            chunk = chunk_after(partition, &partition.piles[part], bin_range, chunk)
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


cdef void count_range(const Partition* partition, int64_t bin_range, int thread) noexcept nogil:
    cdef const Run* run = partition.run
    cdef Table* table = &run.tables[thread]
    cdef const Pile* pile
    cdef uint32_t keys[BLOCK]
    cdef uint32_t* numbers = partition.ledgers + thread * 2 * run.plan.table_bins
    cdef uint32_t* places = numbers + run.plan.table_bins
    cdef uint32_t hit = 0
    cdef bint sparse = range_is_sparse(partition, bin_range)
    cdef int64_t i, n, chunk, start, stop, offset = bin_range << partition.range_bits
    cdef int part
    for part in range(partition.parts):
        pile, chunk = &partition.piles[part], bin_range
        while chunk >= 0:
            start, stop = chunk << partition.chunk_bits, chunk_end(partition, pile, bin_range, chunk)
            while start < stop:
                n = min(stop - start, <int64_t>BLOCK)
                for i in range(n):
                    keys[i] = pile.keys[start + i]
                if sparse:
                    hit = renumber(keys, n, numbers, places, hit)
                add_block(run.job, table, keys, pile.weights + start * weight_bytes(run.job), n)
                start += n
            chunk = chunk_after(partition, pile, bin_range, chunk)
    n = hit if sparse else min(run.plan.table_bins, window_bins(&run.window) - offset)
    flush_own(run.job, table, n, first_bin(run.job, &run.window) + offset, places if sparse else <uint32_t*>NULL)
    for i in range(hit):
        numbers[places[i]] = 0


cdef void count_ranges(void* context, int64_t task, int thread) noexcept nogil:
    cdef const Partition* partition = <const Partition*>context
    cdef int64_t bin_range, tasks = partition.run.tasks
    for bin_range in range(part_start(partition.ranges, tasks, task), part_start(partition.ranges, tasks, task + 1)):
        count_range(partition, bin_range, thread)


cdef int count_by_partition(Run* run, list owner) except -1:
    cdef Partition partition
    cdef Pile* pile
    cdef int64_t entries = run.job.tiling.num_values, item = weight_bytes(run.job)
    cdef int64_t chunk, chunks, slots, open_chunk_bytes
    cdef int part
    partition.run = run
    partition.range_bits = trailing_zeros(run.plan.table_bins)
    partition.ranges = ceil_div(window_bins(&run.window), run.plan.table_bins)
    open_chunk_bytes = (partition.ranges + 1) * (2 + item)
    partition.parts = max(min(<int64_t>run.plan.threads, OPEN_CHUNKS_BYTES // (MIN_CHUNK * open_chunk_bytes)), 1)
    chunk = min(entries // (4 * partition.ranges), OPEN_CHUNKS_BYTES // open_chunk_bytes) // partition.parts
    partition.chunk_bits = bit_length(max(min(chunk, <int64_t>MAX_CHUNK), <int64_t>MIN_CHUNK)) - 1
    chunks = (ceil_div(entries, partition.parts) >> partition.chunk_bits) + partition.ranges + 1
    slots = chunks << partition.chunk_bits
    partition.ledgers = <uint32_t*>scratch(owner, run.plan.threads * run.plan.table_bins * LEDGER_BYTES, True)
    partition.piles = <Pile*>scratch(owner, partition.parts * sizeof(Pile), False)
    for part in range(partition.parts):
        pile = &partition.piles[part]
        pile.weights = scratch(owner, slots * (item + 2) + (partition.ranges + 1) * 8 + chunks * 4, False)
        pile.keys = <uint16_t*>(pile.weights + slots * item)
        pile.cursors = <int64_t*>(pile.keys + slots)
        pile.next_chunk = <uint32_t*>(pile.cursors + partition.ranges + 1)
    run.tasks = min(partition.ranges, <int64_t>run.plan.threads * TASKS_PER_THREAD)
    with nogil:
        share_out(deal_part, &partition, partition.parts, run.plan.threads)
        share_out(count_ranges, &partition, run.tasks, run.plan.threads)
    return 0
