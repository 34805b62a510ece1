// A leaf's voxels whose rows have a byte that is not zero.

// Reads a run of bytes as bits, as many bytes at a time as their address allows.
struct Flags {
    const u8 *next, *end;
    u64 bits = 0;
    u32 count = 0;

    __device__ void push(u32 bytes, u32 length) {
        bits |= u64((__vcmpne4(bytes, 0) & 0x08040201) * 0x01010101 >> 24) << count;
        count += length;
        next += length;
    }

    __device__ bool fits(u32 length) const {
        return u64(next) % length == 0 && next + length <= end;
    }

    // The next `length` bits, at most 32, and perhaps more above them.
    __device__ u32 take(u32 length) {
        while (count < length) {
            if (fits(16)) {
                const uint4 words = __ldg(reinterpret_cast<const uint4*>(next));
                push(words.x, 4), push(words.y, 4), push(words.z, 4), push(words.w, 4);
            } else if (fits(4)) {
                push(__ldg(reinterpret_cast<const u32*>(next)), 4);
            } else {
                push(__ldg(next), 1);
            }
        }
        const u32 taken = bits;
        bits >>= length;
        count -= length;
        return taken;
    }
};

// Those of `voxels` whose flag is set, a run of neighbours at a time.
__device__ u32 filter(u32 voxels, Flags& flags) {
    u32 kept = 0;
    for (u64 bits = flags.take(__popc(voxels)); voxels != 0;) {
        const u32 first = voxels & -voxels, run = voxels & ~(voxels + first);
        kept |= u32(bits) * first & run;
        bits >>= __popc(run);
        voxels ^= run;
    }
    return kept;
}

struct Gather {
    static constexpr u32 WIDE_BLOCKS = 2;

    Tree tree;
    const LowerNode* node;
    const u8* keep;

    __device__ Gather(const Rule& rule, u32 member, Coord lower)
        : tree(rule.input.trees, member), node(tree.find_lower(lower)), keep(rule.data) {}

    // Only leaves of the input are marked, so the leaf exists.
    __device__ Mask operator()(Coord at) const {
        const Leaf& leaf = *child_of(node, at);
        const u8* row = keep + tree.first_row(leaf);
        Mask mask = load_mask(leaf.mask);
        Flags flags = {row, row + count_voxels(mask)};
        // Unrolled, this is so long that fetching it takes more time than running it. Planes pass
        // through the first place in turn, which keeps the mask in registers.
#pragma unroll 1
        for (u32 turn = 0; turn < 8; ++turn) {
            const u32 low = filter(mask.planes[0], flags);
            const u64 kept = u64(filter(mask.planes[0] >> 32, flags)) << 32 | low;
#pragma unroll
            for (u32 x = 0; x < 7; ++x) mask.planes[x] = mask.planes[x + 1];
            mask.planes[7] = kept;
        }
        return mask;
    }
};
