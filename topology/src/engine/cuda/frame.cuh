// Writes what `write` fills in: each grid's header and directory entry, and blank upper nodes.
//
// The first parts are a member each. Each of the others is a share of an upper node, if there are
// that many. A block owns a part.

constexpr u32 PIECES_PER_PART = sizeof(UpperNode) / sizeof(uint4) / PARTS_PER_UPPER;
static_assert(PIECES_PER_PART * PARTS_PER_UPPER * sizeof(uint4) == sizeof(UpperNode));

template <class T>
__device__ void copy_as_block(void* to, const T& from) {
    for (u32 i = threadIdx.x; i < sizeof(T) / sizeof(uint4); i += blockDim.x) {
        static_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(&from)[i];
    }
}

// An empty box, the flags, and then zeros.
__device__ int4 blank_upper_piece(u32 piece) {
    if (piece == 0) return {I32_MAX, I32_MAX, I32_MAX, I32_MIN};
    if (piece == 1) return {I32_MIN, I32_MIN, HAS_BOUNDS, 0};
    return {};
}

__device__ void write_part(const Frame& frame, u32 part) {
    const Preamble* preambles = frame.preambles;
    if (part < frame.members) {
        const Preamble& preamble = preambles[part];
        copy_as_block(frame.batch + preamble.member.offset, preamble.header);
        copy_as_block(frame.directory + part, preamble.member);
        return;
    }

    const auto first_upper = [&](u32 member) { return preambles[member].member.before.uppers; };
    const u32 upper = first_upper(0) + (part - frame.members) / PARTS_PER_UPPER;
    const Member& member =
        preambles[last_start_at_or_before(upper, frame.members, first_upper)].member;
    if (upper - member.before.uppers >= member.census.counts.uppers) return;
    int4* node =
        reinterpret_cast<int4*>(frame.batch + member.offset + uppers_offset(member.census.counts) +
                                (upper - member.before.uppers) * sizeof(UpperNode));
    const u32 first = (part - frame.members) % PARTS_PER_UPPER * PIECES_PER_PART;
    for (u32 piece = first + threadIdx.x; piece < first + PIECES_PER_PART; piece += blockDim.x) {
        node[piece] = blank_upper_piece(piece);
    }
}
