// What goes into a graph before a replay, and what comes out of it for the host.

// Copies `given`, and fills up the rest of `padded`: with its first `repeated` bytes, or else with
// `filler`. A thread owns 16 bytes.
KERNEL load_input(const u8* given, u64 given_bytes, u8* padded, u64 bytes, u32 filler, u64 repeated,
                  u64 rows, u64* live_rows) {
    if (thread_index() == 0) *live_rows = rows;
    const u64 first = thread_index() * sizeof(uint4), end = first + sizeof(uint4);
    uint4* place = reinterpret_cast<uint4*>(padded + first);
    if (end <= given_bytes && u64(given) % sizeof(uint4) == 0) {
        *place = *reinterpret_cast<const uint4*>(given + first);
        return;
    }
    alignas(sizeof(uint4)) u8 own[sizeof(uint4)];
    u64 in_row = repeated ? first % repeated : 0;
#pragma unroll
    for (u32 i = 0; i < sizeof(own); ++i) {
        own[i] = first + i < given_bytes ? given[first + i] : repeated ? given[in_row] : filler;
        in_row = in_row + 1 == repeated ? 0 : in_row + 1;
        if (end > bytes && first + i < bytes) padded[first + i] = own[i];
    }
    if (end <= bytes) *place = reinterpret_cast<const uint4&>(own);
}

// A word counts differently at each place, so that swapping two changes the sum.
inline __device__ u64 share_of_hash(u64 word, u64 place) {
    return scrambled(word + (place + 1) * 0x9e3779b97f4a7c15);
}

// A block owns a piece. It copies it to the report, or puts its hash there.
KERNEL __launch_bounds__(THREADS) report_pieces(const Piece* pieces, u64* report) {
    const Piece piece = pieces[blockIdx.x];
    report += piece.first_word;
    if (!piece.is_hashed) {
        const u64* words = reinterpret_cast<const u64*>(piece.start);
        for (u32 at = threadIdx.x; at < piece.bytes / sizeof(u64); at += THREADS)
            report[at] = words[at];
        return;
    }
    const ulonglong2* pairs = reinterpret_cast<const ulonglong2*>(piece.start);
    const u32 whole = u64(pairs) % sizeof(ulonglong2) == 0 ? piece.bytes / sizeof(ulonglong2) : 0;
    u64 hash = 0;
#pragma unroll 8
    for (u32 at = threadIdx.x; at < whole; at += THREADS) {
        // They are read once, and should not push the packed ones out of the cache.
        const ulonglong2 pair = __ldcs(pairs + at);
        hash += share_of_hash(pair.x, 2 * at) + share_of_hash(pair.y, 2 * at + 1);
    }
    for (u32 at = whole * sizeof(ulonglong2) + threadIdx.x; at < piece.bytes; at += THREADS)
        hash += share_of_hash(piece.start[at], at);
    hash = block_prefix_sum(hash).total;
    if (threadIdx.x == 0) *report = hash;
}
