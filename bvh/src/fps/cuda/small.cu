// All of the sampling for small members. A block owns a member, which stays in its registers.

constexpr u32 THREADS = WARPS * WARP;
using MemberPool = Pool<WARPS, SLOTS>;

__device__ Box box_around(const MemberPool& pool) {
    __shared__ Box of_warps[WARPS];
    Box box = Box::empty();
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
        if (slot < pool.len) box = box.joined({pool.positions[slot], pool.positions[slot]});
    }
    box = box.joined_across_warp();
    if (lane_index() == 0) of_warps[warp_index()] = box;
    __syncthreads();
    for (u32 warp = 0; warp < WARPS; ++warp) box = box.joined(of_warps[warp]);
    return box;
}

__device__ u32 nearest_to(const MemberPool& pool, float3 centre) {
    __shared__ u64 of_warps[WARPS];
    u64 nearest = ~0ull;
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
        const u64 bits = __float_as_uint(squared_distance(pool.positions[slot], centre));
        if (slot < pool.len) nearest = min(nearest, bits << 32 | (pool.first + slot));
    }
    nearest = warp_min(nearest);
    if (lane_index() == 0) of_warps[warp_index()] = nearest;
    __syncthreads();
    for (u32 warp = 0; warp < WARPS; ++warp) nearest = min(nearest, of_warps[warp]);
    return nearest;
}

// An anchor's place in the order is the number of keys below its own.
__device__ void order_anchors(const u64* keys, u32 len, i64* order) {
    constexpr u32 AT_ONCE = 4;
    for (u32 first = threadIdx.x * AT_ONCE; first < len; first += THREADS * AT_ONCE) {
        u64 mine[AT_ONCE];
        u32 below[AT_ONCE] = {};
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) mine[i] = keys[min(first + i, len - 1)];
#pragma unroll 4
        for (u32 other = 0; other < len; ++other) {
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; ++i) below[i] += keys[other] < mine[i];
        }
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) {
            if (first + i < len) order[below[i]] = first + i;
        }
    }
}

KERNEL __launch_bounds__(THREADS, 1) sample_small(DeviceJob job, DeviceFields fields, u32* alarm) {
    // The pool's table, and later each anchor's Morton code above its index.
    extern __shared__ u64 keys[];
    const u32 member = blockIdx.x, rows = rows_in(job.points.members, member);
    if (rows == 0 || rows > MemberPool::CAPACITY) return;
    const u32 first_anchor = first_row(job.anchors, member), wanted = rows_in(job.anchors, member);

    MemberPool pool(reinterpret_cast<MemberPool::Table&>(keys), rows);
    u32 owners[SLOTS] = {};
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
        if (slot >= pool.len) continue;
        pool.fill(slot, point_in(job, member, pool.first + slot), infinity());
        if (!is_finite(pool.positions[slot])) raise(alarm);
    }
    const Box box = box_around(pool);

    u32 picked = 0;
    i64* indices = fields.indices + first_anchor;
    const auto take = [&](u32 index) {
        pool.add(index, [&](u32 slot) { owners[slot] = picked; });
        if (pool.first == 0) indices[picked] = index;
        ++picked;
    };
    take(job.start == NO_INDEX ? nearest_to(pool, box.centre()) : given_start(job, member));
    while (picked < wanted) take(pool.farthest());
    __syncthreads();

    for (u32 number = threadIdx.x; number < wanted; number += THREADS) {
        const u32 index = indices[number];
        describe_anchor(job, fields, member, first_anchor + number, index);
        keys[number] = u64(morton_code(point_in(job, member, index), box, job.points.dimensions))
                           << 32 |
                       index;
    }
    __syncthreads();
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
        if (slot >= pool.len) continue;
        const f32 distance = fmaxf(pool.distances[slot], 0);
        if (isinf(distance) || box.is_too_small()) raise(alarm);
        const u32 row = first_row(job.points.members, member) + pool.first + slot;
        atomicMax(assign_point(fields, row, first_anchor, owners[slot], distance, 1),
                  bits_of(distance));
    }
    order_anchors(keys, wanted, fields.coarse_order + first_anchor);
}
