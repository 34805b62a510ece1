// The first zero of a trilinear field along each ray: a thread to a ray, and then several threads
// to each ray that was put off.
//
// The few rays that graze a surface take tens of times the steps of the others. One thread each
// would keep the whole GPU waiting for them. Where a ray is put off, and how the rest of it is cut
// into pieces, depend on that ray alone, and so does its result.

// A ray is put off after this many steps.
constexpr i32 FIRST_STAMINA = 56, TIRELESS = 0x7fffffff;
static_assert(PIECES <= WARP);
// A ray's pieces are traced side by side as far as that gives no more threads than this.
constexpr u32 ENOUGH_THREADS = 1 << 18;
// A piece that is given no side starts so many voxels early, in case a zero lies at its very start.
constexpr f64 OVERLAP = 0.25;

// Where a ray was put off, and its `Tracer::side` there. It waits in the place of the ray's normal.
struct Pause {
    f64 at;
    f32 side;

    static __device__ Pause unpacked(Array<f32, 3> words) {
        return {__hiloint2double(__float_as_int(words[0]), __float_as_int(words[1])), words[2]};
    }

    __device__ Array<f32, 3> packed() const {
        return {__int_as_float(__double2hiint(at)), __int_as_float(__double2loint(at)), side};
    }
};

struct Ray : GivenRay {
    const Casting& rays;

    __device__ Ray(const Casting& rays, u64 row) : GivenRay{rays.given, row}, rays(rays) {}

    __device__ Tracer tracer(const Marked& marked, i32 stamina) const {
        const Tree tree(marked.field.batch, member);
        const Counts& before = tree.member->before;
        // NanoVDB's indices count from 1.
        return {{},
                tree,
                tree.leaves(),
                marked.field.values + before.voxels - 1,
                marked.crossed + before.leaves,
                marked.blocks + before.lowers,
                stamina};
    }

    // As `Tracer::aim`.
    __device__ bool aim(Tracer& tracer, Stretch& stretch) {
        double3 start, way;
        return GivenRay::aim(start, way, stretch) && tracer.aim(start, way, stretch);
    }

    __device__ void store(f64 distance, float3 gradient) const {
        const double3 rise = combined(placement.inverse, widened(gradient));
        rays.t[row] = distance / speed;
        rays.normals[row] =
            array(narrowed(rise * (dot(rise, rise) > 0 ? rsqrt(dot(rise, rise)) : 0)));
    }
};

KERNEL __launch_bounds__(THREADS, 10)
    start_rays(__grid_constant__ const Marked marked, __grid_constant__ const Casting rays,
               u32* put_off, u32* put_off_len, u32* alarm) {
    if (thread_index() >= first_row<u64>(rays.given.members, rays.given.members.len)) return;
    Ray ray = {rays, thread_index()};
    if (!ray.is_finite()) raise(alarm);
    // A row that does not fit a u32 cannot be put off.
    Tracer tracer = ray.tracer(marked, ray.row < 0xffffffff ? FIRST_STAMINA : TIRELESS);
    Stretch stretch = {};
    float3 gradient = {};
    const f64 distance = ray.aim(tracer, stretch) ? tracer.trace(stretch, gradient) : unbounded();
    if (isfinite(distance) || !tracer.has_stopped_short()) return ray.store(distance, gradient);
    rays.normals[ray.row] = Pause{stretch.from, tracer.side}.packed();
    put_off[atomicAdd(put_off_len, 1)] = ray.row;
}

// What lies in one of the equal pieces from `start` to the end of `whole`.
struct Piece {
    f64 distance;
    float3 gradient = {};
    f32 first_side, last_side;

    // The tracer is aimed. `side` is that at the end of the piece before, or 0.
    __device__ Piece(Tracer tracer, const Stretch& whole, f64 start, u32 number, f32 side) {
        const f64 share = (whole.to - start) / PIECES;
        Stretch own = {fmax(start + number * share - (side == 0 ? OVERLAP : 0), whole.from),
                       whole.to - (PIECES - 1 - number) * share};
        tracer.side = side;
        distance = tracer.trace(own, gradient);
        first_side = tracer.first_side, last_side = tracer.side;
    }
};

// Groups of `width` lanes go along a ray each, with a piece for each lane at a time.
KERNEL __launch_bounds__(THREADS, 8)
    finish_rays(__grid_constant__ const Marked marked, __grid_constant__ const Casting rays,
                const u32* put_off, const u32* put_off_len) {
    const u32 log2 = 31 - __clz(min(max(ENOUGH_THREADS / max(*put_off_len, 1), 1), PIECES));
    const u32 width = 1 << log2, lane = lane_index() % width;
    const u32 group = ALL_LANES >> (WARP - width) << (lane_index() - lane);
    for (u64 item = thread_index(); item >> log2 < *put_off_len; item += thread_count()) {
        Ray ray = {rays, put_off[item >> log2]};
        Tracer tracer = ray.tracer(marked, TIRELESS);
        Stretch whole = {};
        ray.aim(tracer, whole);
        auto [start, carried] = Pause::unpacked(rays.normals[ray.row]);
        for (u32 number = lane;; number += width) {
            Piece piece(tracer, whole, start, number, 0);
            const f32 passed = __shfl_up_sync(group, piece.last_side, 1, width);
            const f32 before = lane == 0 ? carried : passed;
            carried = __shfl_sync(group, piece.last_side, width - 1, width);
            // Pieces round differently, so a ray at a shallow angle may change sides between two.
            if (before * piece.first_side < 0) piece = Piece(tracer, whole, start, number, before);
            const u32 hits = __ballot_sync(group, isfinite(piece.distance));
            if (hits == 0 && number + width < PIECES) continue;
            __syncwarp(group);
            if (lane_index() == __ffs(hits ? hits : group) - 1)
                ray.store(piece.distance, piece.gradient);
            break;
        }
    }
}
