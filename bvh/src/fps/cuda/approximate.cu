// Approximate sampling. In each round a block owns a sample, and takes anchors from a pool that has
// the farthest champion of each run of buckets. Then all warps bring the buckets up to date.

constexpr u32 WARPS = APPROXIMATE_THREADS / WARP, SLOTS = POOL_SIZE / APPROXIMATE_THREADS;
using Candidates = Pool<WARPS, SLOTS>;

// Returns the number of anchors taken, which are the sample's fresh ones.
__device__ u32 drain_pool(const Field& field, const Steps& steps, u32 sample, u32 allowed,
                          i64* indices) {
    __shared__ u32 bucket_of[POOL_SIZE], taken_entries[POOL_SIZE];
    const u32 buckets = rows_in(field.groups, sample) * WARP;
    const u32 run = (buckets + POOL_SIZE - 1) / POOL_SIZE;
    Champion* champions = field.champions + first_bucket(field, sample);

    __shared__ Candidates::Table table;
    const u32 entries = (buckets + run - 1) / run;
    Candidates pool(table, entries);
    u32 best[SLOTS] = {};
#pragma unroll 2
    for (u32 i = 0; i < run; ++i) {
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) {
            const u32 bucket = (pool.first + slot) * run + i;
            const f32 distance =
                slot < pool.len && bucket < buckets ? champions[bucket].distance : PICKED;
            if (distance > pool.distances[slot])
                pool.distances[slot] = distance, best[slot] = bucket;
        }
    }
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
        if (slot >= pool.len) continue;
        pool.fill(slot, vector(champions[best[slot]].position), pool.distances[slot]);
        bucket_of[pool.first + slot] = best[slot];
    }
    __syncthreads();

    u32 taken = 0;
    const auto take = [&](u32 entry) {
        pool.add(entry, [](u32) {});
        if (pool.first == 0) taken_entries[taken] = entry;
        ++taken;
    };
    // A point that is not finite could be taken again and again.
    allowed = min(allowed, entries);
    for (f32 bound = -1; taken < allowed && pool.step(steps, bound, allowed - taken, take);) {
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < taken; i += APPROXIMATE_THREADS) {
        Champion& anchor = champions[bucket_of[taken_entries[i]]];
        anchor.is_picked = true;
        indices[i] = anchor.index;
        fresh_anchors(field, sample)[i] = {vector(anchor.position), infinity()};
    }
    __syncthreads();
    return taken;
}

// `progress` holds each sample's anchors after the start, and its fresh ones. It must be zero.
KERNEL __launch_bounds__(APPROXIMATE_THREADS)
    step_through_pools(DeviceJob job, Field field, Steps steps, const u64* starts,
                       Array<u32, 2>* progress, i64* all_indices) {
    GridBarrier barrier = {&field.control->arrivals};
    for (u32 round = 1;; ++round) {
        for (u32 sample = blockIdx.x; sample < field.groups.len; sample += gridDim.x) {
            const u32 picked = 1 + progress[sample][0], wanted = rows_in(job.anchors, sample);
            i64* indices = all_indices + first_row(job.anchors, sample);
            if (rows_in(field.groups, sample) == 0) {
                // A small sample is done elsewhere, and until then needs only valid indices.
                for (u32 i = threadIdx.x; round == 1 && i < wanted; i += blockDim.x) indices[i] = i;
                continue;
            }
            const u32 taken =
                picked < wanted
                    ? drain_pool(field, steps, sample, allowance(picked, wanted), indices + picked)
                    : 0;
            if (threadIdx.x > 0) continue;
            if (round == 1) indices[0] = start_of(job, starts, sample);
            progress[sample] = {picked - 1 + taken, taken};
            if (picked + taken < wanted) field.control->last_busy_round = round;
        }
        barrier.wait();
        if (field.control->last_busy_round != round) return;

        for (u32 bucket = warp_number(); bucket < field.buckets; bucket += warp_count()) {
            const Champion champion = field.champions[bucket];
            const u32 fresh = progress[champion.sample][1];
            if (fresh > 0)
                update_bucket(field, bucket, champion, fresh_anchors(field, champion.sample),
                              fresh);
        }
        barrier.wait();
    }
}
