// Keeping the blocks of a segment abreast, so that they meet each other's rows in the L2 cache.
//
// Each cuts its steps into the same number of laps. A clock holds the number of running blocks in
// its high word, and the sum of their laps in the low one. A block waits while it is over a lap
// ahead of their mean. The slowest never is, and a block that has not started is not counted, so
// none waits for long. One that starts late stays out of it.

struct Pace {
    // Null in all threads but the first, and in a block that stays out.
    u64* clock = nullptr;
    u32 laps, steps, lap = 0, part = 0;

    __device__ Pace(u64* clocks, u32 segment, u32 laps, u32 steps) : laps(laps), steps(steps) {
        if (!clocks || threadIdx.x != 0) return;
        clock = clocks + segment;
        const u64 seen = atomicAdd(clock, 1ull << 32);
        if (u32(seen) > seen >> 32) leave();
    }

    __device__ void step() {
        if (clock && (part += laps) >= steps) {
            part -= steps;
            for (u64 seen = atomicAdd(clock, 1ull) + 1; lap * (seen >> 32) > u32(seen);
                 seen = load_shared_by_blocks(clock))
                __nanosleep(500);
            ++lap;
        }
        __syncwarp();
    }

    __device__ void leave() {
        if (clock) atomicAdd(clock, -((1ull << 32) + lap));
        clock = nullptr;
    }
};
