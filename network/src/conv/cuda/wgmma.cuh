// Products on Hopper's tensor cores. Four warps multiply together, straight from shared memory, and
// go on to the next step while the product runs. `start_product` comes from `wgmma.rs`.

// How the instruction finds an operand: where it starts, the bytes from one panel to the next and
// from eight lines to the next eight, and how it is swizzled.
inline __device__ u64 describe(u32 place, u32 panel_bytes) {
    constexpr u64 SWIZZLE = LINE_BYTES == 128 ? 1 : 2;
    return SWIZZLE << 62 | u64(8 * LINE_BYTES >> 4) << 32 | (panel_bytes >> 4) << 16 |
           shared_address(place) % (1 << 18) >> 4;
}

struct Product {
    static constexpr u32 TEAM = 4, LAG = WGMMA_LAG;
    using AcrossLines = InBlocks<TEAM>;

    // The tensor cores read shared memory by another path than the copies wrote it.
    static __device__ void publish_copies() {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    static __device__ void finish(Sums& sums) {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        // Keeps the compiler from reading a sum before that wait.
#pragma unroll
        for (auto& block : sums.of_block) {
#pragma unroll
            for (Sum& sum : block) asm volatile("" : "+f"(sum)::"memory");
        }
    }

    // `start()` starts some products, whose registers must have been written by now.
    template <class Start>
    static __device__ void start_group(Start start) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        start();
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    static __device__ void await_groups() {
        asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LAG) : "memory");
    }

    // `start(i, first_row, depth)` starts the product of 64 rows for one of DEPTHS depths.
    template <u32 DEPTHS, class Start>
    static __device__ void add(Start start) {
        const u32 team = __shfl_sync(ALL_LANES, warp_index() / TEAM, 0);
        start_group([&] {
#pragma unroll
            for (u32 depth = 0; depth < DEPTHS; ++depth) {
#pragma unroll
                for (u32 i = 0; i < ROW_BLOCKS; ++i) start(i, 64 * (team * ROW_BLOCKS + i), depth);
            }
        });
        await_groups();
    }

    static constexpr u32 LINE_DEPTHS = LINE_CHUNKS / 2;

    // The swizzle applies to the address, so a chunk is named by where it would lie without.
    static __device__ u64 at_depth(u32 start, u32 depth) {
        return describe(start + 2 * depth * CHUNK_BYTES, 0);
    }

#if IS_TF32
    // The rows go through registers, to be rounded. No earlier step's product may still be reading
    // those.
    static_assert(LAG == 0);
    uint4 rows[ROW_BLOCKS][LINE_DEPTHS];

    __device__ void read_block(Tile left, u32 i) {
        const u32 line = InBlocks<TEAM>::row(0, 0) - quad() + lane_index() % 16;
#pragma unroll
        for (u32 depth = 0; depth < LINE_DEPTHS; ++depth)
            rows[i][depth] =
                load_matrices<false>(left.place(line, lane_index() / 16, 16 * TEAM * i, 2 * depth));
    }

    // The first block would otherwise queue behind the next step's copies. The narrowest tile has
    // no registers for that.
    static constexpr bool READS_AHEAD = COLUMNS > 32;

    __device__ void read_ahead(Tile left) {
        if (READS_AHEAD) read_block(left, 0);
    }

    __device__ void add_along_lines(Sums& sums, Tile left, Tile right, u32) {
#pragma unroll
        for (u32 i = 1; READS_AHEAD && i < ROW_BLOCKS; ++i) read_block(left, i);
#pragma unroll
        for (u32 i = 0; i < ROW_BLOCKS; ++i) {
            if (!READS_AHEAD) read_block(left, i);
#pragma unroll
            for (uint4& four : rows[i]) four = rounded(four);
            start_group([&] {
#pragma unroll
                for (u32 depth = 0; depth < LINE_DEPTHS; ++depth)
                    start_product(sums.of_block[i], rows[i][depth], at_depth(right.start, depth));
            });
        }
        await_groups();
    }
#else
    static __device__ void read_ahead(Tile) {}

    static __device__ void add_along_lines(Sums& sums, Tile left, Tile right, u32) {
        add<LINE_DEPTHS>([&](u32 i, u32 first_row, u32 depth) {
            start_product(sums.of_block[i], at_depth(left.start + first_row * LINE_BYTES, depth),
                          at_depth(right.start, depth));
        });
    }

    template <u32 LINES>
    static __device__ void add_across_lines(Sums& sums, Panels<LINES> left, Panels<LINES> right) {
        constexpr u32 PANEL_BYTES = Panels<LINES>::PANEL_BYTES;
        add<LINES / 16>([&](u32 i, u32 first_row, u32 depth) {
            const u32 skipped = 16 * depth * LINE_BYTES, panel = first_row / CHUNK / LINE_CHUNKS;
            start_product(sums.of_block[i],
                          describe(left.start + panel * PANEL_BYTES + skipped, PANEL_BYTES),
                          describe(right.start + skipped, PANEL_BYTES));
        });
    }
#endif
};
