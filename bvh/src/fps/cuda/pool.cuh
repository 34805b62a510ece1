// A small member in the registers of one block.
//
// The pool has a section for each lane, and the threads of that lane in all warps share it. One
// barrier tells every warp the farthest entry of each section. From there all warps decide alike,
// on their own.

struct alignas(8) Entry {
    f32 distance;
    u32 number;

    // The first of two that are equally far.
    __device__ Entry or_farther(Entry later) const {
        return later.distance > distance ? later : *this;
    }
};

template <u32 WARPS, u32 SLOTS>
struct Pool {
    static constexpr u32 CAPACITY = WARPS * WARP * SLOTS;
    // All entries' positions, in shared memory.
    using Table = f32[3][CAPACITY];

    Table& table;
    // This thread's entries.
    u32 first, len;
    float3 positions[SLOTS];
    f32 distances[SLOTS];
    // The slots that are anchors. Their distance of 0 keeps them from being picked again, so they
    // are marked only once no entry has more.
    u32 anchors = 0;
    bool is_covered = false;
    u32 turn = 0;
    // Kept, since reading them from their special register would stall each step.
    u32 lane = lane_index(), warp = warp_index();

    // The caller must `fill` the slots below `len`, and then wait at a barrier.
    __device__ Pool(Table& table, u32 entries) : table(table) {
        asm("" : "+r"(lane), "+r"(warp));
        const u32 section = (entries + WARP - 1) / WARP;
        const u32 end = min(entries, (lane + 1) * section);
        first = lane * section + warp * SLOTS;
        len = min(end - min(first, end), SLOTS);
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) positions[slot] = {}, distances[slot] = PICKED;
    }

    __device__ void fill(u32 slot, float3 at, f32 distance) {
        positions[slot] = at, distances[slot] = distance;
        table[0][first + slot] = at.x, table[1][first + slot] = at.y, table[2][first + slot] = at.z;
    }

    __device__ float3 position(u32 number) const {
        return {table[0][number], table[1][number], table[2][number]};
    }

    template <u32 FROM, u32 COUNT>
    __device__ Entry farthest_slot() const {
        if constexpr (COUNT == 1) {
            return {distances[FROM], FROM};
        } else {
            return farthest_slot<FROM, COUNT / 2>().or_farther(
                farthest_slot<FROM + COUNT / 2, COUNT / 2>());
        }
    }

    // The farthest entry of this lane's section. It is a barrier.
    __device__ Entry champion() {
        __shared__ Entry offers[2][WARPS][WARP];
        const auto [distance, slot] = farthest_slot<0, SLOTS>();
        turn ^= 1;
        offers[turn][warp][lane] = {distance, first + slot};
        __syncthreads();
        Entry best = offers[turn][0][lane];
#pragma unroll
        for (u32 other = 1; other < WARPS; ++other)
            best = best.or_farther(offers[turn][other][lane]);
        return best;
    }

    // The farthest of all lanes' entries, of which some must be no anchor.
    static __device__ Entry leader(Entry mine) {
        const i32 bits = warp_max(bits_of(mine.distance));
        return {__int_as_float(bits),
                warp_min(bits_of(mine.distance) == bits ? mine.number : NO_INDEX)};
    }

    template <class Claim>
    __device__ void mark(u32 slots, Claim claim) {
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) {
            if (slots >> slot & 1) distances[slot] = PICKED, claim(slot);
        }
    }

    // Makes an entry an anchor, and calls `claim(slot)` for each that belongs to it from now on.
    template <class Claim>
    __device__ void add(u32 number, Claim claim) {
        const float3 anchor = position(number);
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) {
            const f32 distance = squared_distance(positions[slot], anchor);
            if (distance < distances[slot]) distances[slot] = distance, claim(slot);
        }
        const u32 own = number - first < len ? 1 << (number - first) : 0;
        anchors |= own;
        if (is_covered) mark(own, claim);
    }

    // The next anchor. It is a barrier.
    __device__ u32 farthest() {
        for (;; is_covered = true, mark(anchors, [](u32) {})) {
            const Entry next = leader(champion());
            if (next.distance != 0 || is_covered) return next.number;
        }
    }
};
